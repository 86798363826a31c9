//! Each GPU's utilisation, memory, temperature and power.

use domain::{Code, Error, MachineId, NodeId, Result};
use strum::VariantArray;

use super::{Prometheus, Series, batches, matchers};
use crate::model::{activity::steps::Steps, window::Window};

/// Pod and driver labels come and go, and must not split a GPU's series.
const KEPT_LABELS: &str = "machine_id, node_id, UUID, GPU_I_ID, gpu, modelName";
const MAX_LABEL: usize = 128;

#[derive(Clone, Copy, Debug, strum::Display, strum::EnumString, VariantArray)]
pub enum Field {
    Utilization,
    MemoryUsed,
    MemoryFree,
    Temperature,
    Power,
}

/// A GPU or one of its MIG instances, in its exporter's words.
#[derive(Clone, Debug)]
pub struct Gpu {
    pub index: String,
    pub uuid: String,
    pub mig_instance: String,
    pub model: String,
}

/// One field of one GPU.
pub struct GpuValues {
    pub machine_id: MachineId,
    pub scraped_as: Option<NodeId>,
    pub gpu: Gpu,
    pub field: Field,
    /// The mean of each step that has readings.
    pub means: Vec<(Window, f64)>,
}

/// The query names its machines 18 times.
pub fn gpu_batches(machines: &[MachineId]) -> impl Iterator<Item = &[MachineId]> {
    batches(machines, 500)
}

impl Prometheus {
    /// Reads one of [`gpu_batches`]. A step's samples lie within it, or up to 2 ms before it.
    pub async fn gpus(&self, machines: &[MachineId], steps: Steps) -> Result<Vec<GpuValues>> {
        let series = self.evaluate(&query(machines, steps), steps).await.map_err(|error| {
            if error.code != Code::Conflict {
                return error;
            }
            Error::unavailable("Prometheus refused the query; a shorter window may pass")
                .caused_by(error)
        })?;
        Ok(series.into_iter().filter_map(gpu_values).collect())
    }
}

fn query(machines: &[MachineId], steps: Steps) -> String {
    let (dcgm, width) = (matchers("dcgm", machines), steps.width.num_milliseconds());
    // `limit` is above any real reading and below DCGM's blanks. A single blank would ruin a mean,
    // so a step that holds one gets its median.
    let mean = |metric, limit: u32| {
        let range = format!("DCGM_FI_{metric}{{{dcgm}}}[{width}ms]");
        format!(
            "avg by ({KEPT_LABELS}) ((avg_over_time({range}) >= 0 and max_over_time({range}) <= {limit}) \
             or (quantile_over_time(0.5, {range}) >= 0) <= {limit})"
        )
    };
    let labelled = |field: &Field| {
        let value = match field {
            // A MIG instance has only the second.
            Field::Utilization => {
                format!(
                    "{} or 100 * {}",
                    mean("DEV_GPU_UTIL", 100),
                    mean("PROF_GR_ENGINE_ACTIVE", 1)
                )
            }
            Field::MemoryUsed => mean("DEV_FB_USED", 100_000_000),
            Field::MemoryFree => mean("DEV_FB_FREE", 100_000_000),
            Field::Temperature => mean("DEV_GPU_TEMP", 1000),
            Field::Power => mean("DEV_POWER_USAGE", 100_000),
        };
        format!(r#"label_replace({value}, "field", "{field}", "field", ".*")"#)
    };
    Field::VARIANTS.iter().map(labelled).collect::<Vec<_>>().join(" or ")
}

pub fn gpu_values(series: Series) -> Option<GpuValues> {
    let Series { machine_id, scraped_as, labels, values } = series;
    let text = |name| {
        let text = labels.get(name).map_or("", String::as_str);
        text.chars().filter(|it| !it.is_control()).take(MAX_LABEL).collect()
    };
    let gpu = Gpu {
        index: text("gpu"),
        uuid: text("UUID"),
        mig_instance: text("GPU_I_ID"),
        model: text("modelName"),
    };
    let field = labels.get("field")?.parse().ok()?;
    Some(GpuValues { machine_id, scraped_as, gpu, field, means: values })
}
