//! Carries a request's trace into the systems that we call.

use http::{HeaderMap, HeaderValue};
use mesh::context::Origin;
use tracing::Instrument;

/// Runs a call in a span called `name`, and gives it the headers that continue the trace.
pub(crate) async fn traced<F: Future>(name: &str, call: impl FnOnce(HeaderMap) -> F) -> F::Output {
    // At the error level, so that no log filter can cut a trace in two.
    let span = tracing::error_span!(
        "call",
        otel.name = name,
        otel.kind = "client",
        correlation_id = %Origin::current().correlation_id,
    );
    let parent = HeaderValue::try_from(span.in_scope(Origin::current).traceparent).ok();
    let mut headers = HeaderMap::new();
    if let Some(parent) = parent.filter(|parent| !parent.is_empty()) {
        headers.insert("traceparent", parent);
    }
    call(headers).instrument(span).await
}
