//! Where Alertmanager, Prometheus and vmalert send alerts.
//!
//! None of them can renew a token, so this is a listener of its own, for the client certificates
//! that the settings name.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Request, State},
    http::StatusCode,
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::post,
};
use domain::{ClientName, time};
use mesh::{Mesh, Peer, context::Origin};
use pki::tls::{Acceptor, ClientCertificate};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    IntakeConfig, Relay,
    model::{Signal, one_line},
};

/// Alertmanager sends a whole group at once, and does not retry a refusal.
const MAX_BODY: usize = 32 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Notification<'a> {
    #[serde(borrow)]
    alerts: Vec<&'a RawValue>,
    #[serde(default)]
    truncated_alerts: u64,
}

#[derive(Serialize)]
struct Receipt {
    accepted: usize,
    rejected: Vec<Rejection>,
}

#[derive(Serialize)]
struct Rejection {
    index: usize,
    reason: String,
}

pub async fn listen(mesh: &mut Mesh, config: IntakeConfig, relay: Relay) -> anyhow::Result<()> {
    // A rule sees an increase only of a series that was there before.
    metrics::counter!("gpuaas_alerts_rejected_total").increment(0);
    let tls = Acceptor::new(mesh.credentials(), mesh.roots(), ClientCertificate::Required)?;
    let router = relay.intake().layer(from_fn_with_state(Arc::from(config.clients), admit));
    mesh.listen_https("intake.listen", config.listen, tls, router).await
}

impl Relay {
    /// The intake's routes, without the check of the caller's certificate.
    pub fn intake(&self) -> Router {
        Router::new()
            .route("/alertmanager", post(from_alertmanager))
            .route("/api/v2/alerts", post(from_rule_engine))
            .layer(DefaultBodyLimit::max(MAX_BODY))
            .with_state(self.clone())
    }
}

async fn admit(
    State(clients): State<Arc<[ClientName]>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    if !peer.is_among(&clients) {
        let cause = "the certificate is not that of a client in `intake.clients`\n";
        return (StatusCode::FORBIDDEN, cause).into_response();
    }
    Origin::of_request(request.headers()).run("intake", None, next.run(request)).await
}

async fn from_alertmanager(State(relay): State<Relay>, body: Bytes) -> Response {
    match serde_json::from_str(&text(&body)) {
        Ok(Notification { alerts, truncated_alerts }) => {
            if truncated_alerts > 0 {
                tracing::error!(
                    truncated_alerts,
                    "Alertmanager left alerts out; set its max_alerts to 0"
                );
                metrics::counter!("gpuaas_alerts_rejected_total").increment(truncated_alerts);
            }
            take(&relay, &alerts).await
        }
        Err(error) => malformed("an object with `alerts`", &error),
    }
}

async fn from_rule_engine(State(relay): State<Relay>, body: Bytes) -> Response {
    match serde_json::from_str::<Vec<_>>(&text(&body)) {
        Ok(alerts) => take(&relay, &alerts).await,
        Err(error) => malformed("an array of alerts", &error),
    }
}

/// A bad byte in one label must not cost the whole batch.
fn text(body: &[u8]) -> String {
    String::from_utf8_lossy(body).trim_start_matches('\u{feff}').to_owned()
}

fn malformed(expected: &str, error: &serde_json::Error) -> Response {
    metrics::counter!("gpuaas_alerts_rejected_total").increment(1);
    let cause = format!("the body is not {expected}: {}\n", one_line(&error.to_string(), 200));
    (StatusCode::BAD_REQUEST, cause).into_response()
}

async fn take(relay: &Relay, alerts: &[&RawValue]) -> Response {
    let (now, mut signals, mut rejected) = (time::now(), Vec::new(), Vec::new());
    for (index, alert) in alerts.iter().enumerate() {
        match Signal::parse(alert.get(), now) {
            Ok(signal) => signals.push(signal),
            Err(error) => rejected.push(Rejection { index, reason: error.detail }),
        }
    }
    metrics::counter!("gpuaas_alerts_rejected_total").increment(rejected.len() as u64);
    if let Some(Rejection { reason, .. }) = rejected.first() {
        tracing::warn!(count = rejected.len(), reason, "rejected malformed alerts");
    }
    let accepted = signals.len();
    match relay.hear(signals).await {
        Ok(()) => Json(Receipt { accepted, rejected }).into_response(),
        // Only a 5xx is sent again.
        Err(error) => {
            tracing::warn!(error = domain::chain(&error), "cannot store alerts");
            (StatusCode::SERVICE_UNAVAILABLE, "cannot store the alerts; send them again\n")
                .into_response()
        }
    }
}
