//! A lease from order to end. The way up is in [`super::provision`], and what a tenant may ask
//! meanwhile in [`super::operate`].

use std::{sync::Arc, time::Duration};

use domain::{Error, MachineId, NodeId, Result, TenantId};
use mesh::retry::Policy;
use reconcile::{Outcome, Workflow};
use store::{Mongo, mongo::Tx};

use super::Site;
use crate::model::Response;
use crate::model::{Aftermath, Entry, Happening, Hold, Machine, MachinePhase, Node, NodePhase};
use store::Database;

const MAX_SUBSTITUTES: u8 = 2;

pub struct NodeFlow(pub Arc<Site>);

pub(super) type Step = reconcile::Step<Handover>;

/// A machine changes hands in the same commit as the lease that gains or loses it.
pub struct Handover {
    node_id: NodeId,
    hold: Hold,
    what: Move,
}

pub(super) enum Move {
    Take(TenantId),
    /// A new node takes the machine, in place of one that is ending.
    Succeed(Box<Node>),
    /// The lease goes on at the hold's generation, so that its machine can be staged again.
    Renew,
    Return(Option<Aftermath>),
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
            NodePhase::Active => self.rest(node).await,
            NodePhase::PoweringOff => self.power_off(node, step).await,
            NodePhase::PoweringOn => self.power_on(node, step).await,
            NodePhase::Uninstalling => self.uninstall(node, step).await,
            NodePhase::Draining => Ok(self.drain(node)),
            NodePhase::Evicting => self.evict(node, step).await,
            NodePhase::Detaching => self.await_detach(node).await,
            NodePhase::ReturningQuota => self.return_quota(node).await,
            NodePhase::Ended => Ok(Outcome::Done),
        }
    }

    fn deadline(&self, node: &Node) -> Option<Duration> {
        let deadlines = &self.0.deadlines;
        match node.phase {
            // MAAS may be set to erase at every release, a reinstall's too.
            NodePhase::Staging if node.is_reinstalling() => Some(deadlines.erase),
            NodePhase::Installing => Some(deadlines.install),
            NodePhase::Enrolling => Some(deadlines.enroll),
            NodePhase::Draining => Some(self.drain_time(node)),
            NodePhase::Active | NodePhase::Ended => None,
            _ => Some(deadlines.other),
        }
    }

    fn fail(&self, node: &mut Node, reason: String, step: &mut Step) {
        use NodePhase::*;
        match node.phase {
            Staging | Deploying | Joining if node.is_reinstalling() => {
                node.abandon_reinstall(reason)
            }
            Installing => drop(blame_machine(node, step, reason)),
            Enrolling => suspect_machine(node, reason),
            Staging | Deploying | Joining | Substituting => node.fail(reason),
            PoweringOff | PoweringOn | Uninstalling => node.finish(Some(reason)),
            Draining => node.evict(),
            // The machine's own workflow goes on trying, in quarantine.
            Detaching => node.phase = ReturningQuota,
            Active | Evicting | ReturningQuota | Ended => {}
        }
    }

    async fn apply(
        &self,
        tx: &mut Tx,
        Handover { node_id, hold, what }: &Handover,
    ) -> store::Result<()> {
        let store = &self.0.store;
        let record = store.machines.get_in(tx, &hold.machine_id).await?;
        let record = record.ok_or_else(|| missing(&hold.machine_id))?;
        let (mut machine, mut entries) = (record.resource.clone(), Vec::new());
        let mut note = |what, detail: &str| {
            entries.push(Entry::new(&hold.machine_id, what, detail).of(Some(node_id)))
        };
        match what {
            Move::Take(tenant_id) => {
                take(&mut machine, hold, node_id, tenant_id)?;
                note(Happening::Leased, tenant_id.as_str());
            }
            Move::Succeed(successor) => {
                take(&mut machine, hold, node_id, &successor.owner.tenant_id)?;
                note(Happening::Leased, successor.owner.tenant_id.as_str());
                store.nodes.insert(tx, Node::clone(successor)).await?;
            }
            // A machine that was blamed has been returned already, and may have a new lease.
            _ if machine.lease.as_ref() != Some(node_id) => return Ok(()),
            Move::Renew => machine.generation = hold.generation,
            Move::Return(aftermath) => {
                if machine.phase == MachinePhase::Leased {
                    note(Happening::Returned, "");
                }
                match aftermath {
                    Some(Aftermath::BurnIn(doubt)) => note(Happening::Suspected, doubt),
                    Some(Aftermath::Quarantine(fault)) => note(Happening::Quarantined, fault),
                    None => {}
                }
                machine.take_back(aftermath.as_ref());
            }
        }
        if machine != record.resource {
            store.machines.update(tx, &record, |stored| *stored = machine).await?;
        }
        store.note(tx, &entries).await
    }
}

impl NodeFlow {
    fn drain_time(&self, node: &Node) -> Duration {
        node.drain_time.unwrap_or(self.0.deadlines.drain)
    }

    /// The agent's answer moves the node on; so does the deadline.
    fn drain(&self, node: &Node) -> Outcome {
        self.0.switchboard.agents.ask_to_drain(node);
        Outcome::wait("the node's workloads to stop", self.drain_time(node))
    }

    /// An ACTIVE node has nothing to do but get away from a fault, and outlast its machine's maintenance.
    async fn rest(&self, node: &mut Node) -> Result<Outcome> {
        if node.hold.maintenance.take_if(|window| window.is_over()).is_some() {
            return Ok(Outcome::Advance);
        }
        if node.wants_replacing() {
            // If that changes the record, this step is discarded and another follows.
            self.0.claim_repair(&node.id).await?;
            return Ok(Outcome::wait("its turn to be replaced", self.0.healing.retry));
        }
        if node.cluster_id.is_none() {
            node.respond(Response::Notified);
        }
        Ok(match &node.hold.maintenance {
            Some(window) => Outcome::wait_until("its machine's maintenance to end", window.ends_at),
            None => Outcome::Done,
        })
    }

    /// If the spare was ordered by someone else during the drain, the node ends without a successor.
    async fn hand_on(&self, node: &mut Node, step: &mut Step) -> Result<()> {
        let store = &self.0.store;
        let Some(machine) = store.stand_in(&mut store.db.begin().await?, node).await? else {
            node.respond(Response::AwaitingMachine);
            return Ok(());
        };
        let successor = node.successor(machine.resource.next_hold());
        (node.replaced_by, node.share) = (Some(successor.id.clone()), None);
        hand_over(&successor, step, Move::Succeed(successor.clone().into()));
        Ok(())
    }

    async fn evict(&self, node: &mut Node, step: &mut Step) -> Result<Outcome> {
        self.0.switchboard.agents.disconnect(&node.id);
        if node.awaits_successor() {
            self.hand_on(node, step).await?;
        }
        let aftermath = node.aftermath.take();
        hand_over(node, step, Move::Return(aftermath));
        node.hold.maintenance = None;
        node.phase = if node.forced { NodePhase::ReturningQuota } else { NodePhase::Detaching };
        Ok(Outcome::Advance)
    }

    async fn await_detach(&self, node: &mut Node) -> Result<Outcome> {
        let Hold { machine_id, .. } = &node.hold;
        let detached =
            |machine: &Machine| !machine.is_attached() || machine.node_id() != Some(&node.id);
        let machine = self.0.store.machines.wait_for(machine_id, detached).await?;
        let machine = machine.ok_or_else(|| missing(machine_id))?;
        if !detached(&machine.resource) {
            let reason = machine.progress.waiting_for;
            return Ok(Outcome::ask_again(
                reason.as_deref().unwrap_or("the machine to be detached"),
            ));
        }
        node.phase = NodePhase::ReturningQuota;
        Ok(Outcome::Advance)
    }

    async fn return_quota(&self, node: &mut Node) -> Result<Outcome> {
        self.0.peers.return_quota(node).await?;
        self.0.store.forget_agent(&node.id).await?;
        node.phase = NodePhase::Ended;
        node.attachment = None;
        node.isolation.clear();
        Ok(Outcome::Done)
    }
}

fn take(
    machine: &mut Machine,
    hold: &Hold,
    node_id: &NodeId,
    tenant_id: &TenantId,
) -> store::Result<()> {
    if machine.phase != MachinePhase::Available || machine.next_hold() != *hold {
        return Err(store::Error::Stale);
    }
    machine.lease_to(node_id, tenant_id);
    Ok(())
}

pub(super) fn hand_over(node: &Node, step: &mut Step, what: Move) {
    step.stage(Handover { node_id: node.id.clone(), hold: node.hold.clone(), what });
}

/// Quarantines the node's machine, and tries another if the node has a substitute left.
pub(super) fn blame_machine(node: &mut Node, step: &mut Step, fault: String) -> Outcome {
    // Its other disks may hold the tenant's work.
    if node.is_reinstalling() {
        suspect_machine(node, fault);
        return Outcome::Advance;
    }
    hand_over(node, step, Move::Return(Some(Aftermath::Quarantine(fault.clone()))));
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

/// For what may be the tenant's own doing. That costs no substitute, and our burn-in decides.
pub(super) fn suspect_machine(node: &mut Node, doubt: String) {
    node.aftermath = Some(Aftermath::BurnIn(doubt.clone()));
    if node.is_reinstalling() { node.abandon_reinstall(doubt) } else { node.fail(doubt) }
}

fn missing(machine_id: &MachineId) -> Error {
    Error::internal(format!("the leased machine {machine_id} has no record"))
}
