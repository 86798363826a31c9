//! Does to a stack's processes what an operator or an accident would.

use std::{fs, path::PathBuf};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Site, eventually};

/// A child that cannot start again until this is ended.
#[must_use]
pub struct Outage<'a> {
    site: &'a Site,
    child: &'a str,
    pid: Pid,
    needed: PathBuf,
    hidden: PathBuf,
}

impl Site {
    pub fn signal(&self, child: &str, signal: Signal) {
        kill_process(self.pid(child), signal).unwrap();
    }

    /// Signals a child, and waits until `dev.json` names its successor.
    pub async fn kill(&self, child: &str, signal: Signal) {
        let old = self.pid(child);
        kill_process(old, signal).unwrap();
        self.await_successor(child, old).await;
    }

    /// Like [`Self::kill`], and waits until the successor serves.
    pub async fn restart(&self, service: &str, signal: Signal) {
        self.kill(service, signal).await;
        eventually("the successor to serve", || self.admin(service, "/health")).await;
    }

    /// Kills a child, and hides what it needs to start: a service's settings, or a store's data.
    pub fn take_down<'a>(&'a self, child: &'a str) -> Outage<'a> {
        let settings = self.dir.join(format!("config/{child}.toml"));
        let needed = if settings.exists() { settings } else { self.dir.join(child) };
        let hidden = needed.with_extension("hidden");
        let outage = Outage { site: self, child, pid: self.pid(child), needed, hidden };
        self.signal(child, Signal::STOP);
        fs::rename(&outage.needed, &outage.hidden).unwrap();
        // PostgreSQL's backends would go on answering until they noticed their parent's death.
        let own =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", outage.pid.as_raw_pid()));
        for pid in own.unwrap_or_default().split_whitespace() {
            // It may just have ended.
            let _ = kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL);
        }
        self.signal(child, Signal::KILL);
        outage
    }

    async fn await_successor(&self, child: &str, old: Pid) {
        eventually("a restart", || async { (self.pid(child) != old).then_some(()) }).await;
    }

    fn pid(&self, child: &str) -> Pid {
        let manifest: Value =
            fs::read_to_string(self.dir.join("dev.json")).unwrap().parse().unwrap();
        Pid::from_raw(manifest["pids"][child].as_i64().unwrap().try_into().unwrap()).unwrap()
    }
}

impl Outage<'_> {
    pub async fn end(self) {
        fs::rename(&self.hidden, &self.needed).unwrap();
        self.site.await_successor(self.child, self.pid).await;
    }
}
