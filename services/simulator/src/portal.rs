//! The portal's side of our callbacks. It remembers every call, the refused ones too.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::post;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::faults::{self, Device};
use crate::http::{Refusal, Routes, SiteState, authorization};
use crate::world::Site;
use axum::extract::Path;

const MAX_BODY: usize = 1 << 20;

#[derive(Deserialize, Serialize)]
pub struct Call {
    path: String,
    headers: BTreeMap<String, String>,
    /// Exactly as it came, since signatures cover it.
    body: String,
    status: u16,
    received_at: DateTime<Utc>,
}

pub fn routes(site: &Arc<Site>) -> Routes {
    let routes = Routes::new()
        .route("/ccp/webhooks/baremetal/state-change", post(receive))
        .route("/ccp/webhooks/alerts", post(receive))
        .route("/api/orbiter/clusters/register", post(receive));
    // Subscribers share its listener and its inbox, and none of its faults.
    let routes = faults::afflict(routes, site, Device::Portal);
    routes
        .route("/subscribers/{status}/{name}", post(answer))
        .layer(from_fn_with_state(site.clone(), record))
}

async fn receive(State(site): SiteState, headers: HeaderMap) -> Result<Json<Value>, Refusal> {
    if authorization(&headers, "Bearer") != Some(&site.config.credentials.portal_token) {
        return Err(Refusal::unauthorized("A valid bearer token is required."));
    }
    site.read().faults.admit_addition(Device::Portal)?;
    Ok(Json(json!({"status": "received"})))
}

/// With the status that its path names. 0 never answers.
async fn answer(Path((status, _)): Path<(u16, String)>) -> StatusCode {
    match StatusCode::from_u16(status) {
        Ok(status) => status,
        Err(_) => std::future::pending().await,
    }
}

async fn record(State(site): SiteState, request: Request, next: Next) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let body = to_bytes(body, MAX_BODY)
        .await
        .map_err(|error| Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, error.to_string()))?;
    let received_at = Utc::now();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let path = head.uri.path().to_owned();
    let headers =
        head.headers.iter().map(|(name, value)| (name.to_string(), text(value.as_ref()))).collect();

    let response = next.run(Request::from_parts(head, Body::empty())).await;
    let status = response.status().as_u16();
    let call = Call { path, headers, body: text(&body), status, received_at };
    let inbox = &mut site.write().inbox;
    inbox.insert(inbox.len(), Arc::new(call));
    Ok(response)
}
