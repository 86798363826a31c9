//! Cisco NDFC 12: the VRFs and networks of one VXLAN fabric.

mod attachments;
mod deployment;
mod fabric;
mod login;
mod objects;
mod resources;
mod settings;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use serde_json::{Value, json};

pub use self::deployment::resume;
use self::fabric::Kind;
pub use self::fabric::{Fabric, MANAGEMENT_VLAN, Object as Network, PROVISIONING_VLAN};
pub use self::login::Tokens;
pub use self::settings::change as change_settings;
pub use self::wire::dump;
use crate::faults::Device;
use crate::http::{Refusal, Routes, SiteState, parse_json};
use crate::world::Site;

const FABRIC: &str = "gpu";

type Parameters = HashMap<String, String>;

pub fn routes(site: &Arc<Site>) -> Routes {
    let api = Routes::new()
        .route("/appcenter/cisco/ndfc/api/about/version", get(version))
        .route("/appcenter/cisco/ndfc/api/v1/lan-fabric/rest/{*path}", any(handle));
    login::guard(api, site)
}

async fn version(State(site): SiteState) -> Json<Value> {
    let version = &site.read().ndfc.settings.version;
    Json(json!({"version": version, "mode": "LAN", "isHaEnabled": false}))
}

async fn handle(
    State(site): SiteState,
    method: Method,
    Path(path): Path<String>,
    Query(query): Query<Parameters>,
    body: Bytes,
) -> Response {
    let path = path.replacen("top-down/v2/", "top-down/", 1);
    let segments: Vec<&str> = path.split('/').collect();
    let admitted = site.read().faults.admit_method(Device::Ndfc, &method);
    admitted
        .and_then(|()| dispatch(&site, method.as_str(), &segments, &query, &body))
        .unwrap_or_else(problem)
}

fn problem(Refusal { status, message }: Refusal) -> Response {
    let body =
        json!({"status": status.as_u16(), "error": status.canonical_reason(), "message": message});
    (status, Json(body)).into_response()
}

fn ok(reply: Value) -> Response {
    Json(reply).into_response()
}

fn dispatch(
    site: &Arc<Site>,
    method: &str,
    path: &[&str],
    query: &Parameters,
    body: &[u8],
) -> Result<Response, Refusal> {
    match (method, path) {
        (_, ["top-down", "fabrics", fabric, path @ ..]) => {
            check_fabric(fabric)?;
            dispatch_in_fabric(site, method, path, query, body)
        }
        ("POST", ["top-down", "bulk-create", kind]) => {
            objects::create_all(site, kind_of(kind)?, &parse_json::<Vec<Value>>(body)?)
        }
        ("POST", ["top-down", kind, "deploy"]) => {
            deployment::deploy_by_switch(site, kind_of(kind)?, &parse_json(body)?).map(ok)
        }
        ("GET", ["control", "fabrics", fabric, "inventory", "switchesByFabric"]) => {
            check_fabric(fabric)?;
            Ok(ok(site.inventory.switches().map(wire::switch).collect()))
        }
        ("GET", ["resource-manager", "vlan", fabric]) => {
            check_fabric(fabric)?;
            let kind = match parameter(query, "vlanUsageType")? {
                "TOP_DOWN_VRF_VLAN" => Kind::Vrf,
                "TOP_DOWN_NETWORK_VLAN" => Kind::Network,
                other => return Err(Refusal::bad_request(format!("Unknown usage type {other}"))),
            };
            Ok(ok(site.read().ndfc.suggest_vlan(kind).into()))
        }
        ("GET", ["resource-manager", "fabric", fabric, "pools", "TOP_DOWN_VRF_VLAN"]) => {
            check_fabric(fabric)?;
            Ok(ok(resources::vrf_vlan_pool(&site.read().ndfc)))
        }
        ("DELETE", ["resource-manager", "resources"]) => {
            resources::release(&mut site.write().ndfc, parameter(query, "id")?)?;
            Ok(StatusCode::OK.into_response())
        }
        _ => Err(no_such_call()),
    }
}

fn dispatch_in_fabric(
    site: &Arc<Site>,
    method: &str,
    path: &[&str],
    query: &Parameters,
    body: &[u8],
) -> Result<Response, Refusal> {
    let reply = match (method, path) {
        ("GET", ["vrfinfo"]) => json!({"l3vni": site.read().ndfc.suggest_vni(Kind::Vrf)}),
        ("GET", ["netinfo"]) => json!({"l2vni": site.read().ndfc.suggest_vni(Kind::Network)}),
        ("DELETE", ["bulk-delete", kind]) => {
            let kind = kind_of(kind)?;
            return Ok(objects::delete_all(site, kind, parameter(query, kind.names_parameter())?));
        }
        (_, [kind, path @ ..]) => match (method, kind_of(kind)?, path) {
            ("GET", kind, []) => objects::list(site, kind, query.get("vrf-name")),
            ("POST", kind, []) => objects::create(site, kind, &parse_json(body)?)?,
            ("GET", kind, ["attachments"]) => {
                return attachments::poll(site, kind, parameter(query, kind.names_parameter())?);
            }
            ("POST", kind, ["attachments"]) => attachments::edit(site, kind, parse_json(body)?)?,
            ("POST", kind, ["deployments"]) => {
                deployment::deploy_by_name(site, kind, &parse_json(body)?)?
            }
            ("GET", kind, [name]) => {
                let fabric = &site.read().ndfc;
                wire::object(fabric, kind, fabric.object(kind, name)?)
            }
            ("PUT", kind, [name]) => objects::update(site, kind, name, &parse_json(body)?)?,
            ("DELETE", kind, [name]) => {
                site.write().ndfc.delete(kind, name)?;
                return Ok(StatusCode::OK.into_response());
            }
            _ => return Err(no_such_call()),
        },
        _ => return Err(no_such_call()),
    };
    Ok(ok(reply))
}

fn kind_of(segment: &str) -> Result<Kind, Refusal> {
    match segment {
        "vrfs" => Ok(Kind::Vrf),
        "networks" => Ok(Kind::Network),
        _ => Err(no_such_call()),
    }
}

fn check_fabric(name: &str) -> Result<(), Refusal> {
    let known = name == FABRIC;
    known.then_some(()).ok_or_else(|| Refusal::bad_request(format!("Invalid fabric name: {name}")))
}

fn parameter<'a>(query: &'a Parameters, name: &str) -> Result<&'a str, Refusal> {
    let value = query.get(name).map(String::as_str);
    value.ok_or_else(|| Refusal::bad_request(format!("Required parameter '{name}' is missing")))
}

fn no_such_call() -> Refusal {
    Refusal::not_found("No such resource")
}

/// The items of a comma-separated list.
fn names(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|name| !name.is_empty())
}
