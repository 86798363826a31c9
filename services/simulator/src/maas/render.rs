//! MAAS's JSON.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::BASE;
use super::form::Form;
use super::region::Status;
use super::select::{ARCHITECTURE, DEFAULT, MELLANOX, NVIDIA, OWNER};
use crate::inventory::{Inventory, MachineId};
use crate::world::World;

pub fn power_state(world: &World, id: MachineId) -> &'static str {
    if world.machine(id).powered { "on" } else { "off" }
}

/// Like the real one, this leaves out `agent_name` and the InfiniBand ports.
pub fn machine(world: &World, id: MachineId) -> Value {
    let record = world.maas.record(id);
    let (system, series) = record.image.clone().unwrap_or_default();
    let addresses = Vec::from_iter(record.image.as_ref().map(|_| id.boot_address()));
    let [first_mac, second_mac] = world.mac_addresses(id);
    let interface = |number: usize, mac: String, addresses: &[_]| {
        let links = addresses.iter().map(|ip| json!({"mode": "auto", "ip_address": ip}));
        json!({
            "id": id.index() * 2 + number,
            "system_id": id.to_string(),
            "name": format!("eth{number}"),
            "type": "physical",
            "mac_address": mac,
            "vlan": {"id": 5001, "vid": 0, "name": "untagged", "fabric": "fabric-0"},
            "links": links.collect::<Value>(),
        })
    };
    let boot_interface = interface(0, first_mac, &addresses);
    json!({
        "system_id": id.to_string(),
        "hostname": id.hostname(),
        "fqdn": format!("{}.maas", id.hostname()),
        "status": record.status() as u8,
        "status_name": record.status().to_string(),
        "status_message": record.message.clone().unwrap_or_else(|| record.status().to_string()),
        "power_state": power_state(world, id),
        "owner": record.is_owned().then_some(OWNER),
        "tag_names": [id.flavor().name],
        "zone": {"id": 1, "name": DEFAULT, "description": ""},
        "pool": {"id": 0, "name": DEFAULT, "description": ""},
        "ip_addresses": addresses,
        "architecture": ARCHITECTURE,
        "cpu_count": id.flavor().cpus,
        "memory": id.flavor().memory_mib,
        "osystem": system,
        "distro_series": series,
        "locked": false,
        "workload_annotations": record.annotations,
        "owner_data": record.annotations,
        "interface_set": [boot_interface, interface(1, second_mac, &[])],
        "boot_interface": boot_interface,
        "resource_uri": format!("{BASE}machines/{id}/"),
    })
}

/// What the installer wrote, while MAAS keeps it.
pub fn installation_log(world: &World, id: MachineId) -> Option<String> {
    let record = world.maas.record(id);
    let end = match record.status() {
        Status::Deployed => "Installation finished.",
        Status::FailedDeployment => record.message.as_deref().unwrap_or_default(),
        _ => return None,
    };
    let ((system, series), host) = (record.image.as_ref()?, id.hostname());
    Some(format!(
        "curtin: Installation started.\nwriting {system}/{series} to {host}\ncurtin: {end}\n"
    ))
}

/// The PCI devices that commissioning found.
pub fn devices(id: MachineId, query: &Form) -> Value {
    let flavor = id.flavor();
    let kinds = [
        ("gpu", 5, NVIDIA, "2330", u64::from(flavor.gpus), 0x10),
        ("network", 4, MELLANOX, "1021", flavor.ib_ports, 0x40),
    ];
    let allows = |filter, own| query.get(filter).is_none_or(|wanted| wanted == own);
    kinds
        .into_iter()
        .filter(|(kind, _, vendor, product, ..)| {
            allows("hardware_type", *kind)
                && allows("vendor_id", vendor)
                && allows("product_id", product)
        })
        .flat_map(|(_, hardware_type, vendor, product, count, first_bus)| {
            (0..count).map(move |slot| {
                json!({
                    "system_id": id.to_string(),
                    "hardware_type": hardware_type,
                    "vendor_id": vendor,
                    "product_id": product,
                    "pci_address": format!("0000:{:02x}:00.0", first_bus + slot),
                    "numa_node": slot / 4,
                })
            })
        })
        .collect()
}

pub fn version() -> Value {
    json!({"version": "3.7.3", "subversion": "simulated", "capabilities": []})
}

/// The description from which python-libmaas builds its calls.
pub fn describe(address: SocketAddr) -> Value {
    let resource = |name: &str, path: &str, params: &[&str], ops: &[(&str, &str)]| {
        let action = |method: &str, name: &str, op: Option<&str>| json!({"name": name, "method": method, "op": op, "restful": op.is_none(), "doc": ""});
        let ops = ops.iter().map(|(method, op)| action(method, op, Some(op)));
        let handler = json!({
            "name": name,
            "doc": "",
            "params": params,
            "path": format!("{BASE}{path}"),
            "uri": format!("http://{address}{BASE}{path}"),
            "actions": ops.chain([action("GET", "read", None)]).collect::<Value>(),
        });
        json!({"name": name, "anon": null, "auth": handler})
    };
    let machine_ops = [
        ("POST", "deploy"),
        ("POST", "release"),
        ("POST", "abort"),
        ("POST", "mark_broken"),
        ("POST", "mark_fixed"),
        ("POST", "power_on"),
        ("POST", "power_off"),
        ("POST", "set_workload_annotations"),
        ("GET", "query_power_state"),
    ];
    json!({
        "doc": "MAAS API",
        "hash": "simulated",
        "resources": [
            resource("VersionHandler", "version/", &[], &[]),
            resource("MachinesHandler", "machines/", &[], &[("POST", "allocate")]),
            resource("MachineHandler", "machines/{system_id}/", &["system_id"], &machine_ops),
        ],
    })
}

/// MAAS's state, for tests.
pub fn dump(inventory: Inventory, world: &World) -> Value {
    let machines = inventory.machines().map(|id| {
        let record = world.maas.record(id);
        json!({
            "system_id": id.to_string(),
            "status": record.status() as u8,
            "status_name": record.status().to_string(),
            "agent_name": record.agent_name(),
            "removed": record.removed,
            "workload_annotations": record.annotations,
            "image": record.image.as_ref().map(|(system, series)| format!("{system}/{series}")),
        })
    });
    json!({"machines": machines.collect::<Value>()})
}
