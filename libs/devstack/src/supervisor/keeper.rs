//! The task that looks after one child.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::Child;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::{Pids, Process};

const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// A child that lived this long was not crashing in a loop.
const STEADY: Duration = Duration::from_secs(5);

/// How often a child has died, and how it last did.
#[derive(Clone, Default)]
pub(super) struct Deaths {
    pub count: u32,
    pub last: String,
}

pub(super) struct Keeper {
    pub process: Process,
    pub grace: Duration,
    pub pids: watch::Sender<Pids>,
    pub deaths: watch::Sender<Deaths>,
}

impl Keeper {
    /// Replaces `child` whenever it dies, until the sender of `stop` is dropped.
    pub fn start(self, child: Child, stop: oneshot::Receiver<()>) -> impl Future<Output = ()> {
        self.publish(child.id());
        self.run(child, stop)
    }

    async fn run(self, mut child: Child, mut stop: oneshot::Receiver<()>) {
        let mut backoff = MIN_BACKOFF;
        loop {
            let started = Instant::now();
            let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
            let exit = tokio::select! {
                biased;
                _ = &mut stop => None,
                exit = child.wait() => Some(exit),
            };
            let Some(exit) = exit else {
                self.terminate(&mut child, pid).await;
                return self.bury(pid);
            };
            self.bury(pid);
            self.record(exit.map_or_else(|error| error.to_string(), |status| status.to_string()));
            if started.elapsed() > STEADY {
                backoff = MIN_BACKOFF;
            }
            child = tokio::select! {
                biased;
                _ = &mut stop => return,
                child = self.respawn(&mut backoff) => child,
            };
            self.publish(child.id());
        }
    }

    async fn respawn(&self, backoff: &mut Duration) -> Child {
        loop {
            sleep(*backoff).await;
            *backoff = MAX_BACKOFF.min(*backoff * 2);
            match self.process.spawn().await {
                Ok(child) => return child,
                Err(error) => self.record(format!("{error:#}")),
            }
        }
    }

    async fn terminate(&self, child: &mut Child, pid: Option<Pid>) {
        if let Some(pid) = pid {
            let _ = kill_process(pid, self.process.stop_signal);
        }
        if timeout(self.grace, child.wait()).await.is_err() {
            warn!(child = self.process.name, "a child did not stop in time; killing it");
            let _ = child.kill().await;
        }
    }

    /// Forgets a dead child, and kills whatever it left behind in its process group.
    fn bury(&self, pid: Option<Pid>) {
        if let Some(pid) = pid {
            let _ = kill_process_group(pid, Signal::KILL);
        }
        self.publish(None);
    }

    fn record(&self, cause: String) {
        warn!(child = self.process.name, cause, "a child died; restarting it");
        self.deaths.send_modify(|deaths| *deaths = Deaths { count: deaths.count + 1, last: cause });
    }

    fn publish(&self, pid: Option<u32>) {
        self.pids.send_modify(|pids| {
            match pid {
                Some(pid) => pids.insert(self.process.name.clone(), pid),
                None => pids.remove(&self.process.name),
            };
        });
    }
}
