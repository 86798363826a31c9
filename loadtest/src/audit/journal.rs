//! What clients asked and were told, and what was seen along the way.

use std::collections::{BTreeMap, BTreeSet};

use rust_decimal::Decimal;
use serde::Deserialize;

use super::{
    apps::InstanceState,
    clusters::Wish,
    devices::Hardware,
    ids::{
        ClusterId, CorrelationId, EventId, InstanceId, IntentId, NodeId, OrderId, ProjectId,
        TenantId, Time, VolumeId,
    },
    ledger::Statement,
    records::{MachineRecord, Walls},
    views::Node,
};

/// An empty one is valid: the checks then compare only the site with itself.
#[derive(Clone, Default)]
pub struct Journal {
    /// Tenants whose onboarding was accepted.
    pub tenants: Vec<TenantId>,
    /// For each tenant, in the order in which they were sent.
    pub limits: Vec<Limit>,
    pub orders: Vec<Order>,
    pub releases: Vec<Release>,
    pub clusters: BTreeMap<ClusterId, Wish>,
    /// Where its client's last word should leave each.
    pub instances: BTreeMap<InstanceId, InstanceState>,
    /// Volumes that were accepted, of tenants that stay.
    pub volumes: BTreeSet<VolumeId>,
    /// Volumes whose deletion was asked for.
    pub doomed_volumes: BTreeSet<VolumeId>,
    /// Each tenant's isolation report on the healed site, unless that was INTACT.
    pub bad_reports: Vec<(TenantId, String)>,
    /// Tenants whose suspension was accepted, and not ended.
    pub suspended: BTreeSet<TenantId>,
    pub deletions: Vec<Deletion>,
    pub payments: Vec<Payment>,
    pub closings: Vec<Closing>,
    /// Tenants that subscribed to their nodes and alerts before they had any.
    pub subscribers: Vec<TenantId>,
    /// The name of each alert that was fired and resolved, and who held its machine.
    pub alerts: BTreeMap<String, TenantId>,
    /// The feed as one reader has followed it, cursor by cursor.
    pub feed: Vec<EventId>,
    /// Every request other than a read that succeeded.
    pub changes: Vec<Change>,
    /// Nodes as clients read them.
    pub readings: Vec<Reading>,
    pub probes: Vec<Probe>,
    pub comebacks: Vec<Comeback>,
    /// The body of each refusal.
    pub refusals: Vec<String>,
    /// What clients sent that must stay secret, each with a name.
    pub secrets: BTreeSet<(String, String)>,
    pub sightings: BTreeSet<Sighting>,
    /// As they were during the sightings. A deleted tenant's are no longer on record.
    pub walls: Walls,
    /// After the last fault, an operator restored every machine and replayed every dead letter.
    pub mended: bool,
}

/// A request took effect somewhere between its first attempt and its answer.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub sent_at: Time,
    pub answered_at: Time,
}

/// An accepted change of a tenant's limit on nodes.
#[derive(Clone, Debug)]
pub struct Limit {
    pub tenant_id: TenantId,
    pub nodes: usize,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Order {
    pub intent: IntentId,
    pub tenant_id: TenantId,
    pub project_id: ProjectId,
    pub count: usize,
    pub key: Key,
    pub sent_at: Time,
    /// One for each time that it was accepted.
    pub receipts: Vec<Receipt>,
    /// An attempt ended without a clear answer, and so may have taken effect.
    pub in_doubt: bool,
}

/// What marks an order's repeats as such.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// It is sent once.
    None,
    Idempotency,
    /// Counts only while one of the order's nodes lives.
    Correlation,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Receipt {
    pub order_id: OrderId,
    pub nodes: Vec<Node>,
}

/// An accepted release.
#[derive(Clone, Debug)]
pub struct Release {
    pub node_id: NodeId,
    pub drain: bool,
    pub span: Span,
}

/// An accepted top-up or correction.
#[derive(Clone, Debug)]
pub struct Payment {
    pub tenant_id: TenantId,
    pub reference: String,
    /// What it adds to the tenant's debt.
    pub amount: Decimal,
}

/// The answer to a request to close a month.
#[derive(Clone, Debug)]
pub struct Closing {
    pub statement: Statement,
    /// What the tenant's commitment costs in that month.
    pub committed: Decimal,
}

/// A request to delete a tenant or a project.
#[derive(Clone, Debug)]
pub struct Deletion {
    pub scope: Scope,
    pub cascade: bool,
    pub accepted: bool,
}

#[derive(Clone, Debug)]
pub struct Change {
    /// Its method and path.
    pub request: String,
    pub correlation_id: CorrelationId,
}

#[derive(Clone, Debug)]
pub struct Reading {
    pub reader: Scope,
    pub node: Node,
}

/// A tenant, or one of its projects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    pub tenant_id: TenantId,
    pub project_id: Option<ProjectId>,
}

/// One request by an outsider, aimed once at something real and once at something made up.
#[derive(Clone, Debug)]
pub struct Probe {
    pub request: String,
    pub real: Reply,
    pub decoy: Reply,
}

/// A request to one edge of a healed site, by someone who has lost the right to make it.
#[derive(Clone, Debug)]
pub struct Comeback {
    pub who: String,
    pub due: u16,
    pub status: u16,
}

/// An answer, without the ids that tell two requests apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

/// A machine's record and its hardware at one and the same moment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sighting {
    pub record: MachineRecord,
    pub hardware: Hardware,
}

impl Scope {
    pub fn covers(&self, node: &Node) -> bool {
        self.includes(&node.tenant_id, &node.project_id)
    }

    pub fn includes(&self, tenant: &TenantId, project: &ProjectId) -> bool {
        self.tenant_id == *tenant && self.project_id.as_ref().is_none_or(|own| own == project)
    }
}

impl Journal {
    /// Every view of a node that a client was given.
    pub fn told(&self) -> impl Iterator<Item = &Node> {
        let receipts = self.orders.iter().flat_map(|order| &order.receipts);
        receipts.flat_map(|it| &it.nodes).chain(self.readings.iter().map(|it| &it.node))
    }
}
