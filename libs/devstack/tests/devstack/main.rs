//! The public interface, against real processes and stores.

#![cfg(test)]

mod prometheus;
mod sharing;
mod stores;
mod supervisor;

use std::fs;

use devstack::Signal;
use rustix::process::{Pid, kill_process};

fn kill(pid: u32) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), Signal::KILL).unwrap();
}

/// A zombie does not count: nothing reaps orphans in some containers.
fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
