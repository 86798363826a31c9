//! A repeated request creates nothing new, here or on a device.

use super::{Findings, group, pairs};
use crate::audit::{
    Evidence,
    journal::{Key, Order},
    views::Node,
};

pub fn check(evidence: &Evidence, found: &mut Findings) {
    let Evidence { journal, views, records, devices, .. } = evidence;
    let (replacements, ordered): (Vec<_>, Vec<_>) =
        views.nodes.values().partition(|it| it.is_replacement());
    for (reported, new) in group(replacements.iter().map(|node| (&node.replaces, ()))) {
        if new.len() > 1 {
            found.add(format!("node {reported} was replaced {} times", new.len()));
        }
    }
    let nodes = group(ordered.into_iter().map(|node| (node.labels.intent.as_ref(), node)));
    for order in &journal.orders {
        one_order(order, nodes.get(&Some(&order.intent)).map_or(&[], Vec::as_slice), found);
    }

    let networks = records.plans().filter(|(network, _)| network.is_default);
    let networks = networks.map(|(network, _)| (("network", &network.tenant_id), ()));
    let directories = records.layouts().map(|(tenant, _)| (("directory", tenant), ()));
    for ((kind, tenant), made) in group(networks.chain(directories)) {
        if made.len() > 1 {
            found.add(format!("onboarding gave {tenant} more than one {kind}"));
        }
    }

    // Clients use no name twice.
    let vpcs =
        records.networks.iter().filter_map(|it| Some((&it.tenant_id, &it.link.as_ref()?.vpc.id)));
    let volumes = records.volumes.iter().map(|it| (&it.owner.tenant_id, &it.name));
    for ((tenant, name), made) in group(vpcs.chain(volumes).map(|it| (it, ()))) {
        if made.len() > 1 {
            found.add(format!("{tenant}'s {name} was made {} times", made.len()));
        }
    }
    let installs = devices.deployments.iter().map(|it| ((&it.node_id, &it.found.machine_id), ()));
    for ((node, machine), times) in group(installs) {
        let reinstalls =
            node.as_ref().and_then(|id| views.nodes.get(id)).map_or(0, Node::reinstalls);
        if times.len() > 1 + reinstalls {
            found.add(format!("MAAS deployed {machine} {} times for {node:?}", times.len()));
        }
    }

    let events = devices.inbox.iter().map(|webhook| &webhook.event);
    for ((node, state), ids) in group(events.map(|it| ((&it.data.node_id, it.data.state), &it.id)))
    {
        if ids.iter().any(|id| *id != ids[0]) {
            found.add(format!("more than one event says that {node} is {state}"));
        }
    }
}

fn one_order(Order { intent, count, key, .. }: &Order, nodes: &[&Node], found: &mut Findings) {
    let mut orders: Vec<_> =
        group(nodes.iter().map(|&node| (&node.order_id, node))).into_values().collect();
    orders.sort_by_key(|nodes| nodes[0].created_at);
    for nodes in orders.iter().filter(|nodes| nodes.len() != *count) {
        found.add(format!("{intent} asked for {count} nodes, and got {}", nodes.len()));
    }
    for (first, second) in pairs(&orders) {
        let over = |node: &&Node| node.let_go_at().is_some_and(|at| at <= second[0].created_at);
        if *key != Key::Correlation || !first.iter().all(over) {
            let (first, second) = (&first[0].order_id, &second[0].order_id);
            found.add(format!("{intent} became both order {first} and order {second}"));
        }
    }
}
