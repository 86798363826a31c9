//! How people log in at the portal's provider: the code flow with PKCE, the device flow, and
//! refreshing. There are no passwords: a person says who they are, and with which role.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Json};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::Utc;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{issuer, mint, pages};
use crate::http::{Refusal, Routes, SiteState};
use crate::world::Site;

/// Both are public clients.
const CLIENTS: [&str; 2] = ["gpuaas-console", "gpuaas-cli"];
const CODE_LIFE: Duration = Duration::from_secs(60);
const DEVICE_CODE_LIFE: Duration = Duration::from_mins(10);
const SESSION_LIFE: Duration = Duration::from_hours(10);

type Fields = HashMap<String, String>;

/// By code or refresh token. They are lost when the simulator stops.
#[derive(Default)]
pub struct Logins(Mutex<HashMap<String, Grant>>);

#[derive(Clone)]
struct Grant {
    kind: Kind,
    realm: String,
    client_id: String,
    challenge: Option<String>,
    /// `None` until someone has entered a device's code.
    person: Option<Person>,
    expires_at: Instant,
}

#[derive(Clone, PartialEq)]
enum Kind {
    Code { redirect_uri: String, nonce: Option<String> },
    Device { user_code: String },
    Refresh,
}

#[derive(Clone, Deserialize)]
struct Person {
    username: String,
    role: String,
    #[serde(default)]
    project_id: String,
    /// Defaults to the realm's name.
    #[serde(default)]
    tenant_id: String,
    #[serde(skip, default = "now")]
    auth_time: i64,
}

#[derive(Deserialize)]
struct Authorization {
    response_type: String,
    client_id: String,
    redirect_uri: String,
    state: String,
    nonce: Option<String>,
    code_challenge: String,
    code_challenge_method: String,
}

#[derive(Deserialize)]
struct Approval {
    user_code: String,
    #[serde(flatten)]
    person: Person,
}

/// An OAuth error, by its code.
struct Denied(&'static str);

impl IntoResponse for Denied {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, Json(json!({"error": self.0}))).into_response()
    }
}

pub fn routes() -> Routes {
    let at = |name: &str| format!("/realms/{{realm}}/protocol/openid-connect/{name}");
    Routes::new()
        .route(&at("auth"), get(ask).post(authorize))
        .route(&at("auth/device"), post(begin_device))
        .route("/realms/{realm}/device", get(ask_for_device).post(approve))
        .route(&at("token"), post(redeem))
        .route(&at("revoke"), post(revoke))
        .route(&at("logout"), get(log_out))
}

fn now() -> i64 {
    Utc::now().timestamp()
}

impl Logins {
    fn add(&self, grant: Grant) -> String {
        let (code, mut grants) = (Uuid::new_v4().simple().to_string(), self.0.lock());
        grants.retain(|_, grant| grant.expires_at > Instant::now());
        grants.insert(code.clone(), grant);
        code
    }

    /// A code works once. A refresh token works until it is revoked, as Keycloak's does by default.
    fn redeem(&self, realm: &str, form: &Fields) -> Result<(String, Grant), Denied> {
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        let key = match field("grant_type") {
            "authorization_code" => "code",
            "urn:ietf:params:oauth:grant-type:device_code" => "device_code",
            "refresh_token" => "refresh_token",
            _ => return Err(Denied("unsupported_grant_type")),
        };
        let mut grants = self.0.lock();
        let grant = grants.get(field(key)).cloned().ok_or(Denied("invalid_grant"))?;
        let fits = match &grant.kind {
            Kind::Code { redirect_uri, .. } => {
                key == "code" && redirect_uri == field("redirect_uri")
            }
            Kind::Device { .. } => key == "device_code",
            Kind::Refresh => key == "refresh_token",
        };
        if grant.kind != Kind::Refresh && grant.person.is_some() {
            grants.remove(field(key));
        }
        let proof =
            BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, field("code_verifier").as_bytes()));
        let is_theirs = grant.realm == realm
            && grant.client_id == field("client_id")
            && grant.challenge.as_ref().is_none_or(|challenge| *challenge == proof);
        if !fits || !is_theirs || grant.expires_at <= Instant::now() {
            return Err(Denied("invalid_grant"));
        }
        Ok((field(key).to_owned(), grant))
    }
}

impl Authorization {
    fn check(&self) -> Result<(), Refusal> {
        let problem = if !CLIENTS.contains(&self.client_id.as_str()) {
            "Client not found."
        } else if !is_on_loopback(&self.redirect_uri) {
            "Invalid parameter: redirect_uri"
        } else if self.response_type != "code" {
            "Invalid parameter: response_type"
        } else if self.code_challenge_method != "S256" || self.code_challenge.len() != 43 {
            "Invalid parameter: code_challenge"
        } else {
            return Ok(());
        };
        Err(Refusal::bad_request(problem))
    }
}

fn is_on_loopback(url: &str) -> bool {
    url.parse::<Uri>().is_ok_and(|url| matches!(url.host(), Some("127.0.0.1" | "localhost")))
}

async fn ask(
    Path(realm): Path<String>,
    Query(request): Query<Authorization>,
) -> Result<Html<String>, Refusal> {
    request.check()?;
    Ok(pages::login(&realm, None))
}

async fn authorize(
    State(site): SiteState,
    Path(realm): Path<String>,
    Query(request): Query<Authorization>,
    Form(person): Form<Person>,
) -> Result<Redirect, Refusal> {
    request.check()?;
    let Authorization { client_id, redirect_uri, state, nonce, code_challenge, .. } = request;
    let iss = issuer(&site, &realm);
    let code = site.logins.add(Grant {
        kind: Kind::Code { redirect_uri: redirect_uri.clone(), nonce },
        realm,
        client_id,
        challenge: Some(code_challenge),
        person: Some(person),
        expires_at: Instant::now() + CODE_LIFE,
    });
    let mut query = form_urlencoded::Serializer::new(String::new());
    let query = query.extend_pairs([("code", code), ("state", state), ("iss", iss)]).finish();
    Ok(Redirect::to(&format!("{redirect_uri}?{query}")))
}

async fn begin_device(
    State(site): SiteState,
    Path(realm): Path<String>,
    Form(mut form): Form<Fields>,
) -> Result<Json<Value>, Denied> {
    let client_id = form.remove("client_id").filter(|id| CLIENTS.contains(&id.as_str()));
    let half = || String::from_iter((0..4).map(|_| fastrand::uppercase()));
    let (user_code, page) = (format!("{}-{}", half(), half()), issuer(&site, &realm) + "/device");
    let device_code = site.logins.add(Grant {
        kind: Kind::Device { user_code: user_code.clone() },
        realm,
        client_id: client_id.ok_or(Denied("invalid_client"))?,
        challenge: form.remove("code_challenge"),
        person: None,
        expires_at: Instant::now() + DEVICE_CODE_LIFE,
    });
    Ok(Json(json!({
        "device_code": device_code,
        "verification_uri_complete": format!("{page}?user_code={user_code}"),
        "user_code": user_code,
        "verification_uri": page,
        "expires_in": DEVICE_CODE_LIFE.as_secs(),
        "interval": 1,
    })))
}

async fn ask_for_device(Path(realm): Path<String>, Query(query): Query<Fields>) -> Html<String> {
    pages::login(&realm, Some(query.get("user_code").map_or("", String::as_str)))
}

async fn approve(
    State(site): SiteState,
    Path(realm): Path<String>,
    Form(Approval { user_code, person }): Form<Approval>,
) -> Result<Html<String>, Refusal> {
    let (kind, mut grants) = (Kind::Device { user_code }, site.logins.0.lock());
    let waiting =
        grants.values_mut().find(|it| it.kind == kind && it.realm == realm && it.person.is_none());
    waiting.ok_or_else(|| Refusal::bad_request("Invalid code, please try again."))?.person =
        Some(person);
    Ok(pages::approved())
}

async fn redeem(
    State(site): SiteState,
    Path(realm): Path<String>,
    Form(form): Form<Fields>,
) -> axum::response::Result<Json<Value>> {
    let (presented, grant) = site.logins.redeem(&realm, &form)?;
    let Person { username, role, project_id, tenant_id, auth_time } =
        grant.person.clone().ok_or(Denied("authorization_pending"))?;
    let life = site.delays().login_token.as_secs();
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    let tenant_id = given(tenant_id).or((realm != pages::PLATFORM).then(|| realm.clone()));
    let access = json!({
        "sub": username, "auth_time": auth_time, "exp": now().saturating_add_unsigned(life),
        "roles": [role], "domain_id": tenant_id, "project_id": given(project_id),
    });
    let nonce = if let Kind::Code { nonce, .. } = &grant.kind { nonce.clone() } else { None };
    let identity = json!({"sub": username, "typ": "ID", "aud": grant.client_id, "nonce": nonce});
    let sign =
        |claims: Value| mint(&site, &realm, claims.as_object().map_or_else(Map::new, Map::clone));
    let (access_token, id_token) = (sign(access).await?, sign(identity).await?);
    let refresh_token = keep_going(&site, presented, grant);
    Ok(Json(json!({
        "access_token": access_token, "id_token": id_token, "refresh_token": refresh_token,
        "token_type": "Bearer", "expires_in": life,
    })))
}

fn keep_going(site: &Site, presented: String, grant: Grant) -> String {
    if grant.kind == Kind::Refresh {
        return presented;
    }
    let expires_at = Instant::now() + SESSION_LIFE;
    site.logins.add(Grant { kind: Kind::Refresh, challenge: None, expires_at, ..grant })
}

async fn revoke(State(site): SiteState, Form(form): Form<Fields>) {
    form.get("token").and_then(|token| site.logins.0.lock().remove(token));
}

async fn log_out(Query(query): Query<Fields>) -> Result<Redirect, Refusal> {
    let target = query.get("post_logout_redirect_uri").filter(|url| is_on_loopback(url));
    target.map(|url| Redirect::to(url)).ok_or_else(|| Refusal::bad_request("Invalid redirect uri"))
}
