//! The control routes: the physical truth, faults, and the portal's tokens and inbox.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use chrono::{TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::faults::{self, Affliction, Device};
use crate::host::{self, CloudConfig, MachineFault};
use crate::http::{Refusal, Routes, SiteState, parse_json};
use crate::inventory::MachineId;
use crate::portal::Call;
use crate::world::Site;
use crate::{exporters, idp, keycloak, kubernetes, lustre, maas, ndfc, panos, paths, redfish, ufm};

pub type Reply = Result<Json<Value>, Refusal>;

/// "GPU has fallen off the bus."
const DEFAULT_XID: u32 = 79;

pub fn routes() -> Routes {
    Routes::new()
        .route("/health", get(async || Json(json!({"status": "ok"}))))
        .route("/token", post(token))
        .route("/realms/{realm}/keys", post(rotate_key))
        .route("/keycloak/realms", get(realms))
        .route("/keycloak/token", post(brokered_token))
        .route("/inbox", get(inbox))
        .route("/cabling", get(cabling))
        .route("/deployments", get(deployments))
        .route("/machines", get(machines))
        .route("/machines/{id}", get(machine))
        .route("/machines/{id}/faults", post(fault_machine))
        .route("/machines/{id}/maas", post(meddle))
        .route("/devices/{name}", get(device))
        .route("/devices/{name}/faults", post(fault_device))
        .route("/delays", post(set_delays))
        .route("/ndfc/settings", post(ndfc::change_settings))
        .merge(exporters::control_routes())
        .merge(kubernetes::control_routes())
        .merge(panos::control_routes())
        .merge(paths::control_routes())
        .merge(ufm::control_routes())
        .route("/lustre/exec", post(exec))
        .merge(lustre::control_routes())
}

fn items(items: impl Iterator<Item = Value>) -> Json<Value> {
    Json(Map::from_iter([("items".to_owned(), items.collect())]).into())
}

pub fn find_machine(site: &Site, id: &str) -> Result<MachineId, Refusal> {
    site.inventory.machine(id).ok_or_else(|| Refusal::not_found(format!("no machine is {id}")))
}

fn find_device(name: &str) -> Result<Device, Refusal> {
    name.parse().map_err(|_| Refusal::not_found(format!("no device is named {name}")))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TokenRequest {
    realm: String,
    #[serde(default)]
    claims: Map<String, Value>,
}

async fn token(State(site): SiteState, body: Bytes) -> Reply {
    let TokenRequest { realm, claims } = parse_json(&body)?;
    Ok(Json(json!({"access_token": idp::mint(&site, &realm, claims).await?})))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rotation {
    retire_old: bool,
}

async fn rotate_key(State(site): SiteState, Path(realm): Path<String>, body: Bytes) -> Reply {
    let rotation = if body.is_empty() { Rotation::default() } else { parse_json(&body)? };
    Ok(Json(json!({"kid": idp::rotate(&site, &realm, rotation.retire_old).await?.id()})))
}

async fn realms(State(site): SiteState) -> Json<Value> {
    items(keycloak::dump(&site.read().keycloak))
}

async fn brokered_token(State(site): SiteState, body: Bytes) -> Reply {
    Ok(Json(json!({"access_token": keycloak::log_in(&site, parse_json(&body)?).await?})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct InboxQuery {
    #[serde(default)]
    offset: usize,
}

#[derive(Serialize)]
struct Inbox {
    items: Vec<Arc<Call>>,
}

/// The inbox only grows, so a reader that has `offset` calls gets exactly those that it lacks.
async fn inbox(State(site): SiteState, Query(query): Query<InboxQuery>) -> Json<Inbox> {
    let items = site.read().inbox.range(query.offset..).map(|(_, call)| call.clone()).collect();
    Json(Inbox { items })
}

async fn cabling(State(site): SiteState) -> Json<Value> {
    let world = site.read();
    items(site.inventory.machines().map(|id| {
        let nvlink_domain = id.nvlink_domain().map(|number| format!("nvl-{number:04}"));
        let ports = id
            .links()
            .map(|(switch, port)| json!({"switch": switch.to_string(), "port": port.to_string()}));
        json!({
            "machine_id": id.to_string(),
            "flavor": id.flavor().name,
            "ports": ports,
            "ib_guids": id.guids().map(|guid| guid.to_string()).collect::<Value>(),
            "ib_address": id.ib_address(),
            "topology": {
                "rack": format!("rack-{:03}", id.rack()),
                "ib_switch": format!("ib-{:03}", id.rack()),
                "nvlink_domain": nvlink_domain.unwrap_or_default(),
            },
            "mac_address": world.mac_addresses(id)[0],
            "bmc": redfish::url(&site, id),
        })
    }))
}

async fn deployments(State(site): SiteState) -> Json<Value> {
    items(site.read().deployments.values().cloned())
}

async fn machines(State(site): SiteState) -> Json<Value> {
    let world = site.read();
    items(site.inventory.machines().map(|id| world.summary(id)))
}

async fn machine(State(site): SiteState, Path(id): Path<String>) -> Reply {
    let id = find_machine(&site, &id)?;
    let world = site.read();
    let machine = world.machine(id);
    let user_data = machine.disk.as_ref().map(|disk| &*disk.user_data);
    let mut reply = world.summary(id);
    reply["user_data"] = json!(user_data);
    reply["ssh_authorized_keys"] =
        json!(CloudConfig::parse(user_data.unwrap_or_default()).ssh_authorized_keys);
    reply["agent_running"] = json!(machine.agent_running());
    reply["agent_state"] = json!(machine.disk.as_ref().and_then(|it| it.agent_state.as_deref()));
    reply["drained"] = json!(machine.disk.as_ref().is_some_and(|disk| disk.drained));
    reply["fault"] = json!(machine.fault);
    reply["xid"] = json!(machine.xid);
    host::describe(machine, &mut reply);
    Ok(Json(reply))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MachineFaultRequest {
    kind: MachineFault,
    code: Option<u32>,
}

async fn fault_machine(State(site): SiteState, Path(id): Path<String>, body: Bytes) -> Reply {
    let id = find_machine(&site, &id)?;
    let MachineFaultRequest { kind, code } = parse_json(&body)?;
    let mut world = site.write();
    let machine = world.machine_mut(id);
    machine.fault = kind;
    machine.xid = (kind == MachineFault::Xid).then(|| code.unwrap_or(DEFAULT_XID));
    host::supervise(&site, &mut world, id);
    Ok(Json(json!({"kind": kind})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MeddlingRequest {
    action: maas::Meddling,
}

async fn meddle(State(site): SiteState, Path(id): Path<String>, body: Bytes) -> Reply {
    let id = find_machine(&site, &id)?;
    let MeddlingRequest { action } = parse_json(&body)?;
    maas::meddle(&site, id, action)?;
    Ok(Json(site.read().summary(id)))
}

async fn device(State(site): SiteState, Path(name): Path<String>) -> Reply {
    let world = site.read();
    Ok(Json(match find_device(&name)? {
        Device::Maas => maas::dump(site.inventory, &world),
        Device::Redfish => site.bmc_sessions.dump(),
        Device::Ndfc => ndfc::dump(&world.ndfc),
        Device::Ufm => ufm::dump(&world.ufm),
        Device::Lustre => world.lustre.dump(),
        Device::Keycloak => json!({"realms": keycloak::dump(&world.keycloak).collect::<Value>()}),
        Device::Panos => panos::dump(&world.panos),
        Device::Portal => {
            return Err(Refusal::not_found(format!("{name} has no state to show")));
        }
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DeviceFaultRequest {
    kind: Affliction,
    seconds: Option<f64>,
}

async fn fault_device(State(site): SiteState, Path(name): Path<String>, body: Bytes) -> Reply {
    let device = find_device(&name)?;
    let DeviceFaultRequest { kind, seconds } = parse_json(&body)?;
    if !kind.applies_to(device) {
        return Err(Refusal::bad_request(format!("{name} cannot have that fault")));
    }
    let end = |seconds| {
        let span = TimeDelta::from_std(std::time::Duration::try_from_secs_f64(seconds).ok()?);
        Utc::now().checked_add_signed(span.ok()?)
    };
    let until = seconds
        .map(|seconds| end(seconds).ok_or_else(|| Refusal::bad_request("seconds is out of range")))
        .transpose()?;
    let until = faults::inflict(&site, device, kind, until);
    Ok(Json(json!({"kind": kind, "until": until})))
}

async fn set_delays(State(site): SiteState, body: Bytes) -> Reply {
    site.set_delays(parse_json(&body)?);
    Ok(Json(json!(site.delays())))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExecRequest {
    command: String,
}

async fn exec(State(site): SiteState, body: Bytes) -> Reply {
    let ExecRequest { command } = parse_json(&body)?;
    let output = lustre::execute(&site, &command).await;
    let unreachable = || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "Lustre did not answer");
    Ok(Json(json!(output.ok_or_else(unreachable)?)))
}
