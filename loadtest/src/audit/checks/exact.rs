//! Each held second is billed once, to its holder. A node that never became ACTIVE costs nothing.

mod ledger;

use chrono::{Datelike, NaiveTime, SubsecRound};
use rust_decimal::{Decimal, RoundingStrategy};

use super::{Findings, group};
use crate::audit::{
    Evidence,
    ids::Time,
    records::Lease,
    views::{Hours, Node, NodeState},
};

pub fn check(evidence: &Evidence, found: &mut Findings) {
    spans_are_true(evidence, found);
    let Evidence { views, records, .. } = evidence;
    let leases = views.nodes.values().filter_map(lease);
    found.compare("the usage records", leases, records.leases.iter().cloned());
    usage(evidence, found);
    charges(evidence, found);
    ledger::check(evidence, found);
}

/// A node's span is what clients were told, and ends when they asked.
fn spans_are_true(Evidence { journal, views, devices, .. }: &Evidence, found: &mut Findings) {
    let announced = devices.inbox.iter().map(|webhook| &webhook.event.data);
    for told in journal.told().chain(announced) {
        let Some(node) = views.nodes.get(&told.node_id) else { continue };
        let kept = |then: Option<Time>, now| then.is_none() || then == now;
        if !kept(told.active_at, node.active_at) || !kept(told.billed_until, node.billed_until) {
            found.add(format!("the span of node {} changed after it was shown", node.node_id));
        }
    }
    for node in views.nodes.values() {
        let ran = node.progress.history.iter().any(|entry| entry.phase == "ACTIVE");
        let is_open = node.active_at.is_some() && node.billed_until.is_none();
        if ran != node.active_at.is_some() || node.has_ended() && is_open {
            found.add(format!("node {} is {}, with {:?}", node.node_id, node.state, lease(node)));
        }
    }
    for (id, releases) in group(journal.releases.iter().map(|it| (&it.node_id, it))) {
        let Some(end) = views.nodes.get(id).and_then(|node| node.billed_until) else { continue };
        let early = releases.iter().all(|it| end < it.span.sent_at.trunc_subsecs(3));
        // A drain may end at any time after its release.
        let late = releases.iter().all(|it| !it.drain)
            && releases.iter().any(|it| end > it.span.answered_at);
        if early || late {
            found.add(format!("node {id} is billed until {end}, after {releases:?}"));
        }
    }
}

fn usage(Evidence { views, .. }: &Evidence, found: &mut Findings) {
    for (tenant, account) in &views.accounts {
        let nodes: Vec<_> = views.nodes_of(tenant).collect();
        let mut compare = |whose: String, nodes: &[&Node], billed: Hours| {
            let held = hours(nodes, views.at);
            if billed != held {
                found.add(format!("{whose} held {held:?}, and is billed {billed:?}"));
            }
        };
        compare(tenant.to_string(), &nodes, account.usage.totals);
        for (project, nodes) in group(nodes.iter().map(|&node| (&node.project_id, node))) {
            let billed = account.usage.projects.iter().find(|it| it.project_id == *project);
            compare(
                format!("{tenant}/{project}"),
                &nodes,
                billed.map(|it| it.hours).unwrap_or_default(),
            );
        }
    }
}

/// The export has one row for each span, cut to the month. An open span ends with the export.
fn charges(Evidence { views, .. }: &Evidence, found: &mut Findings) {
    let Some(first) = views.at.date_naive().with_day(1) else { return };
    let month = first.and_time(NaiveTime::MIN).and_utc();
    for (tenant, account) in &views.accounts {
        let spans = views.nodes_of(tenant).filter_map(|node| {
            let (start, end) = (node.active_at?.max(month), node.billed_until);
            end.is_none_or(|end| start < end).then_some((&node.node_id, start, end, 0))
        });
        let rows = group(account.charges.iter().map(|row| (&row.node_id, row)));
        let rows = rows.into_iter().flat_map(|(id, rows)| {
            let is_open = views.nodes.get(id).is_some_and(|node| node.state == NodeState::Active);
            let end = move |end| Some(end).filter(|&end| !is_open || end < views.at);
            rows.into_iter().enumerate().map(move |(nth, row)| (id, row.start, end(row.end), nth))
        });
        found.compare(&format!("{tenant}'s export"), spans, rows);
    }
}

fn lease(node: &Node) -> Option<Lease> {
    Some(Lease {
        node_id: node.node_id.clone(),
        tenant_id: node.tenant_id.clone(),
        project_id: node.project_id.clone(),
        active_at: node.active_at?,
        billed_until: node.billed_until,
    })
}

/// Whole milliseconds are added up, and then rounded to nine places of an hour.
fn hours(nodes: &[&Node], until: Time) -> Hours {
    let sum = |units: fn(&Node) -> usize| {
        let millis = nodes.iter().filter_map(|node| {
            let held = node.billed_until.unwrap_or(until).min(until) - node.active_at?;
            Some(Decimal::from(held.num_milliseconds().max(0)) * Decimal::from(units(node)))
        });
        (millis.sum::<Decimal>() / Decimal::from(3_600_000))
            .round_dp_with_strategy(9, RoundingStrategy::MidpointAwayFromZero)
    };
    Hours {
        node_hours: sum(|_| 1),
        gpu_hours: sum(|it| it.gpu_count),
        cpu_hours: sum(|it| it.vcpus),
    }
}
