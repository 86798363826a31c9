//! The agents that are connected to this replica, and the tasks that they are sent.
//!
//! A task is not queued anywhere. Either a caller is waiting for it, or it follows from a stored
//! state and is offered again on each new stream.

pub mod briefing;
mod releases;
mod switchboard;

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use agent::{
    mounts::Mount,
    task::{Signer, Task},
};
use domain::{Code, Error, EventId, NodeId, Result, TenantId, quoted, time};
use futures::stream::BoxStream;
use parking_lot::Mutex;
use pki::Roots;
use proto::agent::v1::{
    AttachResponse, ServeTerminalRequest, ServeTerminalResponse, TaskResult, attach_response::News,
};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;

pub use self::{releases::Releases, switchboard::Switchboard};
use crate::{
    model::{AgentId, Node},
    store::Store,
};

/// A lease drains at most once, so this id is unique to its agent.
pub const DRAIN_TASK: &str = "drain";
const TASK_LIFETIME: Duration = Duration::from_mins(5);
/// Within the deadline of the call that waits.
const PATIENCE: Duration = Duration::from_secs(20);
const MOMENT: Duration = Duration::from_secs(2);
const MAX_AWAITED: usize = 16;
/// A web page opens dozens of tunnels at once. They take turns, and leave room for other tasks.
const MAX_OPENING: usize = MAX_AWAITED / 2;
const SWEEP: Duration = Duration::from_secs(1);

type Sent = Result<AttachResponse, Status>;
/// What is typed into a terminal. Its end hangs the terminal up.
pub type Input = BoxStream<'static, ServeTerminalResponse>;
/// What a terminal shows.
pub type Output = BoxStream<'static, Result<ServeTerminalRequest, Status>>;

pub enum Errand {
    /// Succeeds if the agent is connected.
    Ping,
    /// Waits for the task's output.
    Ask(Task),
    /// Waits a moment for the output of a slow task, which a repeat does not start again.
    Follow { id: String, task: Task },
    /// Sends the task once on each stream, and waits for nothing.
    Offer { id: String, task: Task },
}

pub struct Agents {
    signer: Signer,
    roots: Roots,
    pub login_user: String,
    links: Mutex<HashMap<NodeId, Link>>,
}

/// Dropping it ends the stream in both directions.
struct Link {
    key: pki::Fingerprint,
    news: mpsc::Sender<Sent>,
    /// Each id, until its result has come.
    offered: HashSet<String>,
    awaited: HashMap<String, Awaited>,
    opening: Arc<Semaphore>,
    /// Whose mounts it was told, unless they have changed since.
    briefed_for: Option<TenantId>,
    _open: DropGuard,
}

enum Awaited {
    Text(oneshot::Sender<Result<String>>),
    Terminal(Input, oneshot::Sender<Result<Output>>),
}

/// One agent's stream, as its reader sees it.
pub struct Connection {
    agents: Arc<Agents>,
    pub agent: AgentId,
    /// Cancelled once the link is gone.
    pub closed: CancellationToken,
}

impl Agents {
    pub async fn open(store: &Store, roots: Roots, login_user: String) -> anyhow::Result<Self> {
        let signer = Signer::from_pkcs8(&store::signing_key(&store.db, "task-key").await?)?;
        Ok(Self { signer, roots, login_user, links: Mutex::default() })
    }

    pub fn task_key(&self) -> Vec<u8> {
        self.signer.public_key().to_vec()
    }

    /// Ends the node's earlier stream, if it has one.
    pub fn connect(self: &Arc<Self>, agent: AgentId) -> (Connection, mpsc::Receiver<Sent>) {
        let ((news, receiver), closed) = (mpsc::channel(MAX_AWAITED), CancellationToken::new());
        let link = Link {
            key: agent.key,
            news,
            offered: HashSet::new(),
            awaited: HashMap::new(),
            opening: Semaphore::new(MAX_OPENING).into(),
            briefed_for: None,
            _open: closed.clone().drop_guard(),
        };
        let mut links = self.links.lock();
        // Under the lock, so that a change of roots cannot pass this agent by.
        let _ = link.send(News::Roots(self.roots.to_pem()));
        links.insert(agent.node_id.clone(), link);
        (Connection { agents: Arc::clone(self), agent, closed }, receiver)
    }

    pub fn disconnect(&self, node_id: &NodeId) {
        self.links.lock().remove(node_id);
    }

    /// Returns the task's output, if it was asked for.
    pub async fn run(&self, agent: &AgentId, errand: Errand) -> Result<String> {
        match errand {
            Errand::Ping => self.with_link(agent, |_| Ok(String::new())),
            Errand::Offer { id, task } => self.offer(agent, id, task).map(|()| String::new()),
            Errand::Ask(task) => self.ask(agent, task, Awaited::Text).await,
            Errand::Follow { id, task } => {
                let answer =
                    tokio::time::timeout(MOMENT, self.send(agent, id, task, Awaited::Text));
                answer
                    .await
                    .map_err(|_| Error::new(Code::InProgress, "the task is still running"))?
            }
        }
    }

    /// `task` opens a terminal, or a tunnel.
    pub async fn open_terminal(&self, agent: &AgentId, task: Task, input: Input) -> Result<Output> {
        let opening = self.with_link(agent, |link| Ok(Arc::clone(&link.opening)))?;
        let _turn = opening.acquire().await.map_err(Error::internal)?;
        self.ask(agent, task, |opened| Awaited::Terminal(input, opened)).await
    }

    /// Joins the agent's end of a terminal to the user's, which must be waiting for it.
    pub fn join_terminal(&self, agent: &AgentId, task_id: &str, output: Output) -> Result<Input> {
        match self.with_link(agent, |link| Ok(link.awaited.remove(task_id)))? {
            Some(Awaited::Terminal(input, opened)) => opened.send(Ok(output)).ok().map(|()| input),
            _ => None,
        }
        .ok_or_else(|| Error::conflict("nobody is waiting for this terminal"))
    }

    /// Does nothing if the agent is not connected here.
    pub fn ask_to_drain(&self, node: &Node) {
        if let Some(agent) = node.agent() {
            let _ = self.offer(&agent, DRAIN_TASK.into(), Task::Drain);
        }
    }

    /// The nodes whose agents are yet to be told their mounts, or to be told again.
    fn unbriefed(&self, has_changed: impl Fn(&TenantId) -> bool) -> Vec<NodeId> {
        let mut links = self.links.lock();
        let unbriefed = links.iter_mut().filter_map(|(node_id, link)| {
            link.briefed_for.take_if(|tenant_id| has_changed(tenant_id));
            link.briefed_for.is_none().then(|| node_id.clone())
        });
        unbriefed.collect()
    }

    /// An agent that cannot be told now stays unbriefed.
    fn brief(&self, node: &Node, mounts: Vec<Mount>) {
        let Some(agent) = node.agent() else { return };
        let task = self.sign(&agent, EventId::generate().as_str(), Task::SetMounts { mounts });
        let _ = self.with_link(&agent, |link| {
            link.send(task?).map(|()| link.briefed_for = Some(node.owner.tenant_id.clone()))
        });
    }

    pub async fn spread_roots(self: Arc<Self>) -> Infallible {
        let mut spread = String::new();
        loop {
            let (changed, present) = (self.roots.changed(), self.roots.to_pem());
            if present != spread {
                for link in self.links.lock().values() {
                    let _ = link.send(News::Roots(present.clone()));
                }
                spread = present;
            }
            changed.await;
        }
    }

    /// Reaches the agents whose node another replica is draining, and those that have reconnected.
    pub async fn sweep(self: Arc<Self>, store: Store) -> Infallible {
        loop {
            tokio::time::sleep(SWEEP).await;
            metrics::gauge!("gpuaas_agents_connected").set(self.links.lock().len() as f64);
            match store.draining_nodes().await {
                Ok(nodes) => nodes.iter().for_each(|node| self.ask_to_drain(&node.resource)),
                Err(error) => {
                    tracing::warn!(error = domain::chain(&error), "cannot look for tasks")
                }
            }
        }
    }

    fn offer(&self, agent: &AgentId, id: String, task: Task) -> Result<()> {
        self.with_link(agent, |link| {
            if !link.offered.contains(&id) {
                link.send(self.sign(agent, &id, task)?)?;
                link.offered.insert(id);
            }
            Ok(())
        })
    }

    async fn ask<T>(
        &self,
        agent: &AgentId,
        task: Task,
        awaiting: impl FnOnce(oneshot::Sender<Result<T>>) -> Awaited,
    ) -> Result<T> {
        let answer = self.send(agent, EventId::generate().into(), task, awaiting);
        let answer = tokio::time::timeout(PATIENCE, answer).await;
        answer.map_err(|_| Error::unavailable("the node's agent did not answer"))?
    }

    async fn send<T>(
        &self,
        agent: &AgentId,
        id: String,
        task: Task,
        awaiting: impl FnOnce(oneshot::Sender<Result<T>>) -> Awaited,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let task = self.sign(agent, &id, task)?;
        self.with_link(agent, |link| {
            link.awaited.retain(|_, awaited| !awaited.is_abandoned());
            if link.awaited.len() >= MAX_AWAITED {
                return Err(busy());
            }
            link.send(task).map(|()| drop(link.awaited.insert(id, awaiting(answer))))
        })?;
        answered.await.map_err(|_| absent())?
    }

    fn sign(&self, agent: &AgentId, id: &str, task: Task) -> Result<News> {
        let signed = self.signer.sign(&agent.node_id, id, task, time::now() + TASK_LIFETIME);
        signed.map(News::Task).map_err(Error::internal)
    }

    fn with_link<T>(
        &self,
        agent: &AgentId,
        work: impl FnOnce(&mut Link) -> Result<T>,
    ) -> Result<T> {
        let mut links = self.links.lock();
        work(
            links
                .get_mut(&agent.node_id)
                .filter(|link| link.key == agent.key)
                .ok_or_else(absent)?,
        )
    }
}

impl Link {
    /// Fails only for an agent that has stopped reading.
    fn send(&self, news: News) -> Result<()> {
        self.news.try_send(Ok(AttachResponse { news: Some(news) })).map_err(|_| busy())
    }
}

impl Awaited {
    fn is_abandoned(&self) -> bool {
        match self {
            Self::Text(answer) => answer.is_closed(),
            Self::Terminal(_, opened) => opened.is_closed(),
        }
    }

    fn answer(self, TaskResult { error, output, .. }: TaskResult) {
        let failure =
            || Error::conflict(format!("the node's agent says: {}", agent::one_line(&error, 1000)));
        match self {
            Self::Text(answer) if error.is_empty() => drop(answer.send(Ok(output))),
            Self::Text(answer) => drop(answer.send(Err(failure()))),
            Self::Terminal(_, opened) => drop(opened.send(Err(failure()))),
        }
    }
}

impl Connection {
    /// Passes a result to whoever waits for it, or returns it if the task was offered. What the
    /// agent was not asked for costs us nothing.
    pub fn deliver(&self, result: TaskResult) -> Option<TaskResult> {
        let mut links = self.agents.links.lock();
        let link = links.get_mut(&self.agent.node_id).filter(|_| !self.closed.is_cancelled())?;
        if let Some(awaited) = link.awaited.remove(&result.task_id) {
            awaited.answer(result);
            return None;
        }
        tracing::debug!(task_id = quoted(&result.task_id), "a task has ended");
        link.offered.remove(&result.task_id).then_some(result)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut links = self.agents.links.lock();
        // Otherwise the link may already be that of a newer stream.
        if !self.closed.is_cancelled() {
            links.remove(&self.agent.node_id);
        }
    }
}

fn absent() -> Error {
    Error::unavailable("the node's agent is not connected")
}

fn busy() -> Error {
    Error::unavailable("the node's agent is busy; try again")
}
