//! Quota is never exceeded, and never leaks.

use super::Findings;
use crate::audit::{
    Evidence,
    ids::Time,
    journal::{Limit, Order},
    records::Share,
    views::Node,
};

pub fn check(evidence: &Evidence, found: &mut Findings) {
    nothing_leaks(evidence, found);
    for order in &evidence.journal.orders {
        admission(evidence, order, found);
    }
}

fn nothing_leaks(Evidence { views, records, .. }: &Evidence, found: &mut Findings) {
    let live = views.nodes.values().filter(|node| !node.has_ended());
    let share = |it: &Node| Share { tenant_id: it.tenant_id.clone(), node_id: it.node_id.clone() };
    found.compare("the reservations", live.map(share), records.shares.iter().cloned());

    for (tenant, account) in &views.accounts {
        let held = views.nodes_of(tenant).filter(|node| !node.has_ended());
        let quota = &account.quota;
        for (resource, used, held) in [
            ("nodes", quota.nodes.used, held.clone().count()),
            ("gpus", quota.gpus.used, held.clone().map(|node| node.gpu_count).sum()),
            ("vcpus", quota.vcpus.used, held.map(|node| node.vcpus).sum()),
        ] {
            if used != held {
                found.add(format!("{tenant} holds {held} {resource}, but its quota counts {used}"));
            }
        }
    }
}

/// Use grows only when an order is admitted, so these moments are all that could pass a limit.
fn admission(Evidence { views, journal, .. }: &Evidence, order: &Order, found: &mut Findings) {
    let (tenant, intent) = (&order.tenant_id, &order.intent);
    let nodes = views.nodes_of(tenant);
    let limits: Vec<_> = journal.limits.iter().filter(|it| it.tenant_id == *tenant).collect();
    for admitted in nodes.clone().filter(|node| node.labels.intent.as_ref() == Some(intent)) {
        if order.receipts.is_empty() && !order.in_doubt {
            found.add(format!("{intent} was refused, yet took quota for {}", admitted.node_id));
        }
        let at = admitted.created_at;
        let is_held = |it: &&Node| it.created_at <= at && it.let_go_at().is_none_or(|end| at < end);
        let held = nodes.clone().filter(is_held).count();
        if let Some(limit) = highest_limit(&limits, order.sent_at, at).filter(|&it| held > it) {
            found.add(format!("{intent} took {tenant} to {held} nodes, past its limit of {limit}"));
        }
    }
}

/// The highest limit that may have been in force at any time between `from` and `to`.
fn highest_limit(limits: &[&Limit], from: Time, to: Time) -> Option<usize> {
    let is_replaced = |limit: &Limit| {
        let mut later = limits.iter().filter(|it| it.span.sent_at >= limit.span.answered_at);
        later.any(|it| it.span.answered_at < from)
    };
    limits.iter().filter(|it| it.span.sent_at <= to && !is_replaced(it)).map(|it| it.nodes).max()
}
