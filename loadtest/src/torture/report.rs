//! What a round did and found.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display},
};

use super::fault::Kind;
use crate::audit::{
    Evidence, Violation,
    ids::Time,
    views::{Node, NodeState, TenantState},
};

/// One cause tends to show many times.
const VIOLATIONS_SHOWN: usize = 20;

pub struct Storm {
    pub faults: Vec<Kind>,
    pub began_at: Time,
    pub ended_at: Time,
}

pub struct Report {
    storm: Storm,
    statuses: BTreeMap<Option<u16>, usize>,
    /// What got done while faults were coming. A round proves nothing unless each is above zero.
    progress: [(&'static str, usize); 3],
    /// What the live checks had to go on. Each must be above zero too.
    looks: [(&'static str, usize); 5],
    seen: [(&'static str, usize); 10],
    settled_at: [Time; 2],
    violations: BTreeSet<Violation>,
}

impl Report {
    pub(super) fn new(
        storm: Storm,
        races: usize,
        statuses: BTreeMap<Option<u16>, usize>,
        audits: &[Evidence; 2],
    ) -> Self {
        let [_, Evidence { views, journal, .. }] = audits;
        let under_faults = storm.began_at..storm.ended_at;
        let under_faults = |at| under_faults.contains(at);
        let reached = |phase: &'static str| {
            views.nodes.values().filter(move |node| {
                node.progress.history.iter().any(|it| it.phase == phase && under_faults(&it.at))
            })
        };
        let accepted = views.nodes.values().filter(|node| under_faults(&node.created_at));
        let is = |state| move |node: &&Node| node.state == state;
        let deleted = views.tenants.values().filter(|it| it.state == TenantState::Deleted);
        Self {
            progress: [
                ("orders accepted", BTreeSet::from_iter(accepted.map(|it| &it.order_id)).len()),
                ("nodes ACTIVE", reached("ACTIVE").count()),
                ("nodes RELEASED", reached("ENDED").filter(is(NodeState::Released)).count()),
            ],
            seen: [
                ("tenants", views.tenants.len()),
                ("tenants DELETED", deleted.count()),
                ("deletions asked for", journal.deletions.len()),
                ("nodes FAILED", views.nodes.values().filter(is(NodeState::Failed)).count()),
                ("races won", races),
                ("faults faked", journal.alerts.len()),
                (
                    "nodes replaced",
                    views.nodes.values().filter(|it| !it.replaces.0.is_empty()).count(),
                ),
                ("clusters", views.clusters.len()),
                ("instances", views.instances.len()),
                (
                    "clusters that ran",
                    views.clusters.iter().filter(|it| it.active_at.is_some()).count(),
                ),
            ],
            looks: [
                ("probes", journal.probes.len()),
                ("sightings", journal.sightings.len()),
                ("comebacks", journal.comebacks.len()),
                ("changes", journal.changes.len()),
                ("events followed", journal.feed.len()),
            ],
            settled_at: audits.each_ref().map(|audit| audit.views.at),
            violations: audits.iter().flat_map(Evidence::violations).collect(),
            statuses,
            storm,
        }
    }

    pub fn faults(&self) -> usize {
        self.storm.faults.len()
    }

    pub fn passed(&self) -> bool {
        self.violations.is_empty() && self.made_progress()
    }

    fn made_progress(&self) -> bool {
        self.progress.iter().chain(&self.looks).all(|&(_, count)| count > 0)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Storm { faults, began_at, ended_at } = &self.storm;
        let mut kinds = BTreeMap::new();
        faults.iter().for_each(|kind| *kinds.entry(kind).or_default() += 1);
        let status = |it: Option<u16>| it.map_or("unanswered".into(), |it| format!("× {it}"));
        let [held, emptied] = self.settled_at;

        writeln!(f, "  faults      {}: {}", faults.len(), counts(kinds))?;
        writeln!(f, "  progress    {}", counts(self.progress))?;
        writeln!(f, "  also        {}", counts(self.seen.into_iter().chain(self.looks)))?;
        writeln!(
            f,
            "  answers     {}",
            counts(self.statuses.iter().map(|(&it, &n)| (status(it), n)))
        )?;
        writeln!(
            f,
            "  seconds     {} under faults, {} to settle, {} to empty",
            (*ended_at - began_at).num_seconds(),
            (held - ended_at).num_seconds(),
            (emptied - held).num_seconds()
        )?;
        for violation in self.violations.iter().take(VIOLATIONS_SHOWN) {
            writeln!(f, "  VIOLATION   {violation}")?;
        }
        if !self.made_progress() {
            writeln!(f, "  FAILED      the workload made no progress under faults")?;
        }
        writeln!(f, "  violations  {}", self.violations.len())
    }
}

fn counts(items: impl IntoIterator<Item = (impl Display, usize)>) -> String {
    let items: Vec<_> = items.into_iter().map(|(what, count)| format!("{count} {what}")).collect();
    items.join(", ")
}
