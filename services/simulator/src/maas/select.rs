//! Chooses machines: the filters of a listing, and the constraints of an allocation.

use super::form::Form;
use super::invalid;
use super::region::Status;
use crate::http::Refusal;
use crate::inventory::{CPU_32, H100_8, Inventory, MachineId};
use crate::world::World;

pub const OWNER: &str = "gpuaas";
/// The name of the only zone, and of the only pool.
pub const DEFAULT: &str = "default";
pub const ARCHITECTURE: &str = "amd64/generic";
pub const NVIDIA: &str = "10de";
pub const MELLANOX: &str = "15b3";

const FILTERS: [&str; 9] =
    ["id", "hostname", "mac_address", "zone", "pool", "tags", "owner", "agent_name", "status"];
const CONSTRAINTS: [&str; 13] = [
    "system_id",
    "name",
    "tags",
    "not_tags",
    "zone",
    "pool",
    "arch",
    "cpu_count",
    "mem",
    "devices",
    "agent_name",
    "comment",
    "dry_run",
];

pub fn list(inventory: Inventory, world: &World, query: &Form) -> Result<Vec<MachineId>, Refusal> {
    refuse_unknown(query, &FILTERS)?;
    let given = |name| query.all(name).next().is_some();
    // Start from an index where there is one.
    let mut machines: Vec<MachineId> = if given("id") {
        query.all("id").filter_map(|id| inventory.machine(id)).collect()
    } else if given("hostname") {
        query.all("hostname").filter_map(|name| inventory.machine_named(name)).collect()
    } else if given("agent_name") {
        query.all("agent_name").flat_map(|name| world.maas.with_agent_name(name)).collect()
    } else {
        inventory.machines().collect()
    };

    let allows = |name, test: &dyn Fn(&str) -> bool| !given(name) || query.all(name).any(test);
    machines.retain(|&id| {
        let record = world.maas.record(id);
        !record.removed
            && allows("hostname", &|name| name == id.hostname())
            && allows("agent_name", &|name| record.agent_name() == Some(name))
            && allows("owner", &|owner| record.is_owned() && owner == OWNER)
            && allows("zone", &|zone| zone == DEFAULT)
            && allows("pool", &|pool| pool == DEFAULT)
            && allows("status", &|status| {
                status == record.status().to_string().to_lowercase().replace(' ', "_")
            })
            && allows("mac_address", &|mac| {
                world.mac_addresses(id).iter().any(|own| own.eq_ignore_ascii_case(mac))
            })
            && tags(query, "tags").all(|tag| tag == id.flavor().name)
    });
    Ok(machines)
}

/// The smallest Ready machine that meets the constraints.
pub fn available(inventory: Inventory, world: &World, form: &Form) -> Result<MachineId, Refusal> {
    refuse_unknown(form, &CONSTRAINTS)?;
    for field in ["tags", "not_tags"] {
        if let Some(tag) = tags(form, field).find(|tag| ![H100_8.name, CPU_32.name].contains(tag)) {
            return Err(invalid(field, format!("No such tag(s): '{tag}'.")));
        }
    }
    for field in ["zone", "pool"] {
        if let Some(name) = form.get(field).filter(|name| *name != DEFAULT) {
            return Err(invalid(field, format!("No such {field}: '{name}'.")));
        }
    }
    let (cpus, memory) = (form.number("cpu_count")?, form.number("mem")?);
    let fits = |id: &MachineId| {
        let flavor = id.flavor();
        !world.maas.record(*id).removed
            && tags(form, "tags").all(|tag| tag == flavor.name)
            && tags(form, "not_tags").all(|tag| tag != flavor.name)
            && cpus.is_none_or(|cpus| f64::from(flavor.cpus) >= cpus)
            && memory.is_none_or(|memory| f64::from(flavor.memory_mib) >= memory)
            && form.get("name").is_none_or(|name| name == id.hostname())
            && form.get("arch").is_none_or(|arch| arch == "amd64" || arch == ARCHITECTURE)
            && form.all("devices").all(|device| match device.strip_prefix("vendor_id=") {
                Some(NVIDIA) => flavor.gpus > 0,
                vendor => vendor == Some(MELLANOX),
            })
    };

    let found = match form.get("system_id") {
        Some(system_id) => inventory
            .machine(system_id)
            .filter(|id| world.maas.record(*id).status() == Status::Ready)
            .filter(fits),
        None => world.maas.ready().find(fits),
    };
    found.ok_or_else(|| Refusal::conflict("No available machine matches constraints."))
}

fn tags<'a>(form: &'a Form, field: &'a str) -> impl Iterator<Item = &'a str> {
    form.all(field).flat_map(|tags| tags.split(',')).filter(|tag| !tag.is_empty())
}

fn refuse_unknown(form: &Form, known: &[&str]) -> Result<(), Refusal> {
    match form.iter().find(|(name, _)| !known.contains(name)) {
        Some((name, _)) => Err(invalid(name, "No such constraint.")),
        None => Ok(()),
    }
}
