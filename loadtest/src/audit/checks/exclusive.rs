//! A machine, VLAN, VNI, PKey or address has at most one holder.

use std::collections::BTreeSet;

use super::{Findings, group, pairs};
use crate::audit::{Evidence, journal::Sighting, records};

pub fn check(evidence: &Evidence, found: &mut Findings) {
    identifiers(evidence, found);
    leases(evidence, found);
    memberships(evidence, found);
}

fn identifiers(Evidence { records, devices, .. }: &Evidence, found: &mut Findings) {
    let mut claims = BTreeSet::new();
    for (network, plan) in records.plans() {
        for segment in plan.segments() {
            let holder = format!("{} of {}", segment.name, network.id);
            claims.insert((format!("VLAN {}", segment.vlan), holder.clone()));
            claims.insert((format!("VNI {}", segment.vni), holder));
        }
        claims.insert((format!("subnet {}", plan.layout.base), network.id.to_string()));
        claims.extend(plan.pkey().map(|it| (format!("PKey {it}"), network.tenant_id.to_string())));
    }
    for (tenant, layout) in records.layouts() {
        claims.insert((format!("nodemap {}", layout.nodemap), tenant.to_string()));
    }
    for segment in devices.ndfc.segments() {
        claims.insert((format!("VLAN {} on NDFC", segment.vlan), segment.name.clone()));
        claims.insert((format!("VNI {} on NDFC", segment.vni), segment.name.clone()));
    }
    for (thing, holders) in group(claims).iter().filter(|(_, holders)| holders.len() > 1) {
        found.add(format!("{thing} is held by {holders:?}"));
    }
}

/// No two nodes ever had the same machine or address at once.
fn leases(Evidence { views, records, devices, .. }: &Evidence, found: &mut Findings) {
    let mut claims = BTreeSet::new();
    // A node that has ended shows no address, but its webhook did.
    let announced = devices.inbox.iter().map(|webhook| &webhook.event.data);
    for node in views.nodes.values().chain(announced).filter(|node| node.active_at.is_some()) {
        claims.insert((format!("machine {}", node.machine_id), &node.node_id));
        claims.extend(node.addresses.iter().map(|it| (format!("address {it}"), &node.node_id)));
    }
    for (thing, ids) in group(claims) {
        let nodes: Vec<_> = ids.into_iter().filter_map(|id| views.nodes.get(id)).collect();
        for (one, other) in pairs(&nodes).filter(|(one, other)| one.overlaps(other)) {
            found.add(format!("nodes {} and {} both had {thing}", one.node_id, other.node_id));
        }
    }

    for node in views.nodes.values().filter(|node| node.active_at.is_some()) {
        if views.nodes.get(&node.replaces).is_some_and(|bad| bad.machine_id == node.machine_id) {
            found.add(format!("node {} got the machine that was reported", node.node_id));
        }
    }

    let live = views.nodes.values().filter(|node| !node.has_ended());
    let leased = records.machines.iter().filter(|machine| machine.is_leased());
    found.compare(
        "the machines' leases",
        live.map(|node| (&node.machine_id, Some(&node.node_id))),
        leased.map(|machine| (&machine.id, machine.lease.as_ref())),
    );
}

/// A leased machine is never within another tenant's walls.
fn memberships(evidence: &Evidence, found: &mut Findings) {
    let walls = records::walls(&evidence.records.networks, &evidence.records.directories);
    for Sighting { record, hardware } in evidence.sightings() {
        let Some(node) = record.lease.and_then(|id| evidence.views.nodes.get(&id)) else {
            continue;
        };
        let (machine, tenant) = (record.id, &node.tenant_id);
        let own = walls.get(tenant).or_else(|| evidence.journal.walls.get(tenant));
        for access in hardware.access().iter().filter(|it| own.is_none_or(|own| !own.contains(it)))
        {
            found.add(format!("{machine} was leased to {tenant}, and in another's {access:?}"));
        }
    }
}
