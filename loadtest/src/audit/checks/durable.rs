//! An accepted request survives any crash and settles. Nothing is on a device without a record.

mod tenants;
mod trail;

use super::Findings;
use crate::audit::{
    Evidence,
    devices::Access,
    views::{MachineState, NodeState},
};

pub fn check(evidence: &Evidence, found: &mut Findings) {
    promises_are_kept(evidence, found);
    all_is_settled(evidence, found);
    devices_match_records(evidence, found);
    firewall_matches_links(evidence, found);
    machines_match_nodes(evidence, found);
    nothing_is_left_over(evidence, found);
    tenants::check(evidence, found);
    trail::check(evidence, found);
}

fn promises_are_kept(Evidence { journal, views, records, .. }: &Evidence, found: &mut Findings) {
    for id in journal
        .volumes
        .difference(&journal.doomed_volumes)
        .filter(|&id| records.live_volumes().all(|it| it.volume_id != *id))
    {
        found.add(format!("volume {id} was accepted, and is gone"));
    }
    for tenant in journal.tenants.iter().filter(|tenant| !views.tenants.contains_key(tenant)) {
        found.add(format!("tenant {tenant} was accepted, and is gone"));
    }
    for (tenant, account) in &views.accounts {
        let stored = account.quota.nodes.limit;
        let last = journal.limits.iter().rfind(|limit| limit.tenant_id == *tenant);
        if let Some(last) = last.filter(|last| stored != Some(last.nodes)) {
            found.add(format!("{tenant}'s limit was set to {}, and is {stored:?}", last.nodes));
        }
    }
    for told in journal.told() {
        let (id, version) = (&told.node_id, told.version);
        match views.nodes.get(id) {
            None => found.add(format!("a client saw node {id}, which is gone")),
            Some(node)
                if node.version < version || told.has_ended() && node.state != told.state =>
            {
                found.add(format!("node {id} went back on version {version}, {}", told.state));
            }
            Some(_) => {}
        }
    }
    let released = journal.releases.iter().filter_map(|it| views.nodes.get(&it.node_id));
    for node in released.filter(|node| !node.has_ended()) {
        found.add(format!("node {} was released, and is {}", node.node_id, node.state));
    }
}

fn all_is_settled(Evidence { journal, views, records, logs, .. }: &Evidence, found: &mut Findings) {
    records.unsettled().for_each(|work| found.add(work));
    for node in views.nodes.values().filter(|it| !it.has_ended() && it.state != NodeState::Active) {
        found.add(format!("node {} is stuck in {}: {}", node.node_id, node.phase, node.reason));
    }
    for machine in &views.machines {
        if machine.state == MachineState::Available && !machine.cordon.is_empty() {
            found.add(format!("{} is on offer despite its cordon", machine.machine_id));
        }
        match machine.state {
            MachineState::Available | MachineState::Leased | MachineState::Retired => {}
            MachineState::Quarantined | MachineState::Cordoned if !journal.mended => {}
            state => found.add(format!("{} is {state:?}: {}", machine.machine_id, machine.reason)),
        }
    }
    for (child, log) in logs {
        if let Some(line) = log.lines().find(|line| line.contains(" panicked at ")) {
            found.add(format!("{child} crashed of its own accord: {line}"));
        }
    }
}

fn devices_match_records(Evidence { records, devices, .. }: &Evidence, found: &mut Findings) {
    let plans = || records.plans().map(|(_, plan)| plan);
    found.compare("NDFC", plans().flat_map(|plan| plan.segments()), devices.ndfc.segments());
    let partitions = devices.ufm.iter().map(|partition| partition.pkey.clone());
    found.compare("UFM", plans().filter_map(|plan| plan.pkey()), partitions);

    let (layouts, lustre) = (|| records.layouts().map(|(_, layout)| layout), &devices.lustre);
    found.compare(
        "Lustre's directories",
        records.paths(),
        lustre.directories.iter().map(|directory| &directory.path),
    );
    found.compare(
        "Lustre's nodemaps",
        layouts().map(|layout| (&layout.nodemap, Some(&layout.fileset))),
        lustre.nodemaps.iter().map(|nodemap| (&nodemap.name, nodemap.fileset.as_ref())),
    );

    for host in devices.maas.iter().filter(|host| host.status_name != "Ready") {
        let record = records.machines.iter().find(|machine| machine.id == host.system_id);
        if record.is_none_or(|it| it.lease.is_none() || it.lease != host.agent_name) {
            found.add(format!("no lease accounts for {host:?}"));
        }
    }
}

fn firewall_matches_links(Evidence { records, devices, .. }: &Evidence, found: &mut Findings) {
    let linked =
        || records.plans().filter(|(it, _)| it.link.is_some()).map(|(_, plan)| plan.vrf.vni);
    found.compare("PAN-OS", linked(), devices.panos.ours().map(|(_, vni)| vni));
    for kind in ["zones", "routers", "addresses", "security_rules"] {
        let present = devices.panos.ours().filter(|it| it.0 == kind).map(|(_, vni)| vni);
        found.compare(&format!("PAN-OS's {kind}"), linked(), present);
    }
    found.compare("PAN-OS's uncommitted changes", [], &devices.panos.uncommitted);
}

/// ACTIVE means that the machine runs inside the tenant's walls, and an end means that it left.
fn machines_match_nodes(Evidence { views, records, devices, .. }: &Evidence, found: &mut Findings) {
    for record in &records.machines {
        let Some(node) = record.lease.as_ref().and_then(|id| views.nodes.get(id)) else { continue };
        let Some(hardware) = devices.machines.get(&record.id) else { continue };
        let mut due = records.access_of(&node.tenant_id, &node.network_id);
        // Only GPU machines have InfiniBand ports.
        due.retain(|access| node.gpu_count > 0 || matches!(access, Access::Vlan(_)));
        let agrees = match node.state {
            // It says itself that it is not as it should be.
            NodeState::Active if !node.operation_error.is_empty() => true,
            NodeState::Active => {
                hardware.powered != node.powered_off && hardware.access().is_superset(&due)
            }
            _ => !node.has_ended() || hardware.access().is_empty(),
        };
        if !agrees {
            found.add(format!("node {} is {} on {hardware:?}", node.node_id, node.state));
        }
    }
}

fn nothing_is_left_over(Evidence { views, records, .. }: &Evidence, found: &mut Findings) {
    found.compare(
        "the stored orders",
        views.nodes.values().map(|node| &node.order_id),
        records.orders.iter().map(|order| &order.id),
    );
    let live = views.nodes.values().filter(|node| !node.has_ended());
    let addresses = records.holdings.iter().filter(|it| it.space.starts_with("address/"));
    found.compare(
        "the addresses set aside",
        live.map(|node| (format!("address/{}", node.network_id), &node.machine_id.0)),
        addresses.map(|holding| (holding.space.clone(), &holding.holder)),
    );
    let segments = || records.plans().flat_map(|(_, plan)| plan.segments());
    let taken =
        |space| records.holdings.iter().filter(move |it| it.space == space).map(|it| it.value);
    found.compare("the VLANs set aside", segments().map(|it| it.vlan), taken("vlan"));
    found.compare("the VNIs set aside", segments().map(|it| it.vni), taken("vni"));
    let pkeys = records.plans().filter_map(|(_, plan)| Some(plan.partition.as_ref()?.pkey));
    found.compare("the PKeys set aside", pkeys, taken("pkey"));
}
