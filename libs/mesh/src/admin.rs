//! The plain HTTP port for scrapers and probes.

use std::time::Duration;

use axum::{Router, routing::get};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;

use crate::gauges::{self, Collector};

const BUCKETS: &[f64] = &[0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];
const SIZES: &[f64] = &[128.0, 512.0, 2048.0, 8192.0, 65536.0, 1_048_576.0];

pub(crate) fn install_metrics() -> anyhow::Result<PrometheusHandle> {
    let builder = PrometheusBuilder::new().set_buckets(BUCKETS)?;
    Ok(builder
        .set_buckets_for_metric(Matcher::Suffix("_bytes".into()), SIZES)?
        .install_recorder()?)
}

pub(crate) async fn serve(
    listener: TcpListener,
    metrics: PrometheusHandle,
    collectors: Vec<Collector>,
) -> anyhow::Result<()> {
    let scraped = metrics.clone();
    let scrape = move || async move { gauges::render(&collectors).await + &scraped.render() };
    let router = Router::new()
        .route("/metrics", get(scrape))
        .route("/health", get(|| std::future::ready("ok\n")));
    // Without this, histograms grow for as long as nobody scrapes them.
    let upkeep = async {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            metrics.run_upkeep();
        }
    };
    tokio::select! {
        served = axum::serve(listener, router) => Ok(served?),
        never = upkeep => never,
    }
}
