//! The stored records that the checks look into. All knowledge of the databases' layout is here.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    devices::{Access, Segment},
    ids::{MachineId, NetworkId, NodeId, OrderId, ProjectId, TenantId, Time},
    stores::Dump,
};

#[derive(Clone)]
pub struct Records {
    pub dump: Dump,
    pub projects: Vec<Project>,
    pub machines: Vec<MachineRecord>,
    pub orders: Vec<Order>,
    pub networks: Vec<Network>,
    pub holdings: Vec<Holding>,
    pub directories: Vec<Directory>,
    pub shares: Vec<Share>,
    pub leases: Vec<Lease>,
}

/// The API lists no deleted project.
#[derive(Clone, Deserialize)]
pub struct Project {
    pub tenant_id: TenantId,
    pub project_id: ProjectId,
    pub state: ProjectState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum ProjectState {
    Active,
    Deleting,
    Deleted,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct MachineRecord {
    pub id: MachineId,
    pub phase: String,
    /// The node that holds the machine, or that it is being cleaned of.
    pub lease: Option<NodeId>,
}

#[derive(Clone, Deserialize)]
pub struct Order {
    pub id: OrderId,
}

#[derive(Clone, Deserialize)]
pub struct Network {
    pub id: NetworkId,
    pub tenant_id: TenantId,
    pub plan: Option<Plan>,
}

#[derive(Clone, Deserialize)]
pub struct Plan {
    pub vrf: Segment,
    pub control_plane: Segment,
    pub gpu_worker: Segment,
    pub load_balancer: Segment,
    pub reserved: Segment,
    pub layout: Block,
    pub partition: Option<Partition>,
}

#[derive(Clone, Deserialize)]
pub struct Block {
    pub base: u32,
}

#[derive(Clone, Deserialize)]
pub struct Partition {
    pub pkey: u32,
}

/// A value that is taken out of a pool.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Holding {
    pub space: String,
    pub value: u32,
    pub holder: String,
}

#[derive(Clone, Deserialize)]
pub struct Directory {
    pub tenant_id: TenantId,
    pub live: bool,
    pub layout: Option<Layout>,
}

#[derive(Clone, Deserialize)]
pub struct Layout {
    pub path: String,
    pub fileset: String,
    pub nodemap: String,
}

/// What one node takes of its tenant's quota.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Share {
    pub tenant_id: TenantId,
    pub node_id: NodeId,
}

/// A usage record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Lease {
    pub node_id: NodeId,
    pub tenant_id: TenantId,
    pub project_id: ProjectId,
    pub active_at: Time,
    pub billed_until: Option<Time>,
}

/// The device writers never rest, and they move the placements, for which no loop runs.
const WRITERS: &str = "network-manager.writers";
const PLACEMENTS: &str = "network-manager.machines";
/// Changes that have begun, and are not yet in the audit log.
const PENDING_ENTRIES: &str = "orbiter-auth.audit_pending";

impl Records {
    pub(super) fn parse(dump: Dump) -> Result<Self> {
        Ok(Self {
            projects: table(&dump, "orbiter-auth.projects")?,
            machines: table(&dump, "baremetal-manager.machines")?,
            orders: table(&dump, "baremetal-manager.orders")?,
            networks: table(&dump, "network-manager.networks")?,
            holdings: table(&dump, "network-manager.holdings")?,
            directories: table(&dump, "storage-plugin.directories")?,
            shares: table(&dump, "orbiter-metering.shares")?,
            leases: table(&dump, "orbiter-metering.leases")?,
            dump,
        })
    }

    /// Describes the work that is still under way.
    pub fn unsettled(&self) -> impl Iterator<Item = String> {
        let is_busy = |table: &str, row: &Value| match table {
            WRITERS => false,
            PENDING_ENTRIES => true,
            PLACEMENTS => {
                ["ndfc", "ufm"].iter().any(|it| row["resource"][it]["state"] != "verified")
            }
            _ => table.ends_with(".outbox") || !row["due_at"].is_null(),
        };
        self.rows().filter(move |(table, row)| is_busy(table, row)).map(|(table, row)| {
            let (phase, reason) = (&row["resource"]["phase"], &row["progress"]["waiting_for"]);
            format!("{table} {} is in phase {phase}, waiting for {reason}", id(row))
        })
    }

    /// Differs after any change to any resource.
    pub(super) fn versions(&self) -> BTreeMap<(&str, String), u64> {
        let rows = self.rows().filter(|&(table, _)| table != WRITERS);
        let versions = rows.map(|(table, row)| Some(((table, id(row)), row["version"].as_u64()?)));
        versions.flatten().collect()
    }

    pub fn plans(&self) -> impl Iterator<Item = (&Network, &Plan)> {
        self.networks.iter().filter_map(|network| Some((network, network.plan.as_ref()?)))
    }

    pub fn layouts(&self) -> impl Iterator<Item = (&TenantId, &Layout)> {
        let live = self.directories.iter().filter(|directory| directory.live);
        live.filter_map(|directory| Some((&directory.tenant_id, directory.layout.as_ref()?)))
    }

    /// All that a machine of `tenant` may be joined to.
    pub fn access_of(&self, tenant: &TenantId) -> BTreeSet<Access> {
        walls(&self.networks, &self.directories).remove(tenant).unwrap_or_default()
    }

    fn rows(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.dump.iter().flat_map(|(table, rows)| rows.iter().map(|row| (table.as_str(), row)))
    }
}

impl MachineRecord {
    pub fn is_on_offer(&self) -> bool {
        self.phase == "AVAILABLE"
    }

    pub fn is_leased(&self) -> bool {
        self.phase == "LEASED"
    }
}

impl Plan {
    pub fn segments(&self) -> [&Segment; 5] {
        [&self.vrf, &self.control_plane, &self.gpu_worker, &self.load_balancer, &self.reserved]
    }

    /// As UFM writes it.
    pub fn pkey(&self) -> Option<String> {
        self.partition.as_ref().map(|partition| format!("{:#x}", partition.pkey))
    }
}

/// All that each tenant's machines may be joined to.
pub type Walls = BTreeMap<TenantId, BTreeSet<Access>>;

pub fn walls(networks: &[Network], directories: &[Directory]) -> Walls {
    let mut walls = Walls::new();
    for Network { tenant_id, plan, .. } in networks {
        let Some(plan) = plan else { continue };
        let joined = [&plan.control_plane, &plan.gpu_worker, &plan.load_balancer];
        let access = walls.entry(tenant_id.clone()).or_default();
        access.extend(joined.map(|segment| Access::Vlan(segment.vlan)));
        access.extend(plan.pkey().map(Access::PKey));
    }
    for Directory { tenant_id, layout, .. } in directories.iter().filter(|it| it.live) {
        let nodemap = layout.as_ref().map(|layout| Access::Nodemap(layout.nodemap.clone()));
        walls.entry(tenant_id.clone()).or_default().extend(nodemap);
    }
    walls
}

fn id(row: &Value) -> String {
    row.get("_id").or(row.get("entry_id")).unwrap_or(&row["id"]).to_string()
}

/// The resources of a table that the control loop works on, or else its rows.
fn table<T: DeserializeOwned>(dump: &Dump, name: &str) -> Result<Vec<T>> {
    let rows = dump.get(name).with_context(|| format!("there is no table {name}"))?;
    let parse = |row: &Value| {
        T::deserialize(row.get("resource").unwrap_or(row))
            .with_context(|| format!("cannot understand {row} in {name}"))
    };
    rows.iter().map(parse).collect()
}
