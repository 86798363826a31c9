//! The BMC of a DGX H100. Its GPU baseboard has a system and a manager of its own, listed first.

use serde_json::{Value, json};

use super::{MISSING, Refusal, Resource, SESSIONS, collection, link, power_state, sessions};
use crate::host::{Machine, MachineFault};
use crate::inventory::MachineId;

const BASEBOARD: &str = "HGX_Baseboard_0";
const BIOS: &str = "1.1.3";
const BMC: &str = "24.01.05";
const HGX_BMC: &str = "HGX-22.10-1-rc57";
const GPU_FIRMWARE: &str = "96.00.89.00.01";
const FIRMWARE: [(&str, Option<&str>); 6] = [
    ("CPLDMB_0", Some("0.2.1.8")),
    ("HGX_FW_BMC_0", Some(HGX_BMC)),
    ("HGX_FW_NVSwitch_0", Some("96.10.4A.00.01")),
    ("HostBIOS_0", Some(BIOS)),
    ("PSU_0", None),
    ("HostBMC_0", Some(BMC)),
];

pub(super) fn resource(
    machine: &Machine,
    id: MachineId,
    path: &[&str],
) -> Result<Resource, Refusal> {
    let gpus = || (1..=id.flavor().gpus).map(|slot| format!("GPU_SXM_{slot}"));
    Ok(Resource::One(match *path {
        [] => json!({
            "Id": "RootService",
            "Name": "Root Service",
            "RedfishVersion": "1.15.1",
            "Systems": link("/Systems"),
            "Managers": link("/Managers"),
            "SessionService": link("/SessionService"),
            "UpdateService": link("/UpdateService"),
            "Links": {"Sessions": link(SESSIONS)},
        }),
        ["SessionService"] => json!({
            "Id": "SessionService",
            "SessionTimeout": sessions::TIMEOUT.as_secs(),
            "Sessions": link(SESSIONS),
        }),
        ["Systems"] => return Ok(collection([BASEBOARD, "DGX"])),
        ["Systems", "DGX"] => host(machine, id),
        ["Systems", "DGX", "Processors"] => return Ok(collection(["CPU0", "CPU1"])),
        ["Systems", "DGX", "Processors", cpu @ ("CPU0" | "CPU1")] => json!({
            "Id": cpu,
            "ProcessorType": "CPU",
            "Model": "Intel(R) Xeon(R) Platinum 8480CL",
            "SerialNumber": null,
        }),
        ["Systems", BASEBOARD] => json!({
            "Id": BASEBOARD,
            "Manufacturer": "NVIDIA",
            "Model": "NA",
            "SerialNumber": format!("1654{:09}", id.index()),
            "Processors": link(&format!("/Systems/{BASEBOARD}/Processors")),
            "Links": {"ManagedBy": [link("/Managers/HGX_BMC_0")]},
        }),
        ["Systems", BASEBOARD, "Processors"] => {
            return Ok(collection(["FPGA_0".to_owned()].into_iter().chain(gpus())));
        }
        ["Systems", BASEBOARD, "Processors", "FPGA_0"] => {
            json!({"Id": "FPGA_0", "ProcessorType": "FPGA", "FirmwareVersion": "2.2C"})
        }
        ["Systems", BASEBOARD, "Processors", name] => {
            gpu(machine, id, name, gpus().position(|gpu| gpu == name).ok_or(MISSING)?)
        }
        ["Managers"] => return Ok(collection(["HGX_BMC_0", "BMC"])),
        ["Managers", "BMC"] => json!({"Id": "BMC", "ManagerType": "BMC", "FirmwareVersion": BMC}),
        ["Managers", "HGX_BMC_0"] => {
            json!({"Id": "HGX_BMC_0", "ManagerType": "BMC", "FirmwareVersion": HGX_BMC})
        }
        ["UpdateService"] => json!({
            "Id": "UpdateService",
            "FirmwareInventory": link("/UpdateService/FirmwareInventory"),
        }),
        ["UpdateService", "FirmwareInventory"] => return Ok(collection(FIRMWARE.map(|it| it.0))),
        ["UpdateService", "FirmwareInventory", name] => {
            let (_, version) = FIRMWARE.into_iter().find(|it| it.0 == name).ok_or(MISSING)?;
            json!({"Id": name, "Name": "Software Inventory", "Version": version})
        }
        _ => return Err(MISSING),
    }))
}

fn host(machine: &Machine, id: MachineId) -> Value {
    json!({
        "Id": "DGX",
        "Name": "System",
        "Manufacturer": "NVIDIA",
        "Model": "DGXH100",
        "SubModel": null,
        "HostName": null,
        "PartNumber": " ",
        "SerialNumber": format!("1662{:09}", id.index()),
        "BiosVersion": BIOS,
        "PowerState": power_state(machine.powered),
        "MemorySummary": {"TotalSystemMemoryGiB": id.flavor().memory_mib / 1024},
        "Processors": link("/Systems/DGX/Processors"),
        "Links": {"ManagedBy": [link("/Managers/BMC")]},
        "Status": {"State": "Enabled", "Health": "OK", "HealthRollup": "OK"},
    })
}

fn gpu(machine: &Machine, id: MachineId, name: &str, slot: usize) -> Value {
    if slot == 0 && machine.fault == MachineFault::GpuMissing {
        return json!({"Id": name, "ProcessorType": "GPU", "Status": {"State": "Absent"}});
    }
    json!({
        "Id": name,
        "Name": "Processor",
        "ProcessorType": "GPU",
        "Manufacturer": "NVIDIA",
        "Model": "H100 80GB HBM3",
        "SerialNumber": format!("1652{:08}{slot}", id.index()),
        "FirmwareVersion": GPU_FIRMWARE,
        "Version": "A1",
        "Status": {"State": "Enabled", "Health": "OK", "HealthRollup": "OK"},
    })
}
