//! The stored records that the checks look into. All knowledge of the databases' layout is here.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    clusters,
    devices::{Access, Named, Segment},
    ids::{EventId, MachineId, NetworkId, NodeId, OrderId, ProjectId, TenantId, Time, VolumeId},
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
    pub volumes: Vec<Volume>,
    pub shares: Vec<Share>,
    pub cluster_shares: Vec<clusters::Share>,
    pub storage_orders: Vec<StorageOrder>,
    pub leases: Vec<Lease>,
    /// In the order of their positions.
    pub feed: Vec<FeedEvent>,
    pub alerts: Vec<StoredAlert>,
}

#[derive(Clone, Deserialize)]
pub struct FeedEvent {
    pub position: u64,
    pub event_id: EventId,
    pub r#type: String,
    pub tenant_id: Option<TenantId>,
    pub for_tenant: bool,
}

#[derive(Clone, Deserialize)]
pub struct StoredAlert {
    pub tenant_id: Option<TenantId>,
    pub firing: bool,
    pub alert: Named,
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
    pub is_default: bool,
    pub plan: Option<Plan>,
    pub link: Option<Link>,
}

#[derive(Clone, Deserialize)]
pub struct Link {
    pub vpc: Vpc,
}

#[derive(Clone, Deserialize)]
pub struct Vpc {
    pub id: String,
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
    pub allowance: Allowance,
    pub nfs: bool,
}

#[derive(Clone, Deserialize)]
pub struct Layout {
    pub plot: Plot,
    pub fileset: String,
    pub nodemap: String,
}

#[derive(Clone, Deserialize)]
pub struct Plot {
    pub path: String,
}

#[derive(Clone, Deserialize)]
pub struct Allowance {
    pub gb: Option<u64>,
    pub order: Option<OrderId>,
}

#[derive(Clone, Deserialize)]
pub struct Volume {
    pub volume_id: VolumeId,
    pub owner: Owner,
    pub name: String,
    pub phase: String,
    pub live: bool,
    pub allowance: Allowance,
    pub plot: Option<Plot>,
    pub grants: Vec<Grant>,
}

#[derive(Clone, Deserialize)]
pub struct Owner {
    pub tenant_id: TenantId,
    pub project_id: ProjectId,
}

#[derive(Clone, Deserialize)]
pub struct Grant {
    pub project_id: ProjectId,
    pub access: String,
}

/// What a directory or a volume takes of its tenant's quota. A returned one has no size.
#[derive(Clone, Deserialize)]
pub struct StorageOrder {
    pub tenant_id: TenantId,
    pub order_id: OrderId,
    pub gb: Option<u64>,
}

/// What one node takes of its tenant's quota.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Share {
    pub tenant_id: TenantId,
    pub node_id: NodeId,
}

/// A node's usage record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Lease {
    #[serde(rename = "record_id")]
    pub node_id: NodeId,
    pub tenant_id: TenantId,
    pub project_id: ProjectId,
    #[serde(rename = "starts_at")]
    pub active_at: Time,
    #[serde(rename = "ends_at")]
    pub billed_until: Option<Time>,
}

/// These come round by the clock, or never rest.
const RESTLESS: [&str; 7] = [
    "alert-relay.endpoints",
    "baremetal-manager.surveys",
    "compass-orchestrator.chores",
    "network-manager.writers",
    "network-manager.traffic",
    "storage-plugin.duties",
    "storage-plugin.usage",
];
const USAGE: &str = "orbiter-metering.usage_records";
const NETWORKS: &str = "network-manager.networks";
/// The exports that were asked for, and those that were written.
const GATEWAY: &str = "storage-plugin.gateway";
/// The writers move these, and a network's link. No loop runs for them.
const PLACEMENTS: &str = "network-manager.machines";
/// Changes that have begun, and are not yet in the audit log.
const PENDING_ENTRIES: &str = "orbiter-auth.audit_pending";

impl Records {
    pub(super) fn parse(dump: Dump) -> Result<Self> {
        let mut feed: Vec<FeedEvent> = table(&dump, "alert-relay.events")?;
        feed.sort_by_key(|event| event.position);
        Ok(Self {
            feed,
            alerts: table(&dump, "alert-relay.alerts")?,
            projects: table(&dump, "orbiter-auth.projects")?,
            machines: table(&dump, "baremetal-manager.machines")?,
            orders: table(&dump, "baremetal-manager.orders")?,
            networks: table(&dump, NETWORKS)?,
            holdings: table(&dump, "network-manager.holdings")?,
            directories: table(&dump, "storage-plugin.directories")?,
            volumes: table(&dump, "storage-plugin.volumes")?,
            shares: table(&dump, "orbiter-metering.shares")?,
            cluster_shares: table(&dump, "orbiter-metering.cluster_shares")?,
            storage_orders: table(&dump, "orbiter-metering.storage_orders")?,
            leases: table(&dump, USAGE)?,
            dump,
        })
    }

    /// Describes the work that is still under way.
    pub fn unsettled(&self) -> impl Iterator<Item = String> {
        let awaits = |record: &Value, devices: [&str; 2]| {
            !record.is_null() && devices.iter().any(|it| record[it]["state"] != "verified")
        };
        let is_busy = move |table: &str, row: &Value| match table {
            _ if RESTLESS.contains(&table) => false,
            "alert-relay.lanes" => row["dead"] == false,
            PENDING_ENTRIES => true,
            // One that runs is looked at for ever.
            "compass-orchestrator.instances" if row["resource"]["phase"] == "WATCHING" => {
                ["fault", "silent_since"].iter().any(|it| !row["resource"][it].is_null())
            }
            GATEWAY => row["drawn"] != row["served"]["ticket"],
            PLACEMENTS => awaits(&row["resource"], ["ndfc", "ufm"]),
            NETWORKS if awaits(&row["resource"]["link"], ["ndfc", "panos"]) => true,
            _ => table.ends_with(".outbox") || !row["due_at"].is_null(),
        };
        self.rows().filter(move |(table, row)| is_busy(table, row)).map(|(table, row)| {
            let (phase, reason) = (&row["resource"]["phase"], &row["progress"]["waiting_for"]);
            format!("{table} {} is in phase {phase}, waiting for {reason}", id(row))
        })
    }

    /// Differs after any change to any resource.
    pub(super) fn versions(&self) -> BTreeMap<(&str, String), u64> {
        let rows = self
            .rows()
            .filter(|&(table, row)| !RESTLESS.contains(&table) && !is_measurement(table, row));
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

    pub fn live_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.volumes.iter().filter(|volume| volume.live)
    }

    /// Of the directories and the volumes.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        let volumes = self.live_volumes().filter_map(|volume| volume.plot.as_ref());
        self.layouts().map(|(_, layout)| &layout.plot).chain(volumes).map(|plot| &plot.path)
    }

    /// All that a machine in one of `tenant`'s networks is joined to.
    pub fn access_of(&self, tenant: &TenantId, network: &NetworkId) -> BTreeSet<Access> {
        let networks = Vec::from_iter(self.networks.iter().filter(|it| it.id == *network).cloned());
        walls(&networks, &self.directories).remove(tenant).unwrap_or_default()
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
    ["_id", "entry_id", "record_id", "lane", "machine_id"]
        .iter()
        .find_map(|key| row.get(key))
        .unwrap_or(&row["id"])
        .to_string()
}

/// The resources of a table that the control loop works on, or else its rows.
fn table<T: DeserializeOwned>(dump: &Dump, name: &str) -> Result<Vec<T>> {
    let rows = dump.get(name).with_context(|| format!("there is no table {name}"))?;
    let parse = |row: &Value| {
        T::deserialize(row.get("resource").unwrap_or(row))
            .with_context(|| format!("cannot understand {row} in {name}"))
    };
    rows.iter().filter(|row| !is_measurement(name, row)).map(parse).collect()
}

/// These keep coming while all is at rest.
fn is_measurement(table: &str, row: &Value) -> bool {
    table == USAGE && row["kind"] != "NODE"
}
