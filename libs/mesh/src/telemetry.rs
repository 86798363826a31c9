//! JSON logs on standard output, and traces to an OTLP collector.

use anyhow::Context;
use domain::Service;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::Level;
use tracing_subscriber::{
    EnvFilter, Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt,
};

use crate::Config;

pub(crate) struct Telemetry(SdkTracerProvider);

impl Telemetry {
    pub(crate) fn install(service: Service, config: &Config) -> anyhow::Result<Self> {
        let filter = EnvFilter::try_new(&config.log).context("bad setting `mesh.log`")?;

        // Spans get their ids even without a collector, so that callers' traces pass through.
        let resource = Resource::builder().with_service_name(service.name()).build();
        let mut provider = SdkTracerProvider::builder().with_resource(resource);
        if let Some(endpoint) = &config.otlp_endpoint {
            let exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint.as_str());
            provider = provider
                .with_batch_exporter(exporter.build().context("bad setting `mesh.otlp_endpoint`")?);
        }
        let provider = provider.build();

        let logs =
            tracing_subscriber::fmt::layer().json().flatten_event(true).with_span_list(false);
        let traces = tracing_opentelemetry::layer().with_tracer(provider.tracer("gpuaas"));
        tracing_subscriber::registry()
            .with(logs.with_filter(filter))
            .with(traces.with_filter(Targets::new().with_default(Level::WARN)))
            .try_init()?;
        Ok(Self(provider))
    }

    /// Sends the spans that are still buffered.
    pub(crate) async fn flush(self) {
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || self.0.shutdown()).await {
            tracing::warn!(%error, "some spans were not exported");
        }
    }
}
