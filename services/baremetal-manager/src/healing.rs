//! What a fatal alert sets off.
//!
//! An idle machine is quarantined at once. Under a tenant the alert proves nothing, so it only opens
//! an incident: the node is replaced if its tenant wants that, and the burn-in after the lease decides
//! on quarantine and credit. Whatever takes a machine out of service at once counts against the caps.

use domain::{
    AlertId, MachineId, NodeId, Result, parse, parse_optional,
    time::{self, Time},
};
use proto::events::v1::{self as events, Event};
use reconcile::Record;
use store::{Database, Transaction, mongo::Tx};

use crate::{
    model::{Entry, Happening, Incident, Machine, MachinePhase, Node, Outage, Response},
    reconcile::Site,
};

/// A tenant's exporter can invent GPUs, and so any number of alerts.
const MAX_ALERTS: usize = 64;

struct Fault {
    alert_id: AlertId,
    machine_id: MachineId,
    /// The lease during which it was seen.
    node_id: Option<NodeId>,
    reason: String,
    since: Time,
    has_passed: bool,
}

impl Fault {
    fn read(event: &Event) -> Result<Self> {
        let told: events::Fault =
            event.data.as_ref().and_then(|data| data.to_msg().ok()).unwrap_or_default();
        Ok(Self {
            alert_id: parse("alert_id", &told.alert_id)?,
            machine_id: parse("machine_id", &told.machine_id)?,
            node_id: parse_optional("node_id", &told.node_id)?,
            reason: agent::one_line(&told.reason, 200),
            since: told.since.and_then(proto::time::decode).unwrap_or_else(time::now),
            has_passed: event.r#type == "machine.recovered",
        })
    }

    /// As alert-relay attributes it, so that nobody loses a node over an alert that is not theirs.
    fn concerns(&self, node: &Node) -> bool {
        self.node_id.is_some() || node.active_at.is_some_and(|at| at <= self.since)
    }
}

impl Site {
    pub async fn hear_of_fault(&self, event: &Event) -> Result<()> {
        let fault = match Fault::read(event) {
            Ok(fault) => fault,
            // Refusing it would hold up every event behind it for ever.
            Err(error) => {
                tracing::error!(event.event_id, %error, "skipped an unreadable event");
                metrics::counter!("gpuaas_events_unreadable_total").increment(1);
                return Ok(());
            }
        };
        let hear = || async {
            let mut tx = self.store.db.begin().await?;
            // A repeat could come after the fault has passed, or after the machine's repair.
            if self.store.is_news(&mut tx, &event.event_id).await? {
                self.note_fault(&mut tx, &fault).await?;
            }
            tx.commit().await
        };
        Ok(store::retry(hear).await?)
    }

    async fn note_fault(&self, tx: &mut Tx, fault: &Fault) -> store::Result<()> {
        let store = &self.store;
        let record = store.machines.get_in(tx, &fault.machine_id).await?;
        let Some(record) = record.filter(|record| !record.resource.is_retired()) else {
            return Ok(());
        };
        let mut machine = record.resource.clone();
        let leased = machine.node_id().filter(|_| machine.phase == MachinePhase::Leased);
        let happening = match fault.node_id.as_ref().or(leased).cloned() {
            Some(node_id) => {
                let node = store.nodes.get_in(tx, &node_id).await?;
                let Some(node) = node.filter(|node| node.resource.hold.machine_id == machine.id)
                else {
                    return Ok(());
                };
                if fault.concerns(&node.resource) {
                    self.note_under_lease(tx, &node, &mut machine, fault).await?
                } else {
                    // The machine is tested once this lease is over.
                    (!fault.has_passed && std::mem::take(&mut machine.proven))
                        .then_some(Happening::Suspected)
                }
            }
            None if fault.has_passed || machine.fault.is_some() => None,
            None if store.admit_repair(tx, None, self.healing).await? => {
                machine.quarantine(&fault.reason);
                Some(Happening::Quarantined)
            }
            // It is retested first, and retests take only a few machines at a time.
            None => machine.tested_at.take().map(|_| Happening::Suspected),
        };
        let entry = |what| Entry::new(&machine.id, what, &fault.reason).of(fault.node_id.as_ref());
        store.note(tx, &Vec::from_iter(happening.map(entry))).await?;
        if machine != record.resource {
            store.machines.update(tx, &record, |stored| *stored = machine).await?;
        }
        Ok(())
    }

    /// The lease may be over by now.
    async fn note_under_lease(
        &self,
        tx: &mut Tx,
        record: &Record<Node>,
        machine: &mut Machine,
        fault: &Fault,
    ) -> store::Result<Option<Happening>> {
        let (mut node, mut happening) = (record.resource.clone(), None);
        match &mut node.incident {
            Some(incident) if fault.has_passed => {
                incident.alerts.remove(&fault.alert_id);
                if incident.alerts.is_empty()
                    && incident.response != Response::Replacing
                    && node.ending.is_none()
                {
                    node.incident = None;
                    machine
                        .outages
                        .iter_mut()
                        .filter(|it| it.node_id == node.id)
                        .for_each(Outage::end);
                }
            }
            Some(incident) if incident.alerts.len() < MAX_ALERTS => {
                incident.alerts.insert(fault.alert_id.clone());
            }
            None if !fault.has_passed => {
                let incident = node.incident.insert(Incident {
                    alerts: [fault.alert_id.clone()].into(),
                    reason: fault.reason.clone(),
                    since: fault.since,
                    response: Response::Notified,
                });
                let longest = self.healing.longest_credit;
                machine.suspect(Outage::new(&node.id, &node.owner, incident, longest), longest);
                happening = Some(Happening::Suspected);
            }
            _ => {}
        }
        if node != record.resource {
            self.store.nodes.update(tx, record, |stored| *stored = node).await?;
        }
        Ok(happening)
    }

    /// Decides whether a faulty node may be replaced now. A node outside a cluster then begins to drain.
    pub async fn claim_repair(&self, id: &NodeId) -> Result<bool> {
        let store = &self.store;
        let claim = || async {
            let mut tx = store.db.begin().await?;
            let Some(record) = store.nodes.get_in(&mut tx, id).await? else { return Ok(false) };
            let node = &record.resource;
            let is_wanted =
                node.ending.is_none() && (node.cluster_id.is_some() || node.wants_replacing());
            let response = match node.response() {
                Some(Response::Replacing) => return Ok(true),
                Some(_) if is_wanted => self.decide(&mut tx, node).await?,
                _ => return Ok(false),
            };
            if node.response() != Some(response) {
                let respond = |node: &mut Node| {
                    node.respond(response);
                    if node.awaits_successor() {
                        node.release(true);
                    }
                };
                store.nodes.update(&mut tx, &record, respond).await?;
                tx.commit().await?;
            }
            Ok(response == Response::Replacing)
        };
        Ok(store::retry(claim).await?)
    }

    /// A node is not given up while no machine could take its place.
    async fn decide(&self, tx: &mut Tx, node: &Node) -> store::Result<Response> {
        let (store, tenant_id) = (&self.store, &node.owner.tenant_id);
        let pool = store.pool(tx, &node.flavor.name).await?;
        let has_spare =
            pool.nearest(tenant_id, &node.hold.topology, &node.used_machines()).is_some()
                && pool.available_to(tenant_id)
                    > store.count_being_replaced(tx, &node.flavor.name).await?;
        Ok(if !has_spare {
            Response::AwaitingMachine
        } else if store.admit_repair(tx, Some(tenant_id), self.healing).await? {
            Response::Replacing
        } else {
            Response::Withheld
        })
    }
}
