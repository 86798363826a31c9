//! How many GPUs and CPUs gave readings in each slot, and how busy they were.

use std::collections::BTreeMap;

use domain::{Code, MachineId, Result};

use super::{Prometheus, batches, matchers};
use crate::model::{
    activity::{
        Device, HOUR, SLOT, floor,
        steps::Steps,
        track::{MachineHour, Reading, Track, TrackKey},
    },
    window::Window,
};

/// Each device adds this to its utilisation, so that one sum holds their number too. Counting them
/// in a second query would double the server's work.
const PER_DEVICE: f64 = 10_000.0;

/// A hundred of MAAS's ids to a batch.
pub fn activity_batches(machines: &[MachineId]) -> impl Iterator<Item = &[MachineId]> {
    batches(machines, 700)
}

impl Prometheus {
    /// Reads one of [`activity_batches`]. `window` is whole slots within one hour.
    pub async fn activity(
        &self,
        machines: &[MachineId],
        window: Window,
    ) -> Result<BTreeMap<TrackKey, Track>> {
        match self.tracks(machines, window).await {
            Err(error) if error.code == Code::Conflict => self.one_by_one(machines, window).await,
            read => read,
        }
    }

    /// A node that floods the server with series gets its batch's query refused. That must cost
    /// only its own readings, and must not stop the rollup.
    async fn one_by_one(
        &self,
        machines: &[MachineId],
        window: Window,
    ) -> Result<BTreeMap<TrackKey, Track>> {
        let mut tracks = BTreeMap::new();
        for machine_id in machines {
            match self.tracks(std::slice::from_ref(machine_id), window).await {
                Ok(read) => tracks.extend(read),
                Err(error) if error.code == Code::Conflict => {
                    // A server that also refuses to read no machine is itself at fault.
                    self.tracks(&[], window).await?;
                    let error = domain::chain(&error);
                    tracing::warn!(%machine_id, error, "left a gap in a machine's measured use");
                    metrics::counter!("gpuaas_rollup_refused_total").increment(1);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(tracks)
    }

    async fn tracks(
        &self,
        machines: &[MachineId],
        window: Window,
    ) -> Result<BTreeMap<TrackKey, Track>> {
        let hour = floor(window.from, HOUR);
        let mut tracks = BTreeMap::<_, Track>::new();
        for device in Device::ALL {
            let query = match device {
                Device::Gpu => gpu_query(machines),
                Device::Cpu => cpu_query(machines),
            };
            for series in self.evaluate(&query, Steps::filling(window, SLOT)).await? {
                let of = MachineHour { machine_id: series.machine_id, hour };
                let key = TrackKey { of, device, scraped_as: series.scraped_as };
                let track = tracks.entry(key).or_default();
                for (slot, sum) in series.values {
                    let devices = (sum / PER_DEVICE).floor();
                    track.note(hour, slot.from, Reading::new(devices, sum - devices * PER_DEVICE));
                }
            }
        }
        Ok(tracks)
    }
}

/// A GPU is known by its UUID alone, since its other labels come and go. One that is cut into MIG
/// instances has no utilisation of its own, and gets the mean of theirs. The bounds drop blanks.
fn gpu_query(machines: &[MachineId]) -> String {
    let (dcgm, reach) = (matchers("dcgm", machines), Device::Gpu.reach().num_seconds());
    let last = |metric| format!("last_over_time({metric}{{{dcgm}}}[{reach}s])");
    let (whole, part) = (last("DCGM_FI_DEV_GPU_UTIL"), last("DCGM_FI_PROF_GR_ENGINE_ACTIVE"));
    let gpu = "machine_id, node_id, UUID";
    format!(
        "sum by (machine_id, node_id) ({PER_DEVICE} + (
           max by ({gpu}) (({whole} >= 0) <= 100) / 100
           or avg by ({gpu}) (max by ({gpu}, GPU_I_ID) (({part} >= 0) <= 1))))"
    )
}

/// VictoriaMetrics gives a rate for a while after the last sample, hence the second condition.
fn cpu_query(machines: &[MachineId]) -> String {
    let idle = format!(r#"{},mode="idle""#, matchers("node", machines));
    let (reach, fresh) = (Device::Cpu.reach(), Device::Cpu.reach() - SLOT);
    let (reach, fresh) = (reach.num_seconds(), fresh.num_seconds());
    format!(
        r#"sum by (machine_id, node_id) ({PER_DEVICE} + (1 - clamp_max(
             max by (machine_id, node_id, cpu) (irate(node_cpu_seconds_total{{{idle}}}[{reach}s]) >= 0), 1)))
           and on (machine_id, node_id) last_over_time(node_cpu_seconds_total{{{idle},cpu="0"}}[{fresh}s])"#
    )
}
