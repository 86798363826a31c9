//! What the guarantees mean for the instances of apps.

use super::{Findings, group};
use crate::audit::{
    Evidence, Guarantee,
    apps::{Instance, InstanceState},
    views::NodeState,
};

pub fn check(guarantee: Guarantee, evidence: &Evidence, found: &mut Findings) {
    match guarantee {
        Guarantee::Exclusive => exclusive(evidence, found),
        Guarantee::Idempotent => idempotent(evidence, found),
        Guarantee::Durable => durable(evidence, found),
        _ => {}
    }
}

fn exclusive(Evidence { views, .. }: &Evidence, found: &mut Findings) {
    let live = views.instances.iter().filter(|it| it.state != InstanceState::Decommissioned);
    let held =
        live.flat_map(|it| it.gpus.iter().map(move |gpu| ((&it.node_id, gpu), &it.instance_id)));
    for ((node, gpu), holders) in group(held).into_iter().filter(|(_, holders)| holders.len() > 1) {
        found.add(format!("GPU {gpu} of node {node} is held by {holders:?}"));
    }
}

/// Clients use no name twice.
fn idempotent(Evidence { views, .. }: &Evidence, found: &mut Findings) {
    for ((tenant, name), made) in
        group(views.instances.iter().map(|it| ((&it.tenant_id, &it.name), ())))
    {
        if made.len() > 1 {
            found.add(format!("{tenant}'s instance {name} was made {} times", made.len()));
        }
    }
}

fn durable(Evidence { journal, views, devices, .. }: &Evidence, found: &mut Findings) {
    let listed = views
        .instances
        .iter()
        .map(|it| &it.instance_id)
        .filter(|id| journal.instances.contains_key(id));
    found.compare("the instances that were accepted", journal.instances.keys(), listed);

    let mut expected = Vec::new();
    for Instance { instance_id: id, node_id, state, gpus, .. } in &views.instances {
        let node = views.nodes.get(node_id).filter(|node| node.state == NodeState::Active);
        let wished =
            node.map_or(Some(&InstanceState::Decommissioned), |_| journal.instances.get(id));
        if let Some(wished) = wished.filter(|wished| *wished != state && !node_id.0.is_empty()) {
            found.add(format!("instance {id} should be {wished:?}, and is {state:?}"));
        }
        let gpus = Vec::from_iter(gpus.iter().map(|index| format!("nvidia.com/gpu={index}")));
        expected.extend(
            node.filter(|_| *state == InstanceState::Running)
                .map(|it| (&it.machine_id, Some(&id.0), gpus)),
        );
    }
    let containers = devices
        .containers
        .iter()
        .flat_map(|(machine, all)| all.iter().map(move |it| (machine, it)));
    let running = containers.filter(|(_, it)| it.exit_code.is_none());
    let running = running
        .map(|(machine, it)| (machine, it.labels.get("io.gpuaas.instance"), it.devices.clone()));
    found.compare("the containers that run", expected, running);
}
