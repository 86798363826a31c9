//! Has the agents of a cluster's nodes run tasks.

use std::collections::BTreeMap;

use agent::cluster::{ClusterTask, SlurmNode, SlurmTask};
use domain::{ClusterId, Error, NodeId};
use proto::baremetal::v1::{RunClusterTaskRequest, run_cluster_task_response::Outcome};
use reconcile::Claim;
use serde::de::DeserializeOwned;

use super::Peers;
use crate::model::{Cluster, Member, Observation};

/// Why a task has no output.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Stall {
    #[error("its task is running")]
    Running,
    /// Only a new task id runs a slow task again.
    #[error("{0}")]
    Failed(String),
    /// The node's agent is away.
    #[error("{0}")]
    Unreachable(String),
    /// Our own services are, which says nothing about the node.
    #[error("{0}")]
    Outage(String),
}

pub type Ran<T = String> = Result<T, Stall>;

/// The nodes of one cluster, for one step.
pub struct Crew<'a> {
    peers: &'a Peers,
    claim: Claim,
    cluster_id: ClusterId,
    /// The control-plane nodes that can act for the cluster, the likeliest first.
    leaders: Vec<NodeId>,
}

impl<'a> Crew<'a> {
    pub fn new(peers: &'a Peers, claim: &Claim, cluster: &Cluster, seen: &Observation) -> Self {
        let mut leaders =
            Vec::from_iter(cluster.roster.control_plane().filter(|it| it.has_joined()));
        leaders.sort_by_key(|member| (!seen.is_fit(member), !member.is_at_rest()));
        let leaders = leaders.into_iter().map(|member| member.node_id.clone()).collect();
        Self { peers, claim: claim.clone(), cluster_id: cluster.id.clone(), leaders }
    }

    /// Runs the task of a member's present stage on that member.
    pub async fn on(&self, member: &Member, task: &ClusterTask) -> Ran {
        self.run(&member.node_id, &member.task_id(), task).await
    }

    /// Runs a quick task on any node of the control plane.
    pub async fn ask(&self, task: &ClusterTask) -> Ran {
        self.lead("", task).await.map(|(_, output)| output)
    }

    /// The same, for a task whose output is JSON.
    pub async fn fetch<T: DeserializeOwned>(&self, task: &ClusterTask) -> Ran<T> {
        let unread = |_| Stall::Failed("the node's agent was not understood".into());
        serde_json::from_str(&self.ask(task).await?).map_err(unread)
    }

    pub async fn slurm_nodes(&self) -> Ran<BTreeMap<String, SlurmNode>> {
        self.fetch(&ClusterTask::Slurm { task: SlurmTask::ListNodes }).await
    }

    /// Runs a task on the first node of the control plane that answers, and says which that was.
    pub async fn lead(&self, id: &str, task: &ClusterTask) -> Ran<(&NodeId, String)> {
        let mut last = "none has joined".to_owned();
        for node_id in &self.leaders {
            match self.run(node_id, id, task).await {
                Err(Stall::Unreachable(reason)) => last = reason,
                ran => return ran.map(|output| (node_id, output)),
            }
        }
        Err(Stall::Unreachable(format!("no control-plane node answers: {last}")))
    }

    /// A slow task runs once under `id`.
    pub async fn run(&self, node_id: &NodeId, id: &str, task: &ClusterTask) -> Ran {
        let call = async {
            let request = RunClusterTaskRequest {
                cluster_id: self.cluster_id.to_string(),
                node_id: node_id.to_string(),
                task: serde_json::to_string(task).map_err(Error::internal)?,
                task_id: if task.is_slow() { id.into() } else { String::new() },
            };
            Ok(self.peers.baremetal().run_cluster_task(request).await?.into_inner().outcome)
        };
        match self.claim.fence(call).await {
            Ok(Some(Outcome::Output(output))) => Ok(output),
            Ok(Some(Outcome::Failure(reason))) => Err(Stall::Failed(reason)),
            Ok(Some(Outcome::Unreachable(reason))) => Err(Stall::Unreachable(reason)),
            Ok(None) => Err(Stall::Running),
            Err(error) => Err(Stall::Outage(error.detail)),
        }
    }
}

impl From<Error> for Stall {
    fn from(error: Error) -> Self {
        tracing::warn!(error = domain::chain(&error), "a cluster's task was held up");
        Self::Outage(error.detail)
    }
}

/// Whatever it is, the step is tried again until its phase's deadline.
impl From<Stall> for Error {
    fn from(stall: Stall) -> Self {
        Self::unavailable(stall.to_string())
    }
}
