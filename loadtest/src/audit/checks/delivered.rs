//! Each event reaches the portal at least once and in order, or is a dead letter that can be replayed.

use std::collections::BTreeMap;

use super::{Findings, group};
use crate::audit::{
    Evidence,
    views::{Node, NodeState},
};

pub fn check(Evidence { journal, views, devices, .. }: &Evidence, found: &mut Findings) {
    // A subscriber ignores an id that it has seen, so first arrivals are what counts.
    let (mut bodies, mut arrivals) = (BTreeMap::new(), Vec::new());
    for webhook in devices.inbox.iter().filter(|webhook| webhook.accepted) {
        let event = &webhook.event;
        match bodies.insert(&event.id, &webhook.body) {
            None => arrivals.push((&event.data.node_id, event.data.state)),
            Some(earlier) if *earlier != webhook.body => {
                found.add(format!("event {} changed between attempts", event.id));
            }
            Some(_) => {}
        }
    }

    let mut arrivals = group(arrivals);
    for (id, node) in &views.nodes {
        let (due, mut arrived) = (due(node), arrivals.remove(id).unwrap_or_default());
        arrived.dedup();
        let is_dead = |state: &NodeState| {
            let kind = format!("node.{state}").to_lowercase();
            views.dead_letters.iter().any(|it| it.resource_id == id.0 && it.r#type.ends_with(&kind))
        };
        if !due.strip_prefix(arrived.as_slice()).is_some_and(|owed| owed.iter().all(is_dead)) {
            found.add(format!("node {id} became {due:?}, but the portal heard {arrived:?}"));
        }
    }
    for id in arrivals.keys() {
        found.add(format!("the portal heard of node {id}, which does not exist"));
    }
    for letter in views.dead_letters.iter().filter(|_| journal.mended) {
        found.add(format!("event {} is still a dead letter after a replay", letter.event_id));
    }
}

/// The states of a node that the portal is told of.
fn due(node: &Node) -> Vec<NodeState> {
    let active = node.active_at.map(|_| NodeState::Active);
    active.into_iter().chain(node.has_ended().then_some(node.state)).collect()
}
