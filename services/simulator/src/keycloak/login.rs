//! The master realm's client-credentials login, and the admin tokens that it issues.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};
use uuid::Uuid;

use super::Problem;
use super::realm::MASTER;
use super::wire::Realm;
use crate::http::{Refusal, SiteState, authorization};

/// Together these refuse a growing token past 131 realms, as is seen in the field.
const BYTES_PER_REALM: usize = 500;
const MAX_TOKEN_BYTES: usize = 64 << 10;

/// A live admin token. It holds rights in the realms that existed when it was issued.
#[derive(Clone, Copy)]
pub struct Admin {
    issued: Instant,
    lifetime: Duration,
}

impl Admin {
    pub fn may_manage(self, realm: &Realm) -> bool {
        realm.created.is_none_or(|created| created <= self.issued)
    }

    fn is_live(self) -> bool {
        self.issued.elapsed() < self.lifetime
    }
}

#[derive(Default)]
pub struct Tokens(Mutex<HashMap<String, Admin>>);

impl Tokens {
    pub fn forget_all(&self) {
        self.0.lock().clear();
    }

    fn issue(&self, lifetime: Duration, padding: usize) -> String {
        let token = format!("{}{}", Uuid::new_v4().simple(), "0".repeat(padding));
        let mut tokens = self.0.lock();
        tokens.retain(|_, admin| admin.is_live());
        tokens.insert(token.clone(), Admin { issued: Instant::now(), lifetime });
        token
    }

    fn find(&self, token: &str) -> Option<Admin> {
        self.0.lock().get(token).copied().filter(|admin| admin.is_live())
    }
}

pub async fn issue(
    State(site): SiteState,
    Path(realm): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, Json<Value>) {
    let refuse = |status, error: &str| (status, Json(json!({"error": error})));
    if site.read().keycloak.get(&realm).is_err() {
        return refuse(StatusCode::NOT_FOUND, "Realm does not exist");
    }
    let form: HashMap<_, _> = form_urlencoded::parse(&body).collect();
    let field = |name: &str| form.get(name).map(|value| &**value);
    if field("grant_type") != Some("client_credentials") {
        return refuse(StatusCode::BAD_REQUEST, "unsupported_grant_type");
    }
    let credentials = &site.config.credentials;
    let (id, secret) = (&*credentials.keycloak_client_id, &*credentials.keycloak_client_secret);
    let known = match authorization(&headers, "Basic") {
        Some(basic) => basic == BASE64_STANDARD.encode(format!("{id}:{secret}")),
        None => field("client_id") == Some(id) && field("client_secret") == Some(secret),
    };
    if realm != MASTER || !known {
        return refuse(StatusCode::UNAUTHORIZED, "invalid_client");
    }

    let listed =
        if site.config.keycloak_tokens_grow { site.read().keycloak.created().count() } else { 0 };
    let lifetime = site.delays().keycloak_token;
    let issued = json!({
        "access_token": site.keycloak_tokens.issue(lifetime, listed * BYTES_PER_REALM),
        "expires_in": lifetime.as_secs(),
        "refresh_expires_in": 0,
        "token_type": "Bearer",
        "not-before-policy": 0,
    });
    (StatusCode::OK, Json(issued))
}

/// Hands the handlers an [`Admin`].
pub async fn require_token(
    State(site): SiteState,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let token = authorization(request.headers(), "Bearer").unwrap_or_default();
    if token.len() > MAX_TOKEN_BYTES {
        let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
        return Err(Refusal::new(status, "Request Header Fields Too Large").into());
    }
    let admin = site.keycloak_tokens.find(token);
    request
        .extensions_mut()
        .insert(admin.ok_or_else(|| Refusal::unauthorized("HTTP 401 Unauthorized"))?);
    Ok(next.run(request).await)
}
