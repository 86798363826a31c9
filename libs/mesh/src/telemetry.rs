//! JSON logs on standard output and to syslog, traces to an OTLP collector, and errors to Sentry.

use std::sync::OnceLock;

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

/// Outlives the service, so that the error which ended it can still be reported.
static SENTRY: OnceLock<ClientInitGuard> = OnceLock::new();

pub(crate) struct Telemetry {
    traces: SdkTracerProvider,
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
        let sentry = start_sentry(service, config)?.map(|guard| SENTRY.get_or_init(|| guard));
        // No breadcrumbs: a thread's last lines would be of other requests.
        let errors = sentry.map(|_| ErrorLayer::new().with_filter(LevelFilter::ERROR));
        tracing_subscriber::registry()
            .with(errors)
            .with(logs)
            .with(forwarded)
            .with(traces.with_filter(Targets::new().with_default(Level::WARN)))
            .try_init()?;
        Ok(Self { traces: provider })
    }

    /// Sends the spans and errors that are still buffered.
    pub(crate) async fn flush(self) {
        let flush = move || {
            flush_sentry();
            self.traces.shutdown()
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(flush).await {
            tracing::warn!(%error, "some spans were not exported");
        }
    }
}

/// Tells Sentry, if telemetry got as far as starting it, why the process is about to fail.
pub async fn report_exit(error: &anyhow::Error) {
    sentry::capture_message(&format!("{error:#}"), sentry::Level::Fatal);
    let _ = tokio::task::spawn_blocking(flush_sentry).await;
}

fn flush_sentry() {
    if let Some(sentry) = SENTRY.get() {
        sentry.flush(None);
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
