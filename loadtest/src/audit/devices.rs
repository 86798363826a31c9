//! The simulated devices' own state, and the portal's inbox.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    apps::Container,
    clusters::Registration,
    ids::{EventId, MachineId, NodeId, TenantId},
    views::Node,
};
use crate::site::Sim;

#[derive(Clone)]
pub struct Devices {
    pub containers: BTreeMap<MachineId, Vec<Container>>,
    pub machines: BTreeMap<MachineId, Hardware>,
    pub deployments: Vec<Deployment>,
    pub maas: Vec<Host>,
    pub ndfc: Fabric,
    pub ufm: Vec<Partition>,
    pub panos: Firewall,
    pub lustre: Filesystem,
    pub realms: Vec<Realm>,
    /// In the order of arrival.
    pub inbox: Vec<Webhook>,
    /// Likewise, of those that were accepted.
    pub registrations: Vec<Registration>,
    /// The events that subscribers accepted, each with its subscriber's name.
    pub subscribed: Vec<(String, Envelope)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Hardware {
    pub machine_id: MachineId,
    pub flavor: String,
    pub powered: bool,
    pub disk_dirty: bool,
    pub vlans: Vec<u32>,
    pub pkeys: Vec<String>,
    pub nodemap: Option<String>,
}

/// A way into one tenant's things.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Vlan(u32),
    PKey(String),
    Nodemap(String),
}

impl Hardware {
    pub fn access(&self) -> BTreeSet<Access> {
        let vlans = self.vlans.iter().copied().map(Access::Vlan);
        let pkeys = self.pkeys.iter().cloned().map(Access::PKey);
        vlans.chain(pkeys).chain(self.nodemap.clone().map(Access::Nodemap)).collect()
    }

    pub fn is_clean(&self) -> bool {
        !self.disk_dirty && self.access().is_empty()
    }
}

/// A machine in the instant before MAAS began to install it.
#[derive(Clone, Debug, Deserialize)]
pub struct Deployment {
    #[serde(rename = "agent_name")]
    pub node_id: Option<NodeId>,
    #[serde(flatten)]
    pub found: Hardware,
}

/// A machine as MAAS knows it.
#[derive(Clone, Debug, Deserialize)]
pub struct Host {
    pub system_id: MachineId,
    pub status_name: String,
    pub agent_name: Option<NodeId>,
}

#[derive(Clone, Deserialize)]
pub struct Fabric {
    pub vrfs: Vec<Segment>,
    pub networks: Vec<Segment>,
}

/// A VRF or a network.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Segment {
    pub name: String,
    pub vlan: u32,
    pub vni: u32,
}

#[derive(Clone, Deserialize)]
pub struct Partition {
    pub pkey: String,
}

#[derive(Clone, Deserialize)]
pub struct Filesystem {
    pub directories: Vec<Directory>,
    pub nodemaps: Vec<Nodemap>,
    pub exports: Vec<Export>,
}

#[derive(Clone, Deserialize)]
pub struct Export {
    pub path: String,
    pub clients: BTreeMap<String, ExportOptions>,
}

#[derive(Clone, Deserialize)]
pub struct ExportOptions {
    pub writable: bool,
}

#[derive(Clone, Deserialize)]
pub struct Firewall {
    /// Each kind of object in the running configuration.
    pub running: BTreeMap<String, Vec<Named>>,
    /// The administrators who have changes pending.
    pub uncommitted: Vec<String>,
}

#[derive(Clone, Deserialize)]
pub struct Named {
    pub name: String,
}

impl Firewall {
    /// The VNIs that our objects of each kind are named after.
    pub fn ours(&self) -> impl Iterator<Item = (&str, u32)> {
        let vni = |it: &Named| it.name.strip_prefix("gpuaas-")?.split('-').next()?.parse().ok();
        self.running
            .iter()
            .flat_map(move |(kind, all)| all.iter().filter_map(vni).map(move |vni| (&**kind, vni)))
    }
}

#[derive(Clone, Deserialize)]
pub struct Directory {
    pub path: String,
}

#[derive(Clone, Deserialize)]
pub struct Nodemap {
    pub name: String,
    pub fileset: Option<String>,
}

/// In our own Keycloak.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Realm {
    #[serde(rename = "realm")]
    pub name: String,
    pub tenant_id: Option<TenantId>,
}

#[derive(Clone)]
pub struct Webhook {
    pub accepted: bool,
    pub body: String,
    pub event: Event,
}

#[derive(Clone, Deserialize)]
pub struct Event {
    pub id: EventId,
    pub tenantid: TenantId,
    pub data: Node,
}

#[derive(Clone, Deserialize)]
pub struct Envelope {
    pub id: EventId,
    pub tenantid: Option<TenantId>,
}

impl Fabric {
    /// All but the networks that the site came with.
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        let all = self.vrfs.iter().chain(&self.networks);
        all.filter(|it| !["management", "provisioning"].contains(&&*it.name))
    }
}

impl Devices {
    pub async fn read(sim: &Sim) -> Result<Self> {
        #[derive(Deserialize)]
        struct Maas {
            machines: Vec<Host>,
        }
        #[derive(Deserialize)]
        struct Ufm {
            partitions: Vec<Partition>,
        }
        let calls: Vec<Call> = sim.list("/inbox").await?;
        let to = |end| calls.iter().filter(move |call| call.path.ends_with(end));
        Ok(Self {
            containers: BTreeMap::new(),
            machines: hardware(sim).await?,
            deployments: sim.list("/deployments").await?,
            maas: sim.get::<Maas>("/devices/maas").await?.machines,
            ndfc: sim.get("/devices/ndfc").await?,
            ufm: sim.get::<Ufm>("/devices/ufm").await?.partitions,
            panos: sim.get("/devices/panos").await?,
            lustre: sim.get("/devices/lustre").await?,
            realms: sim.list("/keycloak/realms").await?,
            inbox: to("/state-change").map(Call::webhook).collect::<Result<_>>()?,
            subscribed: (calls.iter())
                .filter_map(|call| Some((call.path.strip_prefix("/subscribers/200/")?, call)))
                .map(|(name, call)| Ok((name.to_owned(), call.read()?)))
                .collect::<Result<_>>()?,
            registrations: to("/register")
                .filter(|call| call.is_accepted())
                .map(Call::read)
                .collect::<Result<_>>()?,
        })
    }
}

pub async fn hardware(sim: &Sim) -> Result<BTreeMap<MachineId, Hardware>> {
    let machines: Vec<Hardware> = sim.list("/machines").await?;
    Ok(machines.into_iter().map(|it| (it.machine_id.clone(), it)).collect())
}

/// To the portal.
#[derive(Deserialize)]
struct Call {
    path: String,
    body: String,
    status: u16,
}

impl Call {
    fn is_accepted(&self) -> bool {
        (200..300).contains(&self.status)
    }

    fn read<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.body)
            .with_context(|| format!("a call to {} is {}", self.path, self.body))
    }

    fn webhook(&self) -> Result<Webhook> {
        Ok(Webhook { accepted: self.is_accepted(), body: self.body.clone(), event: self.read()? })
    }
}
