//! Usage records: who held or used what, and when.

use std::collections::BTreeMap;

use domain::{ProjectId, TenantId, time::Time};

use super::{
    meter::{Count, Counts, Kind, Meter},
    window::Window,
};

pub type Labels = BTreeMap<String, String>;

/// Names are plain text here: one that no rate card could price must still reach the bill.
#[derive(Clone, Debug)]
pub struct Resource {
    pub kind: Kind,
    pub id: String,
    /// `None` for what belongs to the tenant as a whole.
    pub project_id: Option<ProjectId>,
    /// A node's flavor, or a cluster's kind.
    pub flavor: String,
    pub labels: Labels,
    pub gpus: i64,
    pub vcpus: i64,
}

impl Resource {
    pub fn new(kind: Kind, id: String, project_id: Option<ProjectId>) -> Self {
        Self {
            kind,
            id,
            project_id,
            flavor: String::new(),
            labels: Labels::new(),
            gpus: 0,
            vcpus: 0,
        }
    }

    /// A node that has no id yet.
    pub fn unordered_node(flavor: &str, gpus: u32, vcpus: u32) -> Self {
        let (flavor, gpus, vcpus) = (flavor.into(), gpus.into(), vcpus.into());
        Self { flavor, gpus, vcpus, ..Self::new(Kind::Node, String::new(), None) }
    }

    /// A node with GPUs is never sold by its CPUs, so that no CPU rate can undercut its price.
    pub fn is_sold_by(&self, meter: Meter) -> bool {
        match meter {
            Meter::CpuHours if self.gpus > 0 => false,
            _ => meter.kind() == self.kind && self.units(meter) > 0,
        }
    }

    /// How many hours of `meter` it runs up in an hour of being held.
    pub fn units(&self, meter: Meter) -> i64 {
        match meter {
            Meter::GpuHours => self.gpus,
            Meter::CpuHours => self.vcpus,
            _ => 1,
        }
    }
}

#[derive(Debug)]
pub struct Record {
    pub id: String,
    /// A record gives way only to a higher one, so neither repeats nor their order matter.
    pub version: i64,
    pub tenant_id: TenantId,
    pub resource: Resource,
    /// Empty unless it is a lease.
    pub machine_id: String,
    pub from: Time,
    /// `None` while the resource is held.
    pub until: Option<Time>,
    /// What a job, storage or traffic came to. For what is held, the span says it.
    pub count: Count,
}

/// Counts that are spread evenly over a span.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub span: Window,
    pub counts: Counts,
}

impl Stretch {
    /// What falls into `part` of the span. Each end is rounded down as a running total, so
    /// adjacent parts add up to exactly the whole.
    pub fn within(&self, part: Window) -> Counts {
        if part == self.span {
            return self.counts;
        }
        let length = Count::from(self.span.millis().max(1));
        let [since, until] = [part.from, part.to]
            .map(|to| Count::from(Window { from: self.span.from, to }.millis()));
        self.counts.map(|count| {
            let by = |millis| count / length * millis + count % length * millis / length;
            by(until) - by(since)
        })
    }
}
