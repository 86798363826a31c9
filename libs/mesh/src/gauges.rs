//! Series that are read from the records at each scrape.
//!
//! They cost nothing while nobody scrapes, and one ends with the resource that it describes. Every
//! replica reports the whole database, so queries take their maximum.

use std::{sync::Arc, time::Duration};

use futures::future::{BoxFuture, join_all};
use metrics::Label;
use metrics_exporter_prometheus::PrometheusBuilder;

/// Well within a scrape's time-out, so that a store that hangs hides no other series.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Gauge {
    name: &'static str,
    labels: Vec<Label>,
    value: f64,
}

type Read = dyn Fn() -> BoxFuture<'static, domain::Result<Vec<Gauge>>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Collector {
    pub(crate) name: &'static str,
    pub(crate) read: Arc<Read>,
}

impl Gauge {
    pub fn new(name: &'static str, value: f64) -> Self {
        Self { name, labels: Vec::new(), value }
    }

    #[must_use]
    pub fn with(mut self, label: &'static str, value: impl ToString) -> Self {
        self.labels.push(Label::new(label, value.to_string()));
        self
    }

    /// With the labels of `other` too.
    #[must_use]
    pub fn like(mut self, other: &Self) -> Self {
        self.labels.extend_from_slice(&other.labels);
        self
    }
}

impl Collector {
    /// One that fails says so, since a missing series must not pass for a good one.
    async fn collect(&self) -> Vec<Gauge> {
        let read = tokio::time::timeout(PATIENCE, (self.read)()).await;
        let read = read.unwrap_or_else(|_| Err(domain::Error::unavailable("it took too long")));
        let up = Gauge::new("gpuaas_collector_up", u8::from(read.is_ok()).into());
        let mut gauges = read.unwrap_or_else(|error| {
            tracing::warn!(self.name, error = domain::chain(&error), "cannot collect series");
            Vec::new()
        });
        gauges.push(up.with("collector", self.name));
        gauges
    }
}

/// In Prometheus' text format.
pub(crate) async fn render(collectors: &[Collector]) -> String {
    let collected = join_all(collectors.iter().map(Collector::collect)).await;
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        for Gauge { name, labels, value } in collected.into_iter().flatten() {
            if name.ends_with("_total") {
                metrics::counter!(name, labels).absolute(value as u64);
            } else {
                metrics::gauge!(name, labels).set(value);
            }
        }
    });
    recorder.handle().render()
}
