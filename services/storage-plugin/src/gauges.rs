//! How full each directory and volume is, and how slow Lustre is, as series for the alert rules.

use std::sync::Arc;

use domain::{Result, Scope, time};
use mesh::Gauge;

use crate::Context;

const BYTES_PER_GB: f64 = (1u64 << 30) as f64;

pub async fn occupancy(context: Arc<Context>) -> Result<Vec<Gauge>> {
    let store = &context.store;
    let (directories, volumes) = tokio::try_join!(
        store.live_directories(&Scope::Platform),
        store.live_volumes(&Scope::Platform)
    )?;
    let quota = |gb: Option<u64>| {
        gb.map(|gb| Gauge::new("gpuaas_storage_quota_bytes", gb as f64 * BYTES_PER_GB))
    };
    let of_directories = directories.iter().filter_map(|record| {
        let gauge =
            quota(record.resource.allowance.gb)?.with("tenant_id", &record.resource.tenant_id);
        Some((record.id(), gauge.with("directory_id", record.id())))
    });
    let of_volumes =
        volumes.iter().filter(|record| record.resource.removal.is_none()).filter_map(|record| {
            let owner = &record.resource.owner;
            let gauge = quota(record.resource.allowance.gb)?.with("tenant_id", &owner.tenant_id);
            Some((
                record.id(),
                gauge.with("project_id", &owner.project_id).with("volume_id", record.id()),
            ))
        });
    let quotas: Vec<_> = of_directories.chain(of_volumes).collect();
    let readings = store.readings(&Vec::from_iter(quotas.iter().map(|&(id, _)| id))).await?;

    let mut gauges = Vec::new();
    for (id, quota) in quotas {
        if let Some(reading) = readings.get(id) {
            let age = (time::now() - reading.at).as_seconds_f64()
                / context.policy.measure_every.as_secs_f64();
            gauges.push(
                Gauge::new("gpuaas_storage_used_bytes", reading.kib as f64 * 1024.0).like(&quota),
            );
            gauges.push(
                Gauge::new("gpuaas_storage_reading_fresh", u8::from(age <= 3.0).into())
                    .like(&quota),
            );
        }
        gauges.push(quota);
    }
    Ok(gauges)
}

pub async fn latency(context: Arc<Context>) -> Result<Vec<Gauge>> {
    let Some(lustre) = &context.lustre else { return Ok(Vec::new()) };
    let mut gauges = Vec::new();
    for (target, work) in lustre.metadata_work().await? {
        let count = Gauge::new("gpuaas_storage_operations_total", work.operations as f64)
            .with("target", target);
        gauges.push(
            Gauge::new("gpuaas_storage_operation_microseconds_total", work.microseconds as f64)
                .like(&count),
        );
        gauges.push(count);
    }
    Ok(gauges)
}
