//! Who held a machine when.

use chrono::TimeDelta;
use domain::{MachineId, NodeId, ProjectId, time::Time};

use super::{Device, track::Reading};
use crate::model::window::Window;

/// How long before and after its lease a node may be busy with joining and leaving.
const MARGIN: TimeDelta = TimeDelta::minutes(5);

/// As much of a lease record as measuring needs.
#[derive(Clone, Debug)]
pub struct Lease {
    pub node_id: NodeId,
    pub project_id: ProjectId,
    pub machine_id: MachineId,
    pub flavor: String,
    pub gpus: i64,
    pub vcpus: i64,
    pub active_at: Time,
    pub billed_until: Option<Time>,
}

impl Lease {
    pub fn count(&self, device: Device) -> i64 {
        match device {
            Device::Gpu => self.gpus,
            Device::Cpu => self.vcpus,
        }
    }

    /// The part of `window` that is billed.
    pub fn within(&self, window: Window) -> Option<Window> {
        window.clip(self.active_at, self.billed_until.unwrap_or(Time::MAX_UTC))
    }
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub lease: Lease,
    /// When the machine's next lease began. This one was over by then, even if its end is yet to
    /// be reported.
    pub followed_at: Option<Time>,
}

impl Holder {
    pub fn within(&self, window: Window) -> Option<Window> {
        self.lease.within(window)?.clip(Time::MIN_UTC, self.followed_at.unwrap_or(Time::MAX_UTC))
    }
}

/// Whose a reading is.
pub enum Verdict<'a> {
    Holder(&'a Holder),
    /// It may mix two holders, or it shows a node on its way in or out.
    Nobody,
    /// No known lease accounts for it.
    Stray,
}

/// The leases of one machine.
#[derive(Debug, Default)]
pub struct Holders(pub Vec<Holder>);

impl Holders {
    /// Judges a reading made from samples that lie in `sampled`.
    pub fn judge(
        &self,
        sampled: Window,
        scraped_as: Option<&NodeId>,
        reading: Reading,
    ) -> Verdict<'_> {
        let mut touched = self.0.iter().filter(|holder| holder.within(sampled).is_some());
        match (touched.next(), touched.next()) {
            (Some(_), Some(_)) => Verdict::Nobody,
            (Some(one), None) if self.admits(one, sampled, scraped_as) => Verdict::Holder(one),
            _ if self.excuses(sampled, scraped_as, reading) => Verdict::Nobody,
            _ => Verdict::Stray,
        }
    }

    /// Time decides, since service discovery may still name the node before. But a lease that looks
    /// open may have ended, and then an unknown node is the machine's next holder.
    pub fn admits(&self, holder: &Holder, sampled: Window, scraped_as: Option<&NodeId>) -> bool {
        let Lease { active_at, billed_until, .. } = holder.lease;
        let surely_held = active_at <= sampled.from && billed_until >= Some(sampled.to);
        let is_this_or_earlier = |node_id: &NodeId| {
            self.0.iter().any(|it| it.lease.node_id == *node_id && it.lease.active_at <= active_at)
        };
        surely_held || scraped_as.is_none_or(is_this_or_earlier)
    }

    fn excuses(&self, sampled: Window, scraped_as: Option<&NodeId>, reading: Reading) -> bool {
        let around = Window { from: sampled.from - MARGIN, to: sampled.to + MARGIN };
        self.0.iter().any(|holder| {
            scraped_as.is_none_or(|node_id| *node_id == holder.lease.node_id)
                && (reading.is_idle() || holder.within(around).is_some())
        })
    }
}
