//! node-exporter's CPU, memory, boot time and InfiniBand series.

use chrono::{DateTime, Utc};

use super::{Activity, family};
use crate::inventory::MachineId;

/// The share of a busy CPU's time that the kernel takes.
const SYSTEM_SHARE: f64 = 0.125;
/// What an idle system takes of the memory.
const RESIDENT_BYTES: u64 = 4 << 30;

pub fn render(id: MachineId, activity: &Activity, now: DateTime<Utc>) -> String {
    let (flavor, totals) = (id.flavor(), activity.totals(now));
    let mut text = String::with_capacity(flavor.cpus as usize * 512);

    let busy = totals.cpu_busy_seconds();
    // A GPU machine has 1,792 of these lines, so each is put together from two ready halves.
    let ends = [
        ("idle", totals.cpu_idle_seconds()),
        ("iowait", 0.),
        ("irq", 0.),
        ("nice", 0.),
        ("softirq", 0.),
        ("steal", 0.),
        ("system", busy * SYSTEM_SHARE),
        ("user", busy * (1. - SYSTEM_SHARE)),
    ]
    .map(|(mode, seconds)| format!("mode=\"{mode}\"}} {seconds:.2}\n"));
    let help = "Seconds the CPUs spent in each mode.";
    family(&mut text, "node_cpu_seconds_total", "counter", help);
    for cpu in 0..flavor.cpus {
        let start = format!("node_cpu_seconds_total{{cpu=\"{cpu}\",");
        for end in &ends {
            text.push_str(&start);
            text.push_str(end);
        }
    }

    let total = u64::from(flavor.memory_mib) << 20;
    let available = (total - RESIDENT_BYTES) * u64::from(100 - activity.load.memory) / 100;
    let cpus_busy = f64::from(flavor.cpus * u32::from(activity.load.cpu)) / 100.;
    let booted_at = activity.booted_at.timestamp() as f64;
    for (name, help, value) in [
        ("node_boot_time_seconds", "Node boot time, in unixtime.", booted_at),
        ("node_load1", "1m load average.", cpus_busy),
        (
            "node_memory_MemAvailable_bytes",
            "Memory information field MemAvailable_bytes.",
            available as f64,
        ),
        ("node_memory_MemTotal_bytes", "Memory information field MemTotal_bytes.", total as f64),
    ] {
        family(&mut text, name, "gauge", help);
        text.push_str(&format!("{name} {value}\n"));
    }
    for counter in ["link_downed", "symbol_error", "port_errors_received"] {
        let name = format!("node_infiniband_{counter}_total");
        family(&mut text, &name, "counter", "A counter of the InfiniBand port.");
        for (index, _) in id.guids().enumerate() {
            text.push_str(&format!("{name}{{device=\"mlx5_{index}\",port=\"1\"}} 0\n"));
        }
    }
    text
}
