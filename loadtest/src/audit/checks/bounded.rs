//! Quota is never exceeded, and never leaks.

use std::collections::BTreeSet;

use super::Findings;
use crate::audit::{
    Evidence,
    ids::Time,
    journal::{Limit, Order},
    records::Share,
    views::{Node, Standing},
};

pub fn check(evidence: &Evidence, found: &mut Findings) {
    nothing_leaks(evidence, found);
    storage(evidence, found);
    for order in &evidence.journal.orders {
        admission(evidence, order, found);
    }
}

fn nothing_leaks(Evidence { views, records, .. }: &Evidence, found: &mut Findings) {
    let live = views.nodes.values().filter(|node| !node.has_ended());
    let share =
        |it: &Node| Share { tenant_id: it.tenant_id.clone(), node_id: views.share_of(it).clone() };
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

/// No limit on storage ever changes.
fn storage(Evidence { views, records, .. }: &Evidence, found: &mut Findings) {
    let directories =
        records.directories.iter().filter(|it| it.live).map(|it| (&it.tenant_id, &it.allowance));
    let volumes = records.live_volumes().map(|it| (&it.owner.tenant_id, &it.allowance));
    let sizes = directories
        .chain(volumes)
        .filter_map(|(tenant, it)| Some((tenant, it.order.as_ref()?, it.gb?)));
    let sizes = Vec::from_iter(sizes);
    let reserved =
        records.storage_orders.iter().filter_map(|it| Some((&it.tenant_id, &it.order_id, it.gb?)));
    found.compare("the reserved storage", sizes.iter().copied(), reserved);

    for (tenant, account) in &views.accounts {
        let held: u64 = sizes.iter().filter(|size| size.0 == tenant).map(|size| size.2).sum();
        let Standing { limit, used } = account.quota.storage_gb;
        if used as u64 != held || limit.is_some_and(|limit| used > limit) {
            found
                .add(format!("{tenant} holds {held} GB, and its quota counts {used} of {limit:?}"));
        }
    }
}

/// Use grows only when an order is admitted, so these moments are all that could pass a limit.
fn admission(Evidence { views, journal, .. }: &Evidence, order: &Order, found: &mut Findings) {
    let (tenant, intent) = (&order.tenant_id, &order.intent);
    let nodes = views.nodes_of(tenant);
    let limits: Vec<_> = journal.limits.iter().filter(|it| it.tenant_id == *tenant).collect();
    let ordered = nodes.clone().filter(|node| !node.is_replacement());
    for admitted in ordered.filter(|node| node.labels.intent.as_ref() == Some(intent)) {
        if order.receipts.is_empty() && !order.in_doubt {
            found.add(format!("{intent} was refused, yet took quota for {}", admitted.node_id));
        }
        let at = admitted.created_at;
        let is_held = |it: &&Node| it.created_at <= at && it.let_go_at().is_none_or(|end| at < end);
        let held =
            BTreeSet::from_iter(nodes.clone().filter(is_held).map(|it| views.share_of(it))).len();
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
