//! No caller reads, changes or detects another tenant's or project's resources.

use super::Findings;
use crate::audit::{
    Evidence,
    journal::{Comeback, Probe, Reading},
};

pub fn check(Evidence { journal, devices, .. }: &Evidence, found: &mut Findings) {
    for Probe { request, real, decoy } in &journal.probes {
        if !matches!(real.status, 403 | 404) {
            found.add(format!("{request} was not turned away: {real:?}"));
        } else if real != decoy {
            found.add(format!("{request} shows that its target exists: {real:?}, not {decoy:?}"));
        }
    }
    for Comeback { who, due, status } in journal.comebacks.iter().filter(|it| it.status != it.due) {
        found.add(format!("{who} is still answered with {status}, not {due}"));
    }
    for Reading { reader, node } in journal.readings.iter().filter(|it| !it.reader.covers(&it.node))
    {
        found.add(format!("{reader:?} was shown node {}", node.node_id));
    }
    // Tenants use the same idempotency keys, so an answer could go to the wrong one.
    for order in &journal.orders {
        for node in order.receipts.iter().flat_map(|receipt| &receipt.nodes) {
            if (&node.tenant_id, &node.project_id) != (&order.tenant_id, &order.project_id) {
                found.add(format!("{} was answered with node {}", order.intent, node.node_id));
            }
        }
    }
    for event in devices.inbox.iter().map(|webhook| &webhook.event) {
        if event.tenantid != event.data.tenant_id {
            found.add(format!("event {} is addressed to the wrong tenant", event.id));
        }
    }
}
