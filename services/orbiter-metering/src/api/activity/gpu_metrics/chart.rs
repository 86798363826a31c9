//! One lease's series, as they are put together from the queries' answers.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use domain::{NodeId, time::Time};
use proto::{metering::v1 as api, time::encode};

use crate::{
    drivers::prometheus::{Field, Gpu, GpuValues},
    model::{
        activity::{
            floor,
            holder::{Holder, Holders},
            steps::Steps,
        },
        window::Window,
    },
};

/// A step's samples may lie this far before it, so a lease's first step begins this much later.
const LEAD: TimeDelta = TimeDelta::milliseconds(2);
/// A GPU and its seven MIG instances. An exporter can make up any number.
const SERIES_PER_GPU: i64 = 8;

pub struct Chart<'a> {
    holders: &'a Holders,
    holder: &'a Holder,
    /// The part of the request's window in which the machine was held.
    span: Window,
    step: TimeDelta,
    /// By UUID and MIG instance.
    gpus: BTreeMap<(String, String), (Gpu, BTreeMap<Time, Point>)>,
}

#[derive(Default)]
struct Point {
    utilization: Option<f64>,
    memory_used: Option<f64>,
    memory_free: Option<f64>,
    temperature: Option<f64>,
    power: Option<f64>,
}

impl<'a> Chart<'a> {
    pub fn new(
        holders: &'a Holders,
        node_id: &NodeId,
        window: Window,
        step: TimeDelta,
    ) -> Option<Self> {
        let holder = holders.0.iter().find(|holder| holder.lease.node_id == *node_id)?;
        Some(Self { holders, holder, span: holder.within(window)?, step, gpus: BTreeMap::new() })
    }

    /// What is to be read.
    pub fn steps(&self) -> Vec<Steps> {
        let span = self.span.clip(self.holder.lease.active_at + LEAD, self.span.to);
        span.map(|span| Steps::covering(span, self.step)).unwrap_or_default()
    }

    pub fn add(&mut self, values: GpuValues) {
        let GpuValues { scraped_as, gpu, field, mut means, .. } = values;
        means.retain(|&(step, _)| self.holders.admits(self.holder, step, scraped_as.as_ref()));
        let key = (gpu.uuid.clone(), gpu.mig_instance.clone());
        let is_full = self.gpus.len() as i64 >= self.holder.lease.gpus * SERIES_PER_GPU;
        if means.is_empty() || (is_full && !self.gpus.contains_key(&key)) {
            return;
        }
        let (_, points) = self.gpus.entry(key).or_insert_with(|| (gpu, BTreeMap::new()));
        for (step, mean) in means {
            let point = points.entry(floor(step.from, self.step).max(self.span.from)).or_default();
            let value = match field {
                Field::Utilization => &mut point.utilization,
                Field::MemoryUsed => &mut point.memory_used,
                Field::MemoryFree => &mut point.memory_free,
                Field::Temperature => &mut point.temperature,
                Field::Power => &mut point.power,
            };
            *value = Some(mean);
        }
    }

    pub fn series(self) -> Vec<api::GpuSeries> {
        let lease = &self.holder.lease;
        let mut gpus: Vec<_> = self.gpus.into_values().collect();
        gpus.sort_by_key(|(gpu, _)| {
            (gpu.index.parse::<u32>().ok(), gpu.mig_instance.parse::<u32>().ok())
        });
        let series = |(gpu, points): (Gpu, BTreeMap<_, _>)| api::GpuSeries {
            node_id: lease.node_id.to_string(),
            project_id: lease.project_id.to_string(),
            machine_id: lease.machine_id.to_string(),
            gpu: gpu.index,
            uuid: gpu.uuid,
            mig_instance: gpu.mig_instance,
            model: gpu.model,
            points: points.into_iter().map(point).collect(),
        };
        gpus.into_iter().map(series).collect()
    }
}

fn point((time, point): (Time, Point)) -> api::GpuPoint {
    let rounded = |value: Option<f64>| value.map(|value| (value * 100.0).round() / 100.0);
    let memory = point.memory_used.zip(point.memory_free).filter(|(used, free)| used + free > 0.0);
    api::GpuPoint {
        time: Some(encode(time)),
        utilization_percent: rounded(point.utilization),
        memory_used_mib: rounded(point.memory_used),
        memory_percent: rounded(memory.map(|(used, free)| 100.0 * used / (used + free))),
        temperature_celsius: rounded(point.temperature),
        power_watts: rounded(point.power),
    }
}
