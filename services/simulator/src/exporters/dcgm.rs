//! dcgm-exporter's series, as an H100 gives them.

use chrono::{DateTime, Utc};

use super::{Activity, family};
use crate::host::MachineFault;
use crate::inventory::{GPU_MODEL, MachineId};

/// DCGM's "not supported", for integer and floating-point fields.
const BLANK_INTEGER: u64 = 0x7fff_ffff_ffff_fff2;
const BLANK_FLOAT: u64 = 140_737_488_355_330;

const DRIVER_VERSION: &str = "580.65.06";
/// With the reserved part, the 81,559 MiB of an H100.
const USABLE_MIB: u64 = 81_000;
const RESERVED_MIB: u64 = 559;
const IDLE_WATTS: f64 = 70.;
const BUSY_EXTRA_WATTS: f64 = 630.;

const MEMORY_TEMP: &str = "DEV_MEMORY_TEMP";
const XID_ERRORS: &str = "DCGM_FI_DEV_XID_ERRORS";

#[derive(Clone, Copy)]
enum Reading {
    Integer(u64),
    Float(f64),
    Counter(u64),
}

pub fn render(
    id: MachineId,
    activity: &Activity,
    fault: MachineFault,
    now: DateTime<Utc>,
) -> String {
    let gpus: Vec<_> = (0..)
        .zip(id.gpu_uuids())
        .skip((fault == MachineFault::GpuMissing).into())
        .map(|(index, uuid)| (index, labels(id, index, &uuid)))
        .collect();
    let last = id.flavor().gpus - 1;

    let mut text = String::with_capacity(32 << 10);
    for (field, help, reading) in readings(activity, now) {
        let (kind, value, blank) = match reading {
            Reading::Integer(value) => ("gauge", value.to_string(), BLANK_INTEGER.to_string()),
            Reading::Float(value) => {
                ("gauge", format!("{value:.6}"), format!("{BLANK_FLOAT}.000000"))
            }
            Reading::Counter(value) => ("counter", value.to_string(), BLANK_INTEGER.to_string()),
        };
        let name = format!("DCGM_FI_{field}");
        family(&mut text, &name, kind, help);
        for (index, labels) in &gpus {
            // One blank always leaks, so that no reader can do without a filter.
            let is_blank =
                activity.load.blank_gpu == Some(*index) || (*index == last && field == MEMORY_TEMP);
            let value = if is_blank { &blank } else { &value };
            text.push_str(&format!("{name}{{{labels}}} {value}\n"));
        }
    }

    family(&mut text, XID_ERRORS, "gauge", "Value of the last XID error encountered.");
    for (index, labels) in &gpus {
        let code = activity.xid.filter(|_| *index == 0).unwrap_or(0);
        let error = format!("err_code=\"{code}\",err_msg=\"{}\"", xid_message(code));
        text.push_str(&format!("{XID_ERRORS}{{{labels},{error}}} {code}\n"));
    }
    text
}

fn labels(id: MachineId, index: u32, uuid: &str) -> String {
    format!(
        "gpu=\"{index}\",UUID=\"{uuid}\",pci_bus_id=\"00000000:{:02X}:00.0\",\
         device=\"nvidia{index}\",modelName=\"{GPU_MODEL}\",Hostname=\"{}\",\
         DCGM_FI_DRIVER_VERSION=\"{DRIVER_VERSION}\"",
        0x18 + index,
        id.hostname(),
    )
}

/// Each field's name after `DCGM_FI_`, its help and its value.
fn readings(
    activity: &Activity,
    now: DateTime<Utc>,
) -> [(&'static str, &'static str, Reading); 18] {
    use Reading::{Counter, Float, Integer};
    let (percent, totals) = (u64::from(activity.load.gpu), activity.totals(now));
    let busy = f64::from(activity.load.gpu) / 100.;
    let used = USABLE_MIB * u64::from(activity.load.gpu_memory) / 100;
    let watts = IDLE_WATTS + BUSY_EXTRA_WATTS * busy;
    let joules = IDLE_WATTS * totals.seconds() + BUSY_EXTRA_WATTS * totals.gpu_busy_seconds();
    let energy = Counter((joules * 1000.) as u64);
    let overheat = u64::from(activity.load.overheat);
    let clock = if percent == 0 { 345 } else { 1980 };
    [
        ("DEV_SM_CLOCK", "SM clock frequency (in MHz).", Integer(clock)),
        ("DEV_MEM_CLOCK", "Memory clock frequency (in MHz).", Integer(2619)),
        (MEMORY_TEMP, "Memory temperature (in C).", Integer(35 + percent / 2)),
        ("DEV_GPU_TEMP", "GPU temperature (in C).", Integer(30 + percent / 2 + overheat)),
        ("DEV_POWER_USAGE", "Power draw (in W).", Float(watts)),
        ("DEV_TOTAL_ENERGY_CONSUMPTION", "Total energy consumption since boot (in mJ).", energy),
        ("DEV_PCIE_REPLAY_COUNTER", "Total number of PCIe retries.", Counter(0)),
        ("DEV_GPU_UTIL", "GPU utilization (in %).", Integer(percent)),
        // It follows the work done, and says nothing of how full the memory is.
        ("DEV_MEM_COPY_UTIL", "Memory utilization (in %).", Integer(percent / 2)),
        ("DEV_FB_FREE", "Framebuffer memory free (in MiB).", Integer(USABLE_MIB - used)),
        ("DEV_FB_USED", "Framebuffer memory used (in MiB).", Integer(used)),
        ("DEV_FB_RESERVED", "Framebuffer memory reserved (in MiB).", Integer(RESERVED_MIB)),
        ("DEV_ECC_SBE_VOL_TOTAL", "Total number of single-bit volatile ECC errors.", Counter(0)),
        ("DEV_ECC_DBE_VOL_TOTAL", "Total number of double-bit volatile ECC errors.", Counter(0)),
        (
            "DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL",
            "Total number of NVLink flow-control CRC errors.",
            Counter(0),
        ),
        (
            "DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL",
            "Total number of NVLink recovery errors.",
            Counter(0),
        ),
        ("DEV_ROW_REMAP_FAILURE", "Whether remapping of rows has failed", Integer(0)),
        ("PROF_GR_ENGINE_ACTIVE", "Ratio of time the graphics engine is active.", Float(busy)),
    ]
}

fn xid_message(code: u32) -> &'static str {
    match code {
        0 => "No Error",
        13 => "Graphics Engine Exception",
        31 => "GPU memory page fault",
        48 => "Double Bit ECC Error",
        79 => "GPU has fallen off the bus",
        _ => "Unknown Error",
    }
}
