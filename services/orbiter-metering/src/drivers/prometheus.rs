//! The query API of Prometheus, which VictoriaMetrics serves too.
//!
//! Service discovery sets the labels `machine_id`, `node_id` and `exporter`. Every other label, and
//! every value, comes from a node on which a tenant has root.

mod activity;
mod config;
mod gpus;
mod relay;

use std::collections::HashMap;

use anyhow::ensure;
use chrono::{SecondsFormat, TimeDelta};
use domain::{Error, MachineId, NodeId, Result, time::Time};
use mesh::{outside::Http, retry::Policy};
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};

pub use self::{
    activity::activity_batches,
    config::{PrometheusConfig, Schedule},
    gpus::{Field, Gpu, GpuValues, gpu_batches, gpu_values},
};
use crate::model::{
    activity::{SLOT, steps::Steps},
    window::Window,
};

const MAX_REPLY: usize = 64 << 20;
const TICK: TimeDelta = TimeDelta::milliseconds(1);

pub struct Prometheus {
    http: Http,
    token: Option<SecretString>,
    delay: TimeDelta,
}

/// One series of a query's result.
pub struct Series {
    machine_id: MachineId,
    scraped_as: Option<NodeId>,
    labels: HashMap<String, String>,
    /// By step. Each is finite.
    pub values: Vec<(Window, f64)>,
}

#[derive(Deserialize)]
struct Envelope<T> {
    data: T,
    /// A VictoriaMetrics cluster that misses a node answers with what the others have.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

#[derive(Deserialize)]
pub struct Matrix {
    result: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    metric: HashMap<String, String>,
    values: Vec<(f64, String)>,
}

impl Prometheus {
    pub fn new(config: &PrometheusConfig) -> anyhow::Result<Self> {
        Self::under(Policy::METERING_EXPORT, config)
    }

    pub fn under(policy: Policy, config: &PrometheusConfig) -> anyhow::Result<Self> {
        let PrometheusConfig { url, token, ca_file, timeout, delay, .. } = config;
        let is_plain = |token: &SecretString| {
            let token = token.expose_secret();
            !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic())
        };
        ensure!(
            token.as_ref().is_none_or(is_plain),
            "bad setting `prometheus.token`: expected printable ASCII without spaces"
        );
        let http = Http::new("Prometheus", url, ca_file.as_deref(), *timeout, policy)?;
        Ok(Self {
            http: http.reading_at_most(MAX_REPLY),
            token: token.clone(),
            delay: config::span("delay", *delay)?,
        })
    }

    /// Up to when the server's answers can be believed.
    pub fn settled(&self, now: Time) -> Time {
        now - self.delay
    }

    /// Every machine with samples in `window`, and perhaps more.
    pub async fn machines(&self, window: Window) -> Result<Vec<MachineId>> {
        let request = self.http.request(Method::GET, "/api/v1/label/machine_id/values");
        let span = [("start", instant(window.from - SLOT)), ("end", instant(window.to))];
        let names: Option<Vec<String>> =
            self.ask(request.query(&span), "list the machines").await?;
        Ok(names.into_iter().flatten().filter_map(|name| name.parse().ok()).collect())
    }

    /// Evaluates `query` at the last millisecond of each step. It must name its ranges: a bare
    /// selector would look back five minutes.
    async fn evaluate(&self, query: &str, steps: Steps) -> Result<Vec<Series>> {
        let (first, apart) = grid(steps);
        let form = [
            ("query", query.to_owned()),
            ("start", instant(first)),
            // VictoriaMetrics may read a time as a millisecond less, and then drop the last step.
            ("end", instant(steps.step(steps.count - 1).to + TICK)),
            ("step", apart.as_seconds_f64().to_string()),
            // Keeps VictoriaMetrics from moving the steps onto its own grid.
            ("nocache", "1".to_owned()),
        ];
        let request = self.http.request(Method::POST, "/api/v1/query_range").form(&form);
        Ok(self.ask::<Matrix>(request, "run a query").await?.series(steps))
    }

    async fn send(&self, mut request: RequestBuilder) -> Result<mesh::outside::Reply> {
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.expose_secret());
        }
        self.http.send(request).await
    }

    async fn ask<T: DeserializeOwned>(&self, request: RequestBuilder, action: &str) -> Result<T> {
        let answer: Envelope<T> = self.send(request).await?.accepted(action)?.json()?;
        if answer.is_partial {
            return Err(Error::unavailable("Prometheus could read only part of its data"));
        }
        Ok(answer.data)
    }
}

impl Matrix {
    pub fn series(self, steps: Steps) -> Vec<Series> {
        let (first, apart) = grid(steps);
        let value = |(seconds, text): (f64, String)| {
            let millis = seconds * 1000.0 - first.timestamp_millis() as f64;
            let index = (millis / apart.num_milliseconds() as f64).round() as i32;
            let value = text.parse::<f64>().ok().filter(|value| value.is_finite())?;
            (0..steps.count).contains(&index).then(|| (steps.step(index), value))
        };
        let series = |Row { metric, values }| {
            Some(Series {
                machine_id: metric.get("machine_id")?.parse().ok()?,
                scraped_as: metric.get("node_id").and_then(|id| id.parse().ok()),
                labels: metric,
                values: values.into_iter().filter_map(value).collect(),
            })
        };
        self.result.into_iter().filter_map(series).collect()
    }
}

/// When a query is first evaluated, and the time until the next.
fn grid(steps: Steps) -> (Time, TimeDelta) {
    (steps.step(0).to - TICK, steps.width.max(SLOT))
}

fn instant(time: Time) -> String {
    proto::time::writable(time).to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// The label matchers for one exporter of these machines. Of the characters in an id, only the dot
/// means anything to PromQL.
fn matchers(exporter: &str, machines: &[MachineId]) -> String {
    let names: Vec<_> = machines.iter().map(|id| id.as_str().replace('.', r"\\.")).collect();
    format!(r#"exporter="{exporter}",machine_id=~"{}""#, names.join("|"))
}

/// Cuts a list into parts whose names take about `length` characters in [`matchers`].
/// VictoriaMetrics refuses a query of over 16 KiB.
fn batches(machines: &[MachineId], length: usize) -> impl Iterator<Item = &[MachineId]> {
    let written = |id: &MachineId| id.as_str().len() + 2 * id.as_str().matches('.').count() + 1;
    let longest = machines.iter().map(written).max().unwrap_or(1);
    machines.chunks((length / longest).max(1))
}
