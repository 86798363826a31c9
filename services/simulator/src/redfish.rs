//! A BMC for each machine, speaking Redfish below `/bmc/MACHINE_ID`. It shows, and does not act.
//!
//! As behind a proxy, a BMC's own links leave that prefix out.

mod dgx;
mod plain;
mod sessions;

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::{CONTENT_TYPE, LOCATION};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

pub use self::sessions::Sessions;
use crate::http::{Routes, SiteState, authorization};
use crate::inventory::MachineId;
use crate::world::Site;

const ROOT: &str = "/redfish/v1";
const SESSIONS: &str = "/SessionService/Sessions";
const TOKEN: &str = "x-auth-token";
const PAGE: usize = 5;

/// What is found at a path below the root.
enum Resource {
    One(Value),
    /// The ids of its members.
    Collection(Vec<String>),
}

/// A status, and a message of the Base registry.
struct Refusal(StatusCode, &'static str);

const MISSING: Refusal = Refusal(StatusCode::NOT_FOUND, "ResourceNotFound");
const NO_LOGIN: Refusal = Refusal(StatusCode::UNAUTHORIZED, "NoValidSession");

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let id = format!("Base.1.12.{}", self.1);
        let details = json!([{"MessageId": id, "Message": self.1}]);
        let error = json!({"code": id, "message": self.1, "@Message.ExtendedInfo": details});
        (self.0, Json(json!({"error": error}))).into_response()
    }
}

pub fn routes() -> Routes {
    Routes::new().fallback(handle)
}

/// Where a machine's BMC is reached.
pub fn url(site: &Site, id: MachineId) -> String {
    format!("http://{}/bmc/{id}", site.config.listen.redfish)
}

async fn handle(
    State(site): SiteState,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    let below = uri.path().strip_prefix("/bmc/").and_then(|rest| rest.split_once(ROOT));
    let (machine, path) = below.ok_or(MISSING)?;
    let id = site.inventory.machine(machine).ok_or(MISSING)?;
    let path = path.strip_suffix('/').unwrap_or(path);
    if headers.get("odata-version").is_some_and(|version| version != "4.0") {
        return Err(Refusal(StatusCode::PRECONDITION_FAILED, "HeaderInvalid"));
    }
    let is_dgx = id.flavor().gpus > 0;
    match (&method, path) {
        (&Method::GET, "") => {}
        (&Method::POST, SESSIONS) if is_dgx => return log_in(&site, id, &headers, &body),
        _ => authenticate(&site, id, &headers)?,
    }
    match (method, path.strip_prefix(SESSIONS).and_then(|rest| rest.strip_prefix('/'))) {
        (Method::DELETE, Some(session)) if site.bmc_sessions.end(id, session) => {
            Ok(StatusCode::NO_CONTENT.into_response())
        }
        (Method::DELETE, Some(_)) => Err(MISSING),
        (Method::GET, _) => {
            let segments: Vec<_> = path.split('/').skip(1).collect();
            let profile = if is_dgx { dgx::resource } else { plain::resource };
            let resource = profile(site.read().machine(id), id, &segments)?;
            Ok(Json(render(resource, path, uri.query())?).into_response())
        }
        _ => Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "OperationNotAllowed")),
    }
}

fn log_in(
    site: &Site,
    id: MachineId,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Response, Refusal> {
    if !headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/json")) {
        return Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "HeaderInvalid"));
    }
    let given: Value = serde_json::from_slice(body)
        .map_err(|_| Refusal(StatusCode::BAD_REQUEST, "MalformedJSON"))?;
    let known = &site.config.credentials;
    if given != json!({"UserName": known.redfish_username, "Password": known.redfish_password}) {
        return Err(Refusal(StatusCode::UNAUTHORIZED, "ResourceAtUriUnauthorized"));
    }
    let full = Refusal(StatusCode::SERVICE_UNAVAILABLE, "SessionLimitExceeded");
    let (session, token) = site.bmc_sessions.open(id).ok_or(full)?;
    let location = format!("{ROOT}{SESSIONS}/{session}");
    let body = json!({"@odata.id": location, "Id": session, "UserName": known.redfish_username});
    let headers = [(LOCATION.as_str(), location), (TOKEN, token)];
    Ok((StatusCode::CREATED, headers, Json(body)).into_response())
}

fn authenticate(site: &Site, id: MachineId, headers: &HeaderMap) -> Result<(), Refusal> {
    let known = &site.config.credentials;
    let basic = STANDARD.encode(format!("{}:{}", known.redfish_username, known.redfish_password));
    let accepted = match headers.get(TOKEN) {
        Some(token) => site.bmc_sessions.touch(id, token.as_bytes()),
        None => authorization(headers, "Basic") == Some(&basic),
    };
    accepted.then_some(()).ok_or(NO_LOGIN)
}

fn render(resource: Resource, path: &str, query: Option<&str>) -> Result<Value, Refusal> {
    let unsupported = || Refusal(StatusCode::NOT_IMPLEMENTED, "QueryNotSupported");
    let mut body = match (resource, query) {
        (Resource::One(body), None) => body,
        (Resource::One(_), Some(_)) => return Err(unsupported()),
        (Resource::Collection(ids), query) => {
            let skip = query.map_or(Some(0), |it| it.strip_prefix("$skip=")?.parse().ok());
            let skip: usize = skip.ok_or_else(unsupported)?;
            let members = ids.iter().skip(skip).take(PAGE).map(|id| link(&format!("{path}/{id}")));
            let mut page =
                json!({"Members": members.collect::<Value>(), "Members@odata.count": ids.len()});
            if ids.len().saturating_sub(skip) > PAGE {
                page["Members@odata.nextLink"] =
                    format!("{ROOT}{path}?$skip={}", skip + PAGE).into();
            }
            page
        }
    };
    body["@odata.id"] = format!("{ROOT}{path}").into();
    Ok(body)
}

fn link(path: &str) -> Value {
    json!({"@odata.id": format!("{ROOT}{path}")})
}

fn collection<T: ToString>(ids: impl IntoIterator<Item = T>) -> Resource {
    Resource::Collection(ids.into_iter().map(|id| id.to_string()).collect())
}

fn power_state(powered: bool) -> &'static str {
    if powered { "On" } else { "Off" }
}
