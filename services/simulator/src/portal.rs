//! The portal's side of our callbacks. It remembers every call, the refused ones too.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::post;
use chrono::{DateTime, Utc};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

use crate::PortalTls;
use crate::faults::{self, Device};
use crate::http::{Refusal, Routes, SiteState, authorization};
use crate::world::Site;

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

/// TLS that demands a client certificate.
pub fn acceptor(files: &PortalTls) -> anyhow::Result<TlsAcceptor> {
    let certificates = |path| CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>();
    let chain = certificates(&files.cert).context("portal_tls.cert")?;
    let key = PrivateKeyDer::from_pem_file(&files.key).context("portal_tls.key")?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&files.ca).context("portal_tls.ca")?);

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .context("portal_tls.ca")?;
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, key)
        .context("portal_tls")?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}

pub fn routes(site: &Arc<Site>) -> Routes {
    let routes = Routes::new()
        .route("/ccp/webhooks/baremetal/state-change", post(receive))
        .route("/ccp/webhooks/alerts", post(receive))
        .route("/api/orbiter/clusters/register", post(receive));
    faults::afflict(routes, site, Device::Portal).layer(from_fn_with_state(site.clone(), record))
}

async fn receive(State(site): SiteState, headers: HeaderMap) -> Result<Json<Value>, Refusal> {
    if authorization(&headers, "Bearer") != Some(&site.config.credentials.portal_token) {
        return Err(Refusal::unauthorized("A valid bearer token is required."));
    }
    site.read().faults.admit_addition(Device::Portal)?;
    Ok(Json(json!({"status": "received"})))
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
