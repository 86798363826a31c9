//! JSON logs on standard output and to syslog, traces to an OTLP collector, and errors to Sentry.

use anyhow::Context;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use secrecy::ExposeSecret;
use sentry::{ClientInitGuard, ClientOptions, integrations::tracing::ErrorLayer};
use tracing::Level;
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::{LevelFilter, Targets},
    fmt::MakeWriter,
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

use crate::{Config, syslog::Syslog};

pub(crate) struct Telemetry {
    traces: SdkTracerProvider,
    sentry: Option<ClientInitGuard>,
}

impl Telemetry {
    pub(crate) fn install(service: &'static str, config: &Config) -> anyhow::Result<Self> {
        let filter = || EnvFilter::try_new(&config.log).context("bad setting `mesh.log`");

        // Spans get their ids even without a collector, so that callers' traces pass through.
        let resource = Resource::builder().with_service_name(service).build();
        let mut provider = SdkTracerProvider::builder().with_resource(resource);
        if let Some(endpoint) = &config.otlp_endpoint {
            let exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint.as_str());
            provider = provider
                .with_batch_exporter(exporter.build().context("bad setting `mesh.otlp_endpoint`")?);
        }
        let provider = provider.build();

        let logs = json_lines(std::io::stdout, filter()?);
        let forwarded = Syslog::start(service, config)?.zip(filter().ok());
        let forwarded = forwarded.map(|(syslog, filter)| json_lines(syslog, filter));
        let traces = tracing_opentelemetry::layer().with_tracer(provider.tracer("gpuaas"));
        let sentry = start_sentry(service, config)?;
        // No breadcrumbs: a thread's last lines would be of other requests.
        let errors = sentry.as_ref().map(|_| ErrorLayer::new().with_filter(LevelFilter::ERROR));
        tracing_subscriber::registry()
            .with(errors)
            .with(logs)
            .with(forwarded)
            .with(traces.with_filter(Targets::new().with_default(Level::WARN)))
            .try_init()?;
        Ok(Self { traces: provider, sentry })
    }

    /// Sends the spans and errors that are still buffered.
    pub(crate) async fn flush(self) {
        let flush = move || {
            drop(self.sentry);
            self.traces.shutdown()
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(flush).await {
            tracing::warn!(%error, "some spans were not exported");
        }
    }
}

fn json_lines<S, W>(writer: W, filter: EnvFilter) -> impl Layer<S>
where
    S: tracing::Subscriber + for<'a> LookupSpan<'a>,
    W: for<'a> MakeWriter<'a> + 'static,
{
    let layer = tracing_subscriber::fmt::layer().json().flatten_event(true).with_span_list(false);
    layer.with_writer(writer).with_filter(filter)
}

/// Panics are reported from now on. An empty DSN is none, as a deployment's unset secret gives.
fn start_sentry(service: &'static str, config: &Config) -> anyhow::Result<Option<ClientInitGuard>> {
    let dsn = config.sentry_dsn.as_ref().map(|dsn| dsn.expose_secret().trim());
    let Some(dsn) = dsn.filter(|dsn| !dsn.is_empty()) else { return Ok(None) };
    let mut options = ClientOptions::new()
        .release(concat!("gpuaas@", env!("CARGO_PKG_VERSION")))
        .server_name(service)
        .attach_stacktrace(true);
    options.dsn = Some(dsn.parse().context("bad setting `mesh.sentry_dsn`")?);
    Ok(Some(sentry::init(options)))
}
