//! A lease from order to end. The way up is in [`super::provision`].

use std::{sync::Arc, time::Duration};

use domain::{Error, MachineId, NodeId, Result};
use mesh::retry::Policy;
use reconcile::{Outcome, Workflow};
use store::{Mongo, mongo::Tx};

use super::{Site, ask_again};
use crate::{
    agents::Agents,
    cloud_init::CloudInit,
    model::{Hold, Machine, MachinePhase, Node, NodePhase},
};

const MAX_SUBSTITUTES: u8 = 2;

pub struct NodeFlow {
    pub site: Arc<Site>,
    pub agents: Arc<Agents>,
    pub cloud_init: CloudInit,
}

pub(super) type Step = reconcile::Step<Handover>;

/// A machine changes hands in the same commit as the lease that gains or loses it.
pub enum Handover {
    Take { hold: Hold, node_id: NodeId },
    Return { hold: Hold, fault: Option<String> },
}

impl Workflow for NodeFlow {
    type Resource = Node;
    type Database = Mongo;
    type Effect = Handover;

    const RETRY: Policy = Policy::NODE_PROVISIONING;

    async fn step(&self, node: &mut Node, step: &mut Step) -> Result<Outcome> {
        match node.phase {
            NodePhase::Staging => self.stage(node, step).await,
            NodePhase::Deploying => self.deploy(node, step).await,
            NodePhase::Installing => self.await_install(node, step).await,
            NodePhase::Enrolling => self.await_agent(node, step).await,
            NodePhase::Joining => self.join(node, step).await,
            NodePhase::Substituting => self.substitute(node, step).await,
            NodePhase::Draining => self.drain(node),
            NodePhase::Evicting => Ok(self.evict(node, step)),
            NodePhase::Detaching => self.await_detach(node).await,
            NodePhase::ReturningQuota => self.return_quota(node).await,
            NodePhase::Active | NodePhase::Ended => Ok(Outcome::Done),
        }
    }

    fn deadline(&self, node: &Node) -> Option<Duration> {
        let deadlines = &self.site.deadlines;
        match node.phase {
            NodePhase::Installing => Some(deadlines.install),
            NodePhase::Enrolling => Some(deadlines.enroll),
            NodePhase::Draining => Some(deadlines.drain),
            NodePhase::Active | NodePhase::Ended => None,
            _ => Some(deadlines.other),
        }
    }

    fn fail(&self, node: &mut Node, reason: String, step: &mut Step) {
        use NodePhase::*;
        match node.phase {
            Installing => drop(blame_machine(node, step, reason)),
            // An agent that never enrols may be the tenant's own doing, so it costs no machine.
            Staging | Deploying | Enrolling | Joining | Substituting => node.fail(reason),
            Draining => node.evict(),
            // The machine's own workflow goes on trying, in quarantine.
            Detaching => node.phase = ReturningQuota,
            Active | Evicting | ReturningQuota | Ended => {}
        }
    }

    async fn apply(&self, tx: &mut Tx, handover: &Handover) -> store::Result<()> {
        let machines = &self.site.store.machines;
        let (Handover::Take { hold, .. } | Handover::Return { hold, .. }) = handover;
        let record = machines.get_in(tx, &hold.machine_id).await?;
        let record = record.ok_or_else(|| missing(&hold.machine_id))?;
        let machine = &record.resource;
        match handover {
            Handover::Take { node_id, .. } => {
                if machine.phase != MachinePhase::Available || machine.next_hold() != *hold {
                    return Err(store::Error::Stale);
                }
                machines.update(tx, &record, |machine| machine.lease_to(node_id)).await?;
            }
            // A machine that was blamed has been returned already, and may have a new lease.
            Handover::Return { fault, .. } => {
                if machine.phase == MachinePhase::Leased && machine.generation == hold.generation {
                    let change = |machine: &mut Machine| {
                        machine.phase = MachinePhase::PoweringOff;
                        machine.fault = fault.clone();
                    };
                    machines.update(tx, &record, change).await?;
                }
            }
        }
        Ok(())
    }
}

impl NodeFlow {
    /// The agent's answer moves the node on; so does the deadline.
    fn drain(&self, node: &Node) -> Result<Outcome> {
        self.agents.ask_to_drain(&node.id)?;
        Ok(Outcome::wait("the node's workloads to stop", self.site.deadlines.drain))
    }

    fn evict(&self, node: &mut Node, step: &mut Step) -> Outcome {
        self.agents.disconnect(&node.id);
        step.stage(Handover::Return { hold: node.hold.clone(), fault: None });
        node.phase = NodePhase::Detaching;
        Outcome::Advance
    }

    async fn await_detach(&self, node: &mut Node) -> Result<Outcome> {
        let Hold { machine_id, .. } = &node.hold;
        let detached = |machine: &Machine| !machine.is_attached_for(&node.hold);
        let machine = self.site.store.machines.wait_for(machine_id, detached).await?;
        let machine = machine.ok_or_else(|| missing(machine_id))?;
        if !detached(&machine.resource) {
            let reason = machine.progress.waiting_for;
            return Ok(ask_again(reason.as_deref().unwrap_or("the machine to be detached")));
        }
        node.phase = NodePhase::ReturningQuota;
        Ok(Outcome::Advance)
    }

    async fn return_quota(&self, node: &mut Node) -> Result<Outcome> {
        self.site.peers.return_quota(node).await?;
        node.phase = NodePhase::Ended;
        node.attachment = None;
        node.isolation.clear();
        Ok(Outcome::Done)
    }
}

/// Quarantines the node's machine, and tries another if the node has a substitute left.
pub(super) fn blame_machine(node: &mut Node, step: &mut Step, fault: String) -> Outcome {
    step.stage(Handover::Return { hold: node.hold.clone(), fault: Some(fault.clone()) });
    node.attachment = None;
    node.enrollment = None;
    if node.faults.len() < MAX_SUBSTITUTES.into() {
        node.phase = NodePhase::Substituting;
    } else {
        node.fail(format!("{fault}; {MAX_SUBSTITUTES} machines failed before this one"));
    }
    node.faults.push(fault);
    Outcome::Advance
}

fn missing(machine_id: &MachineId) -> Error {
    Error::internal(format!("the leased machine {machine_id} has no record"))
}
