use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use devstack::testing::eventually;
use devstack::{Process, Supervisor};
use rustix::process::{Pid, getpgid};

use crate::{is_running, kill};

fn shell(dir: &Path, name: &str, script: &str) -> Process {
    Process::new(name, "sh", dir.join(name)).args(["-c", script]).current_dir(dir)
}

/// Starts a shell that runs `on_term` when asked to stop.
async fn start_trapping(supervisor: &mut Supervisor, dir: &Path, name: &str, on_term: &str) {
    let script = format!("trap '{on_term}' TERM; echo up; while :; do sleep 0.05; done");
    supervisor.start([shell(dir, name, &script)]).await.unwrap();
    let up = || async {
        ensure!(fs::read_to_string(dir.join(name))?.contains("up"));
        Ok(())
    };
    supervisor.ready(name, up).await.unwrap();
}

#[tokio::test]
async fn a_killed_child_is_restarted_in_its_own_process_group() {
    let dir = tempfile::tempdir().unwrap();
    let mut supervisor = Supervisor::new();
    supervisor.start([shell(dir.path(), "sleeper", "exec sleep 600")]).await.unwrap();
    let pids = supervisor.pids();
    let first = pids.borrow()["sleeper"];

    kill(first);
    let restarted = || async { pids.borrow().get("sleeper").copied().filter(|&pid| pid != first) };
    let second = eventually("a restart", restarted).await;
    let pid = Pid::from_raw(second.cast_signed());
    assert_eq!(getpgid(pid).ok(), pid);

    supervisor.stop().await;
    assert!(!is_running(second));
    assert!(pids.borrow().is_empty());
}

#[tokio::test]
async fn groups_stop_in_reverse() {
    let dir = tempfile::tempdir().unwrap();
    let mut supervisor = Supervisor::new();
    start_trapping(&mut supervisor, dir.path(), "a", "echo a >> order; exit").await;
    start_trapping(&mut supervisor, dir.path(), "b", "sleep 0.2; echo b >> order; exit").await;
    supervisor.stop().await;
    assert_eq!(fs::read_to_string(dir.path().join("order")).unwrap(), "b\na\n");
}

#[tokio::test]
async fn a_child_that_will_not_stop_is_killed() {
    let dir = tempfile::tempdir().unwrap();
    let mut supervisor = Supervisor::with_grace(Duration::from_millis(100));
    start_trapping(&mut supervisor, dir.path(), "stubborn", "").await;
    let pid = supervisor.pids().borrow()["stubborn"];
    supervisor.stop().await;
    assert!(!is_running(pid));
}

#[tokio::test]
async fn a_child_that_keeps_dying_fails_with_its_log() {
    let dir = tempfile::tempdir().unwrap();
    let mut supervisor = Supervisor::new();
    let broken = shell(dir.path(), "broken", "echo $WHY >&2; exit 3").env("WHY", "bad setting");
    supervisor.start([broken]).await.unwrap();
    let never = || async { Err::<(), _>(anyhow!("not yet")) };
    let error = supervisor.ready("broken", never).await.unwrap_err().to_string();
    assert!(error.starts_with("broken keeps dying (exit status: 3)"), "{error}");
    assert!(error.ends_with("bad setting"), "{error}");
}

#[tokio::test]
async fn a_missing_program_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let ghost = Process::new("ghost", "/no/such/program", dir.path().join("log"));
    let error = Supervisor::new().start([ghost]).await.unwrap_err();
    assert_eq!(error.to_string(), "cannot run ghost (/no/such/program)");
}
