//! What a machine could mount, judged by the devices' state alone.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::coreutils::resolve;
use super::filesystem::{MOUNT, NAME};
use super::nid::NETWORK;
use crate::host::CloudConfig;
use crate::inventory::{Guid, MachineId};
use crate::ndfc::{MANAGEMENT_VLAN, PROVISIONING_VLAN};
use crate::paths::Via;
use crate::ufm::Membership;
use crate::world::World;

/// The servers' InfiniBand ports.
const STORAGE_PORTS: [&str; 2] = ["0002c90300ff0001", "0002c90300ff0002"];
/// The address in the MGS's NID, and the gateway's VIP. Like all simulated ones, never dialled.
const MGS: &str = "10.251.255.1";
const VIP: &str = "10.127.0.10";

#[derive(Serialize)]
pub struct Root {
    pub path: String,
    pub access: Access,
    pub via: Via,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Ro,
    Rw,
}

impl Root {
    pub fn holds(&self, path: &str) -> bool {
        path.strip_prefix(&self.path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// The roots that the machine could mount.
pub fn roots(world: &World, id: MachineId) -> Vec<Root> {
    over_lustre(world, id).into_iter().chain(over_nfs(world, id)).collect()
}

/// Refuses a mount as the servers would.
pub fn admit_mount(world: &World, id: MachineId, source: &str) -> Result<(), &'static str> {
    let admitted = match source.rsplit_once(':') {
        Some((VIP, _)) if world.lustre.conditions.nfs_stopped => return Err("Connection refused"),
        Some((VIP, path)) => over_nfs(world, id).iter().any(|root| root.holds(path)),
        _ if source == format!("{MGS}@{NETWORK}:/{NAME}") => over_lustre(world, id).is_some(),
        _ => return Err("No route to host"),
    };
    admitted.then_some(()).ok_or("access denied by server")
}

fn over_lustre(world: &World, id: MachineId) -> Option<Root> {
    let root = |path, access| Some(Root { path, access, via: Via::Lustre });
    if !shares_a_pkey_with_storage(world, id) {
        return None;
    }
    // While nodemaps are inactive, filesets are ignored.
    let Some(nodemap) = world.lustre.nodemap_in_force(id) else {
        return root(MOUNT.to_owned(), Access::Rw);
    };
    let has = |property: &str| nodemap.properties.get(property).is_some_and(|value| value != "0");
    let path = resolve(&format!("{MOUNT}{}", nodemap.fileset.as_deref().unwrap_or_default()));
    let admits_nobody = has("deny_unknown") && !has("trusted") && !has("admin");
    if has("deny_mount")
        || !world.lustre.directories.contains_key(&path)
        || admits_nobody && world.lustre.below(&path).is_empty()
    {
        return None;
    }
    root(path, if has("readonly_mount") { Access::Ro } else { Access::Rw })
}

fn shares_a_pkey_with_storage(world: &World, id: MachineId) -> bool {
    let pkeys = world.ufm.pkeys(id);
    pkeys.iter().filter_map(|pkey| world.ufm.partitions().get(pkey)).any(|partition| {
        let is_full = |guid| Some(partition.members().get(&guid)?.membership == Membership::Full);
        let storage = STORAGE_PORTS.into_iter().filter_map(Guid::parse).filter_map(is_full).max();
        storage.is_some_and(|full| full || id.guids().filter_map(is_full).any(|full| full))
    })
}

/// On any gateway, since the VIP may move to it at any moment.
fn over_nfs(world: &World, id: MachineId) -> Vec<Root> {
    let gateways = || world.lustre.gateways.values().filter(|gateway| !gateway.table.is_empty());
    let is_shared = |vlan: &u16| [MANAGEMENT_VLAN, PROVISIONING_VLAN].contains(vlan);
    if gateways().next().is_none() || world.ndfc.vlans(id).iter().all(is_shared) {
        return Vec::new();
    }
    let Some(address) = worker_address(world, id) else { return Vec::new() };
    let mut exports: Vec<_> = (gateways().flat_map(|gateway| gateway.admitting(address)))
        .filter(|(path, _)| world.lustre.directories.contains_key(*path))
        .map(|(path, options)| (path, if options.writable { Access::Rw } else { Access::Ro }))
        .collect();
    exports.sort();
    exports.dedup();
    let root = |(path, access): (&str, _)| Root { path: path.to_owned(), access, via: Via::Nfs };
    exports.into_iter().map(root).collect()
}

fn worker_address(world: &World, id: MachineId) -> Option<Ipv4Addr> {
    let config = CloudConfig::parse(&world.machine(id).disk.as_ref()?.user_data);
    let files = config.files();
    let (_, netplan) = files.iter().rfind(|(path, _)| path.starts_with("/etc/netplan/"))?;
    let netplan: Value = netplan.parse().ok()?;
    let vlan = netplan["network"]["vlans"].as_object()?.values().next()?;
    vlan["addresses"][0].as_str()?.split('/').next()?.parse().ok()
}
