//! A node's way into a cluster, and out of it.

use std::{net::Ipv4Addr, time::Duration};

use agent::cluster::{Blocker, Version};
use domain::{
    NodeId,
    time::{self, Time},
};
use serde::{Deserialize, Serialize};
use store::Sealed;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub node_id: NodeId,
    /// In Kubernetes and in Slurm. Never used again in this cluster.
    pub name: String,
    /// `None` for the control plane.
    pub pool: Option<String>,
    /// That it must offer. 0 on the control plane.
    pub gpus: u32,
    /// Known once its lease is ACTIVE.
    pub address: Option<Ipv4Addr>,
    pub lease_over: bool,
    /// What monitoring has seen on its machine.
    pub fault: Option<String>,
    pub stage: Stage,
    pub since: Time,
    /// Counts its stages, and so tells one attempt's task from the next.
    pub turn: u32,
    /// Of its join, or of its upgrade.
    pub failures: u8,
    /// Its kubelet's, once it has joined.
    pub version: Option<Version>,
    /// Its bootstrap token and the certificate key.
    pub invitation: Option<Sealed>,
    pub departure: Option<Departure>,
    pub drain: Option<Drain>,
    /// Why it failed, or what it waits for.
    pub reason: String,
    pub blockers: Vec<Blocker>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Stage {
    /// Waits for its machine, or for its turn.
    Ordered,
    /// Its token is stored, and the cluster is yet to learn it.
    Invited,
    Joining,
    /// Until the API server shows it Ready, with its GPUs.
    Settling,
    Serving,
    /// It could not join. Its lease goes on until it is replaced or removed.
    Failed,

    Draining,
    /// Its etcd member is being removed.
    Unseating,
    Resetting,
    /// Its Node is being deleted.
    Forgetting,
    Releasing,
    /// Its lease is over, and it marks the gap until it is replaced or removed.
    Lost,

    /// Drained for an upgrade.
    Vacating,
    Upgrading,
    /// Being uncordoned.
    Returning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Departure {
    /// A lower count chose it, and a higher one can still keep it.
    Surplus,
    /// It is not to come back, and leaves no gap.
    Removed,
    /// Another machine is to take over its quota.
    Exchanged,
    /// It leaves a gap.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub deadline: Time,
    /// At the deadline, whatever is left is deleted. Otherwise the node stays.
    pub force: bool,
    /// The request set these terms itself. Only such a one changes a drain that is under way.
    pub is_stated: bool,
}

impl Drain {
    pub fn within(time: Duration, force: bool) -> Self {
        Self { deadline: time::now() + time, force, is_stated: true }
    }

    pub fn over(self, present: Option<Self>) -> Self {
        present.filter(|_| !self.is_stated).unwrap_or(self)
    }

    pub fn is_over(self) -> bool {
        self.deadline <= time::now()
    }
}

impl Member {
    pub fn new(node_id: NodeId, name: String, pool: Option<String>, gpus: u32) -> Self {
        Self {
            node_id,
            name,
            pool,
            gpus,
            address: None,
            lease_over: false,
            fault: None,
            stage: Stage::Ordered,
            since: time::now(),
            turn: 0,
            failures: 0,
            version: None,
            invitation: None,
            departure: None,
            drain: None,
            reason: String::new(),
            blockers: Vec::new(),
        }
    }

    pub fn is_worker(&self) -> bool {
        self.pool.is_some()
    }

    pub fn enter(&mut self, stage: Stage) {
        (self.stage, self.since, self.turn) = (stage, time::now(), self.turn + 1);
        self.blockers.clear();
        self.invitation.take_if(|_| stage != Stage::Joining);
        if !self.lease_over {
            self.reason.clear();
        }
    }

    /// Notes what it waits for, unless the end of its lease says more.
    pub fn waits(&mut self, reason: impl ToString) {
        if !self.lease_over {
            self.reason = reason.to_string();
        }
    }

    /// In its present stage.
    pub fn age(&self) -> Duration {
        (time::now() - self.since).to_std().unwrap_or_default()
    }

    pub fn has_waited(&self, limit: Duration) -> bool {
        self.age() >= limit
    }

    /// It keeps its lease, so that its owner can look into it.
    pub fn give_up_joining(&mut self, reason: &impl ToString) {
        self.enter(Stage::Failed);
        (self.failures, self.reason) =
            (self.failures + 1, format!("it could not join: {}", reason.to_string()));
    }

    pub fn is_at_rest(&self) -> bool {
        match self.stage {
            Stage::Serving | Stage::Failed => self.departure.is_none(),
            Stage::Lost => self.departure == Some(Departure::Lost),
            _ => false,
        }
    }

    /// Whether it runs a kubelet of the cluster's.
    pub fn has_joined(&self) -> bool {
        self.version.is_some() && !self.is_past_return()
    }

    /// Whether it, or the machine that takes its place, counts towards its pool.
    pub fn stays(&self) -> bool {
        matches!(self.departure, None | Some(Departure::Exchanged))
    }

    pub fn is_past_return(&self) -> bool {
        use Stage::*;
        matches!(self.stage, Unseating | Resetting | Forgetting | Releasing | Lost)
    }

    /// Takes up, or drops, a departure that a handler has recorded.
    pub fn follow_departure(&mut self) {
        match (self.stage, self.departure) {
            (Stage::Settling | Stage::Serving, Some(_)) => self.enter(Stage::Draining),
            (Stage::Ordered | Stage::Invited | Stage::Failed, Some(_)) => self.leave(),
            (Stage::Draining, None) => self.enter(Stage::Returning),
            _ => {}
        }
    }

    /// Its lease has ended without our asking.
    pub fn lose(&mut self, reason: &str) {
        self.lease_over = true;
        self.reason = if reason.is_empty() { "its lease has ended".into() } else { reason.into() };
        if self.stays() {
            self.departure = Some(Departure::Lost);
        }
        if !self.is_past_return() {
            self.leave();
        }
    }

    /// Without a drain. A node that was never invited has left nothing in the cluster.
    pub fn leave(&mut self) {
        self.drain = None;
        self.enter(if self.turn == 0 { Stage::Releasing } else { Stage::Unseating });
    }

    pub fn task_id(&self) -> String {
        format!("{}-{}", self.stage, self.turn)
    }
}
