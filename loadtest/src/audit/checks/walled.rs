//! No caller reads, changes or detects another tenant's or project's resources.

use super::Findings;
use crate::audit::{
    Evidence,
    devices::Export,
    journal::{Comeback, Probe, Reading},
};

pub fn check(evidence: &Evidence, found: &mut Findings) {
    callers(evidence, found);
    exports(evidence, found);
    for (tenant, report) in &evidence.journal.bad_reports {
        found.add(format!("{tenant}'s walls are not intact: {report}"));
    }
}

/// The gateway serves each node just what its project owns, was granted, or shares with its tenant.
fn exports(Evidence { views, records, devices, .. }: &Evidence, found: &mut Findings) {
    let mut due = Vec::new();
    for node in views.nodes.values().filter(|node| !node.has_ended()) {
        let shared = records
            .directories
            .iter()
            .filter(|it| it.live && it.nfs && it.tenant_id == node.tenant_id);
        let shared = shared.filter_map(|it| Some((&it.layout.as_ref()?.plot.path, true)));
        let volumes = records
            .live_volumes()
            .filter(|it| it.phase == "ACTIVE" && it.owner.tenant_id == node.tenant_id);
        let volumes = volumes.filter_map(|it| {
            let grant = it.grants.iter().find(|grant| grant.project_id == node.project_id);
            let writable = it.owner.project_id == node.project_id || grant?.access == "read_write";
            Some((&it.plot.as_ref()?.path, writable))
        });
        for (path, writable) in shared.chain(volumes) {
            due.extend(node.addresses.iter().map(|address| (path, address, writable)));
        }
    }
    let served = devices.lustre.exports.iter().flat_map(|Export { path, clients }| {
        clients.iter().map(move |(client, options)| (path, client, options.writable))
    });
    found.compare("the NFS exports", due, served);
}

fn callers(Evidence { journal, devices, .. }: &Evidence, found: &mut Findings) {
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
