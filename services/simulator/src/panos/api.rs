//! The one endpoint: its parameters, who calls, and whether they may write.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use uuid::Uuid;

use super::edit::missing_parameter;
use super::firewall::{Admin, Peer};
use super::reply::{Code, Failure, Reply, elements};
use super::{configuration, operations};
use crate::faults::{Device, Fault};
use crate::http::{Routes, SiteState, authorization};
use crate::world::{Site, WorldGuard};

const MAX_GET: usize = 2 << 10;
const MAX_POST: usize = 5 << 20;

type Parameters = HashMap<String, String>;

/// A request of a known administrator.
pub struct Call<'a> {
    pub site: &'a Arc<Site>,
    pub peer: Peer,
    pub admin: Admin,
    parameters: &'a Parameters,
}

impl<'a> Call<'a> {
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.parameters.get(name).map(String::as_str)
    }

    pub fn required(&self, name: &str) -> Result<&'a str, Failure> {
        self.get(name).ok_or_else(|| missing_parameter(name))
    }

    /// The world, if this administrator may change it through this peer.
    pub fn write(&self) -> Result<WorldGuard<'a>, Failure> {
        let world = self.site.write();
        if world.faults.is_read_only(Device::Panos) && !self.admin.is_superuser() {
            return Err(Failure::new(Code::Unauthorized, "Unauthorized request"));
        }
        if world.panos.status.active != self.peer {
            return Err(Failure::new(Code::Denied, "Operation not allowed on a passive device"));
        }
        Ok(world)
    }
}

pub fn routes(peer: Peer) -> Routes {
    let handler = move |State(site): SiteState, request: Request| handle(site, peer, request);
    let endpoint = get(handler).post(handler);
    Routes::new().route("/api", endpoint.clone()).route("/api/", endpoint)
}

async fn handle(site: Arc<Site>, peer: Peer, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let query = head.uri.query().unwrap_or_default();
    if head.method == Method::GET && query.len() > MAX_GET {
        return StatusCode::URI_TOO_LONG.into_response();
    }
    let Ok(body) = to_bytes(body, MAX_POST).await else {
        return StatusCode::PAYLOAD_TOO_LARGE.into_response();
    };
    let mut parameters: Parameters =
        form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    if content_type.is_some_and(|it| it.starts_with("application/x-www-form-urlencoded")) {
        parameters.extend(form_urlencoded::parse(&body).into_owned());
    }
    answer(&site, peer, &head.headers, &parameters).unwrap_or_else(Reply::from).into_response()
}

fn answer(
    site: &Arc<Site>,
    peer: Peer,
    headers: &HeaderMap,
    parameters: &Parameters,
) -> Result<Reply, Failure> {
    let forbidden = || Failure::new(Code::Forbidden, "Invalid Credential");
    let get = |name: &str| parameters.get(name).map(String::as_str);
    if site.read().faults.of(Device::Panos) == Fault::ExpireLogin {
        return Err(forbidden());
    }
    if get("type") == Some("keygen") {
        let login = get("user").zip(get("password"));
        return login
            .and_then(|login| by_password(site, login))
            .map(|_| keygen(site))
            .ok_or_else(forbidden);
    }
    let admin = authenticate(site, headers, get("key")).ok_or_else(forbidden)?;
    let call = Call { site, peer, admin, parameters };
    match call.required("type")? {
        "config" => configuration::answer(&call),
        "commit" => operations::commit(&call),
        "op" => operations::answer(&call),
        _ => Err(Failure::new(Code::BadRequest, "Illegal value for parameter type")),
    }
}

/// A new key ends the one that was generated before it.
fn keygen(site: &Site) -> Reply {
    let key = BASE64_STANDARD.encode(Uuid::new_v4());
    let reply = Reply::result(elements(&[("key", &key)]));
    site.write().panos.status.generated_key = Some(key);
    reply
}

fn authenticate(site: &Site, headers: &HeaderMap, key: Option<&str>) -> Option<Admin> {
    let credentials = &site.config.credentials;
    let header = headers.get("x-pan-key").and_then(|value| value.to_str().ok());
    let Some(key) = header.or(key) else {
        let login = BASE64_STANDARD.decode(authorization(headers, "Basic")?).ok()?;
        return by_password(site, str::from_utf8(&login).ok()?.split_once(':')?);
    };
    if key == credentials.panos_operator_key {
        return Some(Admin::operator());
    }
    let is_generated = site.read().panos.status.generated_key.as_deref() == Some(key);
    (is_generated || key == credentials.panos_api_key)
        .then(|| Admin(credentials.panos_username.clone()))
}

fn by_password(site: &Site, (user, password): (&str, &str)) -> Option<Admin> {
    let credentials = &site.config.credentials;
    (user == credentials.panos_username && password == credentials.panos_password)
        .then(|| Admin(user.to_owned()))
}
