//! Logins and their tokens. A restart forgets them, so clients must log in again on a 401.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::problem;
use crate::http::{Refusal, Routes, SiteState, authorization, parse_json};
use crate::world::Site;

/// When each token was issued, and for how long.
#[derive(Default)]
pub struct Tokens(Mutex<HashMap<String, (Instant, Duration)>>);

impl Tokens {
    pub fn forget_all(&self) {
        self.0.lock().clear();
    }

    fn issue(&self, lifetime: Duration) -> Response {
        let token = Uuid::new_v4().simple().to_string();
        let mut issued = self.0.lock();
        issued.retain(|_, (at, lifetime)| at.elapsed() < *lifetime);
        issued.insert(token.clone(), (Instant::now(), lifetime));
        let cookie = format!("AuthCookie={token}; Path=/; HttpOnly");
        ([(SET_COOKIE, cookie)], Json(json!({"token": token, "jwttoken": token}))).into_response()
    }

    fn is_live(&self, token: &str) -> bool {
        self.0.lock().get(token).is_some_and(|(at, lifetime)| at.elapsed() < *lifetime)
    }
}

/// Adds the login calls to `api`, and demands a token for everything else.
pub fn guard(api: Routes, site: &Arc<Site>) -> Routes {
    api.route("/refresh", post(refresh))
        .route("/logout", post(logout))
        .route("/api/config/dn/apigwcfg/default", get(gateway_config))
        .layer(from_fn_with_state(site.clone(), require_token))
        .route("/login", post(login))
}

fn presented(headers: &HeaderMap) -> Option<&str> {
    authorization(headers, "Bearer").or_else(|| {
        let mut cookies = headers.get(COOKIE)?.to_str().ok()?.split(';');
        cookies.find_map(|cookie| cookie.trim().strip_prefix("AuthCookie="))
    })
}

async fn require_token(State(site): SiteState, request: Request, next: Next) -> Response {
    match presented(request.headers()).map(|token| site.ndfc_tokens.is_live(token)) {
        Some(true) => next.run(request).await,
        Some(false) => problem(Refusal::unauthorized("token has expired")),
        None => problem(Refusal::unauthorized("authorization field is missing")),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Login {
    user_name: String,
    user_passwd: String,
    domain: String,
}

async fn login(State(site): SiteState, body: Bytes) -> Response {
    let expected = &site.config.credentials;
    match parse_json::<Login>(&body) {
        Ok(login)
            if login.user_name == expected.ndfc_username
                && login.user_passwd == expected.ndfc_password
                && login.domain == "local" =>
        {
            site.ndfc_tokens.issue(site.delays().ndfc_token)
        }
        Ok(_) => problem(Refusal::unauthorized("Invalid username or password")),
        Err(refusal) => problem(refusal),
    }
}

async fn refresh(State(site): SiteState) -> Response {
    site.ndfc_tokens.issue(site.delays().ndfc_token)
}

async fn logout(State(site): SiteState, headers: HeaderMap) {
    if let Some(token) = presented(&headers) {
        site.ndfc_tokens.0.lock().remove(token);
    }
}

async fn gateway_config(State(site): SiteState) -> Json<Value> {
    Json(json!({"config": {"jwt_session_timeout_sec": site.delays().ndfc_token.as_secs()}}))
}
