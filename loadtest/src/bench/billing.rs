//! Reads, exports and closes last month on a large site, while Prometheus scrapes a small one.

mod month;

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use self::month::Month;
use super::{
    cloud::{Cloud, PATIENCE, Tenant},
    fill::CLIENTS,
    latency::Latency,
    resources::peak_mib,
};
use crate::wait;

const SCRAPED: u32 = 64;
const QUERIES: usize = 100;
/// Those that an export passes through.
const EXPORTERS: [&str; 2] = ["orbiter-metering", "edge"];

#[derive(Serialize)]
pub struct Billing {
    pub records: u32,
    pub tenants: usize,
    /// A month by day, of one tenant after another.
    pub usage: Latency,
    /// The same, of the largest tenant alone.
    pub largest_usage: Latency,
    pub closing_seconds: f64,
    /// The most that one export of the largest tenant added.
    pub export_mib: f64,
}

pub async fn measure(gpuaas: &Path, nodes: u32) -> Result<Billing> {
    let settings = json!({"orbiter-metering": {"billing": {"close_automatically": false}}});
    let work = async |cloud: &mut Cloud| {
        let month = Month::last(nodes)?;
        let ids = month.tenants.iter().map(|(id, _)| cloud.onboard(id, SCRAPED));
        let tenants: Vec<_> = stream::iter(ids).buffered(CLIENTS).try_collect().await?;
        let largest = tenants.first().context("there is no tenant")?;
        start_scraping(cloud, largest).await?;
        month.store(&cloud.site).await?;

        // First, while no earlier work has left the processes memory to spare.
        let open_export = export(cloud, &month, largest, "csv").await?;
        let usage = query(&month, tenants.iter().cycle()).await?;
        let largest_usage = query(&month, [largest].into_iter().cycle()).await?;
        let closing_seconds = close(cloud, &month).await?;
        let mut export_mib = open_export;
        for format in ["csv", "json", "focus"] {
            export_mib = export_mib.max(export(cloud, &month, largest, format).await?);
        }
        let (records, tenants) = (month.records(), tenants.len());
        Ok(Billing { records, tenants, usage, largest_usage, closing_seconds, export_mib })
    };
    Cloud::with_settings(gpuaas, SCRAPED, settings, work).await
}

async fn start_scraping(cloud: &mut Cloud, tenant: &Tenant) -> Result<()> {
    let nodes = tenant.order(SCRAPED).await?;
    cloud.inbox.await_active(&nodes).await?;
    let path = format!("/api/metrics/gpu/{}", tenant.id);
    wait::until("every GPU to be scraped", PATIENCE, || async {
        Ok((tenant.api.list::<Value>(&path).await?.len() == 8 * nodes.len()).then_some(()))
    })
    .await
}

async fn query(month: &Month, tenants: impl Iterator<Item = &Tenant>) -> Result<Latency> {
    let mut times = Vec::new();
    for Tenant { id, api, .. } in tenants.take(QUERIES) {
        let Month { from, to, .. } = month;
        let path =
            format!("/api/metering/usage?tenant_id={id}&from={from}&to={to}&granularity=DAY");
        let started = Instant::now();
        let usage: Value = api.read(&path).await?;
        times.push(started.elapsed());
        let hours: Decimal = Deserialize::deserialize(&usage["totals"]["node_hours"])?;
        ensure!(hours == month.node_hours(id), "{id} is shown {hours} node-hours");
    }
    Latency::of(times)
}

async fn close(cloud: &Cloud, month: &Month) -> Result<f64> {
    #[derive(Deserialize)]
    struct Closed {
        items: Vec<Statement>,
        next_page_token: String,
    }
    #[derive(Deserialize)]
    struct Statement {
        tenant_id: String,
        total: Decimal,
    }
    let path = format!("/api/metering/months/{}/close", month.period());
    let (mut statements, mut token, started) = (Vec::new(), String::new(), Instant::now());
    loop {
        let closed: Closed =
            cloud.operator.post(&path, &json!({"page_token": token})).await?.json()?;
        statements.extend(closed.items);
        token = closed.next_page_token;
        if token.is_empty() {
            break;
        }
    }
    let seconds = started.elapsed().as_secs_f64();
    ensure!(statements.len() == month.tenants.len(), "only {} months closed", statements.len());
    for Statement { tenant_id, total } in statements {
        ensure!(total == month.cost(&tenant_id), "{tenant_id} is billed {total}");
    }
    eprintln!("  closed in {seconds:.1} s");
    Ok(seconds)
}

/// The MiB by which the peak resident memory of the [`EXPORTERS`] rose.
async fn export(cloud: &Cloud, month: &Month, tenant: &Tenant, format: &str) -> Result<f64> {
    let pids = cloud.site.pids()?;
    let pids = EXPORTERS.iter().filter_map(|&name| pids.get(name)).map(|pid| pid.cast_unsigned());
    let peak = || pids.clone().map(peak_mib).sum::<Result<f64>>();
    for pid in pids.clone() {
        // This sets the peak back to what is resident now.
        fs::write(format!("/proc/{pid}/clear_refs"), "5")?;
    }
    let (before, started) = (peak()?, Instant::now());
    let (id, period) = (&tenant.id, month.period());
    let file = tenant
        .api
        .get(&format!("/api/metering/export/{format}?tenant_id={id}&period={period}"))
        .await?;
    let added = peak()? - before;

    let rows = file.text.lines().filter(|row| row.contains("GPU_HOURS")).count();
    ensure!(rows == month.leases(id) as usize, "the {format} has {rows} rows: {:.200}", file.text);
    eprintln!(
        "  {format}: {} MiB in {:.1?}, adding {added:.1} MiB",
        file.text.len() >> 20,
        started.elapsed()
    );
    Ok(added)
}
