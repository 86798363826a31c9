//! How busy a machine is, and has been since it booted.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::inventory::Flavor;

/// Percentages, which hold for all of the machine's GPUs or CPUs alike.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Load {
    pub gpu: u8,
    pub gpu_memory: u8,
    pub cpu: u8,
    pub memory: u8,
    /// The index of a GPU whose readings are all DCGM's blank values.
    pub blank_gpu: Option<u32>,
    /// Degrees that the GPUs are hotter than their load makes them.
    #[serde(default)]
    pub overheat: u8,
}

impl Load {
    pub fn check(self, flavor: &Flavor) -> Result<(), String> {
        let Self { gpu, gpu_memory, cpu, memory, blank_gpu, .. } = self;
        let shares = [("gpu", gpu), ("gpu_memory", gpu_memory), ("cpu", cpu), ("memory", memory)];
        if let Some((name, _)) = shares.iter().find(|(_, percent)| *percent > 100) {
            return Err(format!("{name} must be from 0 to 100"));
        }
        match blank_gpu {
            Some(index) if index >= flavor.gpus => {
                Err(format!("blank_gpu: the machine has {} GPUs", flavor.gpus))
            }
            _ => Ok(()),
        }
    }
}

/// Counters are worked out when they are read, so a machine that nobody scrapes costs nothing.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Activity {
    pub(super) load: Load,
    pub(super) booted_at: DateTime<Utc>,
    /// The last XID. Only a boot clears it.
    pub(super) xid: Option<u32>,
    /// When the load last changed, and the totals until then.
    since: DateTime<Utc>,
    before: Totals,
}

/// Times since the boot, in hundredths of a millisecond: whole numbers, so that none ever falls.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(super) struct Totals {
    cpu_busy: u64,
    cpu_idle: u64,
    gpu_busy: u64,
}

impl Totals {
    /// Of each CPU.
    pub fn cpu_busy_seconds(self) -> f64 {
        seconds(self.cpu_busy)
    }

    pub fn cpu_idle_seconds(self) -> f64 {
        seconds(self.cpu_idle)
    }

    /// Of each GPU.
    pub fn gpu_busy_seconds(self) -> f64 {
        seconds(self.gpu_busy)
    }

    pub fn seconds(self) -> f64 {
        seconds(self.cpu_busy + self.cpu_idle)
    }
}

fn seconds(count: u64) -> f64 {
    count as f64 / 100_000.
}

impl Activity {
    /// That of an idle machine that has just booted.
    pub fn begin() -> Self {
        let now = Utc::now();
        Self { booted_at: now, since: now, ..Self::default() }
    }

    pub fn raise(&mut self, xid: u32) {
        self.xid = Some(xid);
    }

    pub(super) fn set_load(&mut self, load: Load, now: DateTime<Utc>) {
        (self.before, self.since, self.load) = (self.totals(now), now, load);
    }

    pub(super) fn totals(&self, now: DateTime<Utc>) -> Totals {
        let elapsed = u64::try_from((now - self.since).num_milliseconds()).unwrap_or(0);
        let share = |percent: u8| elapsed * u64::from(percent);
        Totals {
            cpu_busy: self.before.cpu_busy + share(self.load.cpu),
            cpu_idle: self.before.cpu_idle + share(100 - self.load.cpu),
            gpu_busy: self.before.gpu_busy + share(self.load.gpu),
        }
    }
}
