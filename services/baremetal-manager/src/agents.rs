//! The agents that are connected to this replica, and the tasks that they are sent.
//!
//! A task is not queued anywhere: it follows from its node's phase. So whichever replica holds the
//! agent's stream can send it, however often the agent has reconnected.

use std::{collections::HashMap, sync::Arc, time::Duration};

use agent::task::{Signer, Task};
use domain::{Error, NodeId, Result, time};
use parking_lot::Mutex;
use proto::agent::v1::AttachResponse;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;

use crate::store::Store;

/// A lease drains at most once, so this id is unique to its agent.
pub const DRAIN_TASK: &str = "drain";

const TASK_LIFETIME: Duration = Duration::from_mins(5);
const SWEEP: Duration = Duration::from_secs(1);

type Sent = Result<AttachResponse, Status>;

pub struct Agents {
    signer: Signer,
    links: Mutex<HashMap<NodeId, Link>>,
}

/// Dropping it ends the stream in both directions.
struct Link {
    tasks: mpsc::Sender<Sent>,
    asked_to_drain: bool,
    _open: DropGuard,
}

/// One agent's stream, as its reader sees it.
pub struct Connection {
    agents: Arc<Agents>,
    node_id: NodeId,
    /// Cancelled once the link is gone.
    pub closed: CancellationToken,
}

impl Agents {
    pub async fn open(store: &Store) -> anyhow::Result<Self> {
        let signer = Signer::from_pkcs8(&store::signing_key(&store.db, "task-key").await?)?;
        Ok(Self { signer, links: Mutex::default() })
    }

    pub fn task_key(&self) -> Vec<u8> {
        self.signer.public_key().to_vec()
    }

    /// Ends the node's earlier stream, if it has one.
    pub fn connect(self: &Arc<Self>, node_id: NodeId) -> (Connection, mpsc::Receiver<Sent>) {
        let ((tasks, receiver), closed) = (mpsc::channel(4), CancellationToken::new());
        let link = Link { tasks, asked_to_drain: false, _open: closed.clone().drop_guard() };
        self.links.lock().insert(node_id.clone(), link);
        (Connection { agents: Arc::clone(self), node_id, closed }, receiver)
    }

    pub fn disconnect(&self, node_id: &NodeId) {
        self.links.lock().remove(node_id);
    }

    /// Does nothing if the agent is not connected here.
    pub fn ask_to_drain(&self, node_id: &NodeId) -> Result<()> {
        if let Some(link) = self.links.lock().get_mut(node_id).filter(|link| !link.asked_to_drain) {
            let task =
                self.signer.sign(node_id, DRAIN_TASK, Task::Drain, time::now() + TASK_LIFETIME);
            let task = AttachResponse { task: task.map_err(Error::internal)? };
            link.asked_to_drain = link.tasks.try_send(Ok(task)).is_ok();
        }
        Ok(())
    }

    /// Reaches the agents whose node another replica is draining, and those that have reconnected.
    pub async fn sweep(self: Arc<Self>, store: Store) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(SWEEP).await;
            metrics::gauge!("gpuaas_agents_connected").set(self.links.lock().len() as f64);
            match store.draining_nodes().await {
                Ok(nodes) => nodes.iter().try_for_each(|it| self.ask_to_drain(&it.resource.id))?,
                Err(error) => {
                    tracing::warn!(error = domain::chain(&error), "cannot look for tasks")
                }
            }
        }
    }
}

impl Connection {
    pub fn was_asked_to_drain(&self) -> bool {
        self.agents.links.lock().get(&self.node_id).is_some_and(|link| link.asked_to_drain)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut links = self.agents.links.lock();
        // Otherwise the link may already be that of a newer stream.
        if !self.closed.is_cancelled() {
            links.remove(&self.node_id);
        }
    }
}
