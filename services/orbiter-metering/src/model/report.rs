//! Usage, added up by project, by time and by group.

use std::collections::BTreeMap;

use domain::ProjectId;

use super::{
    meter::{Count, Counts, Kind},
    record::Stretch,
    window::{Partition, Window},
};

/// Records that can be treated as one, because nothing that is asked tells them apart.
pub struct Sum {
    pub kind: Kind,
    pub project_id: Option<ProjectId>,
    /// `None` unless its group was asked for.
    pub group: Option<String>,
    pub stretch: Stretch,
}

/// Holdings that all begin in one part of a partition, and all end in one.
pub struct Cohort {
    /// From the first start to the last end.
    pub span: Window,
    pub records: Count,
    /// The sum of their starts, in Unix milliseconds.
    pub starts: Count,
    /// The sum of their lengths.
    pub millis: Count,
}

impl Cohort {
    /// The time held in the first part, in those between, and in the last. Between, all are held.
    pub fn pieces(&self, parts: &Partition) -> Vec<(Window, Count)> {
        let Window { from, to } = self.span;
        let crossed =
            || parts.bounds().iter().copied().filter(|bound| from < *bound && *bound < to);
        let Some((first, last)) = crossed().next().zip(crossed().next_back()) else {
            return vec![(self.span, self.millis)];
        };
        let between = Window { from: first, to: last };
        let head = self.records * Count::from(first.timestamp_millis()) - self.starts;
        let body = self.records * Count::from(between.millis());
        let tail = self.millis - head - body;
        vec![(Window { from, to: first }, head), (between, body), (Window { from: last, to }, tail)]
    }
}

/// The counts of each bucket.
#[derive(Clone)]
pub struct Series(pub Vec<Counts>);

impl Series {
    pub fn total(&self) -> Counts {
        let mut total = Counts::default();
        self.0.iter().for_each(|counts| total += *counts);
        total
    }
}

pub struct Report {
    pub buckets: Partition,
    pub whole: Series,
    pub projects: BTreeMap<ProjectId, Counts>,
    pub groups: BTreeMap<String, Series>,
}

impl Report {
    pub fn new(buckets: Partition, groups: &[String]) -> Self {
        let whole = Series(vec![Counts::default(); buckets.parts().len()]);
        let groups = groups.iter().map(|key| (key.clone(), whole.clone())).collect();
        Self { buckets, whole, projects: BTreeMap::new(), groups }
    }

    pub fn add(&mut self, Sum { project_id, group, stretch, .. }: Sum) {
        let mut project = project_id.map(|id| self.projects.entry(id).or_default());
        let mut group = group.and_then(|key| self.groups.get_mut(&key));
        for (bucket, span) in self.buckets.split(stretch.span) {
            let counts = stretch.within(span);
            let of_group = group.as_mut().and_then(|series| series.0.get_mut(bucket));
            for sum in [self.whole.0.get_mut(bucket), of_group, project.as_deref_mut()]
                .into_iter()
                .flatten()
            {
                *sum += counts;
            }
        }
    }
}
