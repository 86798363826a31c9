//! Keeps named child processes running, and stops them in order.

mod keeper;
mod process;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use keeper::{Deaths, Keeper};
pub use process::{Process, User};

/// The pid of each running child, by name. A child is absent between its death and its restart.
pub type Pids = BTreeMap<String, u32>;

/// The names of a program's replicas: `NAME`, `NAME-2`, `NAME-3` and so on.
pub fn replica_names(name: &str) -> impl Iterator<Item = String> {
    (1..).map(move |n| if n == 1 { name.to_owned() } else { format!("{name}-{n}") })
}

const DEFAULT_GRACE: Duration = Duration::from_secs(10);
const READY_DEADLINE: Duration = Duration::from_secs(90);
const PROBE_DEADLINE: Duration = Duration::from_secs(10);
const PROBE_INTERVAL: Duration = Duration::from_millis(25);

/// A few deaths are normal after a crash, while the last run's helpers are still leaving.
const DEATHS_BEFORE_GIVING_UP: u32 = 5;

/// Restarts children that die. None outlives this process, even if that is killed.
///
/// Dropping it stops all children at once, in the background; [`stop`](Self::stop) keeps order.
pub struct Supervisor {
    groups: Vec<Vec<Supervised>>,
    pids: watch::Sender<Pids>,
    grace: Duration,
}

struct Supervised {
    process: Process,
    deaths: watch::Receiver<Deaths>,
    stop: oneshot::Sender<()>,
    keeper: JoinHandle<()>,
}

impl Default for Supervisor {
    fn default() -> Self {
        Self::with_grace(DEFAULT_GRACE)
    }
}

impl Supervisor {
    pub fn new() -> Self {
        Self::default()
    }

    /// A supervisor that kills a child `grace` after asking it to stop.
    pub fn with_grace(grace: Duration) -> Self {
        Self { groups: Vec::new(), pids: watch::Sender::default(), grace }
    }

    /// Starts a group of children, without waiting for them to be [`ready`](Self::ready).
    pub async fn start(&mut self, group: impl IntoIterator<Item = Process>) -> Result<()> {
        // Registered as they start, so that `stop` covers a group that failed halfway.
        let index = self.groups.len();
        self.groups.push(Vec::new());
        for process in group {
            ensure!(self.find(&process.name).is_none(), "two children are named {}", process.name);
            let child = process.spawn().await?;
            let (stop, stopped) = oneshot::channel();
            let (report, deaths) = watch::channel(Deaths::default());
            let keeper = Keeper {
                process: process.clone(),
                grace: self.grace,
                pids: self.pids.clone(),
                deaths: report,
            };
            let keeper = tokio::spawn(keeper.start(child, stopped));
            self.groups[index].push(Supervised { process, deaths, stop, keeper });
        }
        Ok(())
    }

    /// Repeats `probe` until it succeeds. Fails with the end of the child's log if the child keeps
    /// dying, or is not ready in time.
    pub async fn ready<T, F>(&self, name: &str, mut probe: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let child = self.find(name).with_context(|| format!("no child is named {name}"))?;
        let mut deaths = child.deaths.clone();
        let limit = deaths.borrow().count + DEATHS_BEFORE_GIVING_UP;
        let mut obstacle = String::new();
        let probing = async {
            loop {
                obstacle = match timeout(PROBE_DEADLINE, probe()).await {
                    Ok(Ok(value)) => return value,
                    Ok(Err(error)) => format!("{error:#}"),
                    Err(_) => "it does not answer".to_owned(),
                };
                sleep(PROBE_INTERVAL).await;
            }
        };
        let what = tokio::select! {
            value = probing => return Ok(value),
            Ok(deaths) = deaths.wait_for(|deaths| deaths.count >= limit) => {
                format!("keeps dying ({})", deaths.last)
            }
            () = sleep(READY_DEADLINE) => {
                format!("is not ready after {READY_DEADLINE:?} ({obstacle})")
            }
        };
        Err(child.process.failure(&what))
    }

    pub fn pids(&self) -> watch::Receiver<Pids> {
        self.pids.subscribe()
    }

    /// Stops the groups from the last to the first, and the children of each in parallel.
    pub async fn stop(mut self) {
        while let Some(group) = self.groups.pop() {
            join_all(group.into_iter().map(Supervised::stop)).await;
        }
    }

    fn find(&self, name: &str) -> Option<&Supervised> {
        self.groups.iter().flatten().find(|child| child.process.name == name)
    }
}

impl Supervised {
    async fn stop(self) {
        drop(self.stop);
        // A keeper that was cancelled has killed its child on the way out.
        let _ = self.keeper.await;
    }
}
