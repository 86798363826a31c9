//! From a BMC's resources to one machine's parts. Any field may be null, blank or missing.

use std::collections::BTreeMap;

use domain::{Error, Result};
use serde_json::Value;

use super::session::Session;
use crate::model::{GpuPart, Hardware};

const MAX_TEXT: usize = 128;

pub(super) async fn read(session: &mut Session<'_>, root: &Value) -> Result<Hardware> {
    let systems = session.members(&root["Systems"]).await?;
    let host = host(&systems).ok_or_else(|| Error::unavailable("the BMC shows no system"))?;

    let mut gpus = Vec::new();
    for system in &systems {
        gpus.extend(session.members(&system["Processors"]).await?.iter().filter_map(gpu));
    }

    let mut manager = session.follow(&host["Links"]["ManagedBy"][0]).await?;
    if manager.is_null() {
        let managers = session.members(&root["Managers"]).await?;
        manager = managers.into_iter().find(|it| !is_baseboard(it)).unwrap_or_default();
    }
    let updates = session.follow(&root["UpdateService"]).await?;
    let components = session.members(&updates["FirmwareInventory"]).await?;
    Ok(describe(host, &manager, gpus, &components))
}

pub fn describe(
    host: &Value,
    manager: &Value,
    mut gpus: Vec<GpuPart>,
    components: &[Value],
) -> Hardware {
    gpus.sort_by(|a, b| (a.slot.len(), &a.slot).cmp(&(b.slot.len(), &b.slot)));
    Hardware {
        manufacturer: text(&host["Manufacturer"]),
        model: text(&host["Model"]),
        serial_number: text(&host["SerialNumber"]),
        bios_version: text(&host["BiosVersion"]),
        bmc_version: text(&manager["FirmwareVersion"]),
        gpus,
        firmware: firmware(components),
    }
}

/// NVIDIA's GPU baseboard is a system too, and may come first. The host is the one with a BIOS.
fn host(systems: &[Value]) -> Option<&Value> {
    let lacks_bios = |it: &Value| it["Bios"].is_null() && text(&it["BiosVersion"]).is_empty();
    systems.iter().min_by_key(|system| (is_baseboard(system), lacks_bios(system)))
}

fn is_baseboard(resource: &Value) -> bool {
    text(&resource["Id"]).starts_with("HGX_")
}

fn is_present(resource: &Value) -> bool {
    resource["Status"]["State"] != "Absent"
}

pub fn gpu(processor: &Value) -> Option<GpuPart> {
    (processor["ProcessorType"] == "GPU" && is_present(processor)).then(|| GpuPart {
        slot: text(&processor["Id"]),
        model: text(&processor["Model"]),
        serial_number: text(&processor["SerialNumber"]),
        firmware_version: text(&processor["FirmwareVersion"]),
    })
}

/// Some vendors number their components, and others give them all one name. So each goes by its
/// name where that is its own, and otherwise by its id.
fn firmware(components: &[Value]) -> BTreeMap<String, String> {
    // Dell also lists the images that it could go back or forward to.
    let is_spare = |id: String| id.starts_with("Previous-") || id.starts_with("Available-");
    let installed = components.iter().filter(|it| is_present(it) && !is_spare(text(&it["Id"])));
    let names: Vec<_> = installed.clone().map(|it| text(&it["Name"])).collect();
    let entries = installed.zip(&names).map(|(component, name)| {
        let is_own = !name.is_empty() && names.iter().filter(|other| *other == name).count() == 1;
        let key = if is_own { name.clone() } else { text(&component["Id"]) };
        // MongoDB would take such a key for an operator.
        (key.trim_start_matches('$').to_owned(), text(&component["Version"]))
    });
    entries.filter(|(key, version)| !key.is_empty() && !version.is_empty()).collect()
}

fn text(value: &Value) -> String {
    let text = value.as_str().unwrap_or_default().trim_start();
    let printable: String = text.chars().filter(|it| !it.is_control()).take(MAX_TEXT).collect();
    printable.trim_end().to_owned()
}
