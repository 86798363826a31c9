//! The simulated devices' own state, and the portal's inbox.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{
    ids::{EventId, MachineId, NodeId, TenantId},
    views::Node,
};
use crate::site::Sim;

#[derive(Clone)]
pub struct Devices {
    pub machines: BTreeMap<MachineId, Hardware>,
    pub deployments: Vec<Deployment>,
    pub maas: Vec<Host>,
    pub ndfc: Fabric,
    pub ufm: Vec<Partition>,
    pub lustre: Filesystem,
    pub realms: Vec<Realm>,
    /// In the order of arrival.
    pub inbox: Vec<Webhook>,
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
        Ok(Self {
            machines: hardware(sim).await?,
            deployments: sim.list("/deployments").await?,
            maas: sim.get::<Maas>("/devices/maas").await?.machines,
            ndfc: sim.get("/devices/ndfc").await?,
            ufm: sim.get::<Ufm>("/devices/ufm").await?.partitions,
            lustre: sim.get("/devices/lustre").await?,
            realms: sim.list("/keycloak/realms").await?,
            inbox: inbox(sim).await?,
        })
    }
}

pub async fn hardware(sim: &Sim) -> Result<BTreeMap<MachineId, Hardware>> {
    let machines: Vec<Hardware> = sim.list("/machines").await?;
    Ok(machines.into_iter().map(|it| (it.machine_id.clone(), it)).collect())
}

async fn inbox(sim: &Sim) -> Result<Vec<Webhook>> {
    #[derive(Deserialize)]
    struct Call {
        path: String,
        body: String,
        status: u16,
    }
    let read = |Call { body, status, .. }| {
        let event = serde_json::from_str(&body).with_context(|| format!("a webhook is {body}"))?;
        Ok(Webhook { accepted: (200..300).contains(&status), body, event })
    };
    let calls: Vec<Call> = sim.list("/inbox").await?;
    calls.into_iter().filter(|call| call.path.ends_with("/state-change")).map(read).collect()
}
