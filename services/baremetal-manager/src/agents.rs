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
use tonic::Status;

use crate::store::Store;

/// A lease drains at most once, so this id is unique to its agent.
pub const DRAIN_TASK: &str = "drain";

const TASK_LIFETIME: Duration = Duration::from_mins(5);
const SWEEP: Duration = Duration::from_secs(1);

type Tasks = mpsc::Receiver<Result<AttachResponse, Status>>;

pub struct Agents {
    signer: Signer,
    links: Mutex<HashMap<NodeId, Link>>,
}

struct Link {
    tasks: mpsc::Sender<Result<AttachResponse, Status>>,
    asked_to_drain: bool,
}

/// Dropping it ends the agent's stream of tasks.
pub struct Connection {
    agents: Arc<Agents>,
    node_id: NodeId,
    tasks: mpsc::WeakSender<Result<AttachResponse, Status>>,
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
    pub fn connect(self: &Arc<Self>, node_id: NodeId) -> (Connection, Tasks) {
        let (sender, receiver) = mpsc::channel(4);
        let tasks = sender.downgrade();
        self.links.lock().insert(node_id.clone(), Link { tasks: sender, asked_to_drain: false });
        (Connection { agents: Arc::clone(self), node_id, tasks }, receiver)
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
            match store.draining_nodes().await {
                Ok(nodes) => nodes.iter().try_for_each(|it| self.ask_to_drain(&it.resource.id))?,
                Err(error) => {
                    tracing::warn!(error = domain::chain(&error), "cannot look for tasks")
                }
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut links = self.agents.links.lock();
        // The link holds the only sender, so this fails once a newer stream has replaced ours.
        if self.tasks.upgrade().is_some() {
            links.remove(&self.node_id);
        }
    }
}
