//! What follows a request through every task and hop without being passed by hand.

use std::{collections::HashMap, time::Duration};

use domain::CorrelationId;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::headers::{self, CORRELATION_ID, TRACEPARENT};

tokio::task_local! {
    static CONTEXT: Context;
}

struct Context {
    correlation_id: CorrelationId,
    deadline: Option<Instant>,
}

/// The request that some work is done for. Stored with a record, it lets the control loop and the
/// outbox carry on that request's trace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub correlation_id: CorrelationId,
    /// In W3C form; empty outside a trace.
    pub traceparent: String,
}

impl Origin {
    /// The request at hand, or a new one outside any.
    pub fn current() -> Self {
        let correlation_id = CONTEXT
            .try_with(|context| context.correlation_id.clone())
            .unwrap_or_else(|_| CorrelationId::generate());
        let mut carrier = HashMap::new();
        TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
        Self { correlation_id, traceparent: carrier.remove(TRACEPARENT).unwrap_or_default() }
    }

    /// Takes what a peer sent, and mints a correlation id if that is missing or malformed.
    pub fn received(correlation_id: &str, traceparent: &str) -> Self {
        Self {
            correlation_id: correlation_id.parse().unwrap_or_else(|_| CorrelationId::generate()),
            traceparent: traceparent.to_owned(),
        }
    }

    /// Like [`Self::received`], from a request's headers.
    pub fn of_request(request: &http::HeaderMap) -> Self {
        let header = |name| headers::get(request, name).unwrap_or_default();
        Self::received(header(CORRELATION_ID), header(TRACEPARENT))
    }

    /// Runs `work` for this request in a span called `operation`. Its logs carry the correlation
    /// id, and so do its calls to other services, which also give up at `deadline`.
    pub async fn run<F: Future>(
        self,
        operation: &str,
        deadline: Option<Instant>,
        work: F,
    ) -> F::Output {
        // At the error level, so that no log filter can cut a trace in two.
        let span = tracing::error_span!(
            parent: None,
            "operation",
            otel.name = operation,
            correlation_id = %self.correlation_id,
        );
        let carrier = HashMap::from([(TRACEPARENT.to_owned(), self.traceparent)]);
        // This fails only where no tracing is installed.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
        let context = Context { correlation_id: self.correlation_id, deadline };
        CONTEXT.scope(context, work.instrument(span)).await
    }
}

/// How long the request at hand has left, if it has a deadline.
pub fn time_left() -> Option<Duration> {
    let deadline = CONTEXT.try_with(|context| context.deadline).ok()??;
    Some(deadline.saturating_duration_since(Instant::now()))
}
