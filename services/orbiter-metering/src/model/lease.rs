//! Who held what, and for how long.

use chrono::SubsecRound;
use domain::{Error, NodeId, Owner, ProjectId, Result, money::Decimal, parse, time::Time};
use proto::{
    baremetal::v1::{Node, NodeState},
    events::v1::Event,
};
use rust_decimal::RoundingStrategy;

use super::{rates::Meter, window::Window};

const MILLIS_PER_HOUR: i64 = 3_600_000;
/// Enough to tell every millisecond apart.
const PLACES: u32 = 9;

/// The billed part of a node's life.
#[derive(Debug)]
pub struct Lease {
    pub node_id: NodeId,
    /// The node's version that this was read from.
    pub version: i64,
    pub owner: Owner,
    /// Plain text: a name that no rate card could price must still reach the bill.
    pub flavor: String,
    pub gpus: i64,
    pub vcpus: i64,
    pub active_at: Time,
    /// `None` while the node is held.
    pub billed_until: Option<Time>,
}

impl Lease {
    /// `None` for an event that is not about a node, or about one that never became ACTIVE.
    pub fn from_event(event: &Event) -> Result<Option<Self>> {
        if !event.r#type.starts_with("node.") {
            return Ok(None);
        }
        let node = event.data.as_ref().and_then(|data| data.to_msg::<Node>().ok());
        let node = node.ok_or_else(|| Error::invalid("data", "is not a node"))?;
        let Some(active_at) = instant("active_at", node.active_at)? else { return Ok(None) };

        // A node that is gone must stop costing, even if it does not say since when.
        let gone = matches!(node.state(), NodeState::Released | NodeState::Failed);
        let end = instant("billed_until", node.billed_until.or(event.time.filter(|_| gone)))?;
        Ok(Some(Self {
            node_id: parse("node_id", &node.node_id)?,
            version: i64::try_from(event.resource_version)
                .map_err(|_| Error::invalid("resource_version", "is out of range"))?,
            owner: Owner {
                tenant_id: parse("tenant_id", &node.tenant_id)?,
                project_id: parse("project_id", &node.project_id)?,
            },
            flavor: node.flavor.to_ascii_lowercase().replace('\0', ""),
            gpus: node.gpu_count.into(),
            vcpus: node.vcpus.into(),
            active_at,
            billed_until: end.map(|end| end.max(active_at)),
        }))
    }

    /// The part of `window` in which the node was held, if any.
    pub fn held_within(&self, window: Window, now: Time) -> Option<Window> {
        window.clip(self.active_at, self.billed_until.unwrap_or(now))
    }

    /// How much of `meter` the node runs up in `span`.
    pub fn quantity(&self, meter: Meter, span: Window) -> Decimal {
        let units = match meter {
            Meter::GpuHours => self.gpus,
            Meter::CpuHours => self.vcpus,
            Meter::NodeHours => 1,
        };
        // 32 bits of units times 49 of milliseconds fit a decimal's 96.
        hours(Decimal::from(units).saturating_mul(span.millis().into()))
    }
}

fn instant(field: &str, timestamp: Option<proto::time::Timestamp>) -> Result<Option<Time>> {
    let read = |timestamp| {
        let time = proto::time::decode(timestamp).filter(|time| time.timestamp() >= 0);
        let time = time.ok_or_else(|| Error::invalid(field, "is out of range"))?;
        Ok(time.trunc_subsecs(3))
    };
    timestamp.map(read).transpose()
}

/// Held time in whole milliseconds, so that adding it up loses nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Held {
    pub gpu_millis: Decimal,
    pub cpu_millis: Decimal,
    pub node_millis: Decimal,
}

/// What each project held, and all of them together.
#[derive(Debug, Default)]
pub struct Usage {
    pub total: Held,
    pub projects: Vec<(ProjectId, Held)>,
}

/// The only rounding that this service does: to nine places, with halves rounded up.
pub fn hours(millis: Decimal) -> Decimal {
    let exact = millis / Decimal::from(MILLIS_PER_HOUR);
    let mut hours = exact.round_dp_with_strategy(PLACES, RoundingStrategy::MidpointAwayFromZero);
    hours.rescale(PLACES);
    hours
}
