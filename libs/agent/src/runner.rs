//! Runs tasks side by side, each once.

use std::collections::HashMap;
use std::io;

use domain::NodeId;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use proto::agent::v1::TaskResult;
use tokio::sync::mpsc;

use crate::task::{Assignment, Task};
use crate::tunnel::Half;
use crate::upgrade::{self, Staged};
use crate::{Client, Host, Release, Size, apps, ledger, mounts, status, terminal};

pub const MOST_AT_ONCE: usize = 64;
/// Leaves room for a drain, however many terminals are asked for.
const MOST_TERMINALS: usize = 32;
/// They are counted apart from all other tasks.
const MOST_TUNNELS: usize = 192;
const LONGEST_OUTPUT: usize = 256 << 10;
const LONGEST_ERROR: usize = 1000;

pub struct Runner<'a, H> {
    pub node_id: &'a NodeId,
    pub client: &'a Client,
    pub host: &'a H,
    pub mounts: &'a mounts::Keeper,
    pub apps: &'a apps::Keeper,
}

enum Done<H: Host> {
    Output(String),
    /// Nobody waits to hear of it.
    Quietly,
    Staged(Staged<H>),
}

impl<H: Host> Runner<'_, H> {
    /// Returns an upgrade once it is ready. That cuts the other tasks short.
    pub async fn run(
        &self,
        mut inbox: mpsc::Receiver<Assignment>,
        outbox: mpsc::Sender<TaskResult>,
    ) -> Option<Staged<H>> {
        let mut running = FuturesUnordered::new();
        let mut under_way = HashMap::new();
        loop {
            let result = tokio::select! {
                assignment = inbox.recv() => {
                    let Assignment { id, task } = assignment?;
                    // At once, so that the latest wins.
                    if let Task::SetMounts { mounts } = task {
                        self.mounts.set(mounts);
                        continue;
                    }
                    if under_way.contains_key(&id) || self.is_moot(&task) {
                        continue;
                    }
                    if !task.is_fleeting()
                        && let Some(result) = Box::pin(ledger::find(self.node_id, self.host, &id)).await
                    {
                        result
                    } else if let Some(reason) = crowded(&task, &under_way) {
                        result_of(id, task.kind(), Err(io::Error::other(reason)))
                    } else {
                        under_way.insert(id.clone(), task.clone());
                        running.push(async move {
                            let kind = task.kind();
                            tracing::debug!(task_id = id, kind, "running a task");
                            let outcome = self.perform(&id, task).await;
                            (id, kind, outcome)
                        });
                        continue;
                    }
                }
                Some((id, kind, outcome)) = running.next() => {
                    let is_fleeting = under_way.remove(&id).is_some_and(|task| task.is_fleeting());
                    let result = match outcome {
                        Ok(Done::Staged(staged)) => return Some(staged),
                        Ok(Done::Quietly) => continue,
                        Ok(Done::Output(output)) => result_of(id, kind, Ok(output)),
                        Err(error) => result_of(id, kind, Err(error)),
                    };
                    tracing::info!(task_id = result.task_id, kind, error = result.error, "ran a task");
                    if !is_fleeting {
                        Box::pin(ledger::record(self.node_id, self.host, result.clone())).await;
                    }
                    result
                }
            };
            // It is full only while the server takes no reports. Then the server asks again.
            let _ = outbox.try_send(result);
        }
    }

    /// An upgrade that has happened has no result.
    fn is_moot(&self, task: &Task) -> bool {
        matches!(task, Task::Upgrade { sha256, .. }
            if sha256.eq_ignore_ascii_case(&self.host.release().sha256))
    }

    async fn perform(&self, id: &str, task: Task) -> io::Result<Done<H>> {
        let (host, client) = (self.host, self.client.clone());
        match task {
            Task::Drain => tokio::join!(host.drain(), self.apps.drain(host)).0?,
            Task::SetUser { name, ssh_keys, withdrawn } => {
                host.set_user(&name, &ssh_keys, &withdrawn).await?
            }
            Task::SetMounts { mounts } => self.mounts.set(mounts),
            Task::ListMounts => {
                return Ok(Done::Output(serde_json::to_string(&self.mounts.report(host).await?)?));
            }
            Task::OpenTerminal { user, columns, rows } => {
                let (screen, keyboard) = host.open_terminal(&user, Size { columns, rows }).await?;
                terminal::serve(client, id, screen, keyboard).await?;
            }
            Task::OpenTunnel { instance_id, port } => {
                if !self.apps.publishes(&instance_id, port) {
                    return Err(io::Error::other("the instance does not listen there any more"));
                }
                let (reader, writer) = tokio::io::split(host.connect(port).await?);
                // Whoever uses the tunnel sees it break.
                let _ = terminal::serve(client, id, Half(reader), Half(writer)).await;
                return Ok(Done::Quietly);
            }
            Task::BootLog => return host.boot_log().await.map(end_of),
            Task::App { task } => {
                return Box::pin(self.apps.perform(*task, host)).await.map(end_of);
            }
            Task::Cluster { task } => return Box::pin(task.perform(host)).await.map(Done::Output),
            Task::Upgrade { version, sha256 } => {
                let release = Release { version, sha256: sha256.to_ascii_lowercase() };
                return upgrade::stage(client, id, release, host).await.map(Done::Staged);
            }
        }
        Ok(Done::Output(String::new()))
    }
}

fn end_of<H: Host>(mut log: String) -> Done<H> {
    Done::Output(log.split_off(log.ceil_char_boundary(log.len().saturating_sub(LONGEST_OUTPUT))))
}

/// Why the task cannot start now, if it cannot.
fn crowded(task: &Task, under_way: &HashMap<String, Task>) -> Option<String> {
    let same_kind = |other: &&Task| std::mem::discriminant(*other) == std::mem::discriminant(task);
    let (limit, count) = match task {
        Task::OpenTerminal { .. } => (MOST_TERMINALS, under_way.values().filter(same_kind).count()),
        Task::Upgrade { .. } => (1, under_way.values().filter(same_kind).count()),
        Task::OpenTunnel { .. } => (MOST_TUNNELS, under_way.values().filter(same_kind).count()),
        _ => (
            MOST_AT_ONCE,
            under_way.values().filter(|it| !matches!(it, Task::OpenTunnel { .. })).count(),
        ),
    };
    (count >= limit).then(|| format!("the limit of {limit} at a time is reached"))
}

pub fn result_of(task_id: String, kind: &str, outcome: io::Result<String>) -> TaskResult {
    match outcome {
        Ok(output) => TaskResult { task_id, error: String::new(), output },
        Err(error) => {
            let error = status::one_line(&format!("{kind} failed: {error}"), LONGEST_ERROR);
            TaskResult { task_id, error, output: String::new() }
        }
    }
}
