//! Creates, lists, updates and deletes VRFs and networks.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::fabric::{Kind, State};
use super::{names, wire};
use crate::faults::Device;
use crate::http::Refusal;
use crate::world::Site;

pub fn list(site: &Site, kind: Kind, vrf: Option<&String>) -> Value {
    let world = site.read();
    let objects = world.ndfc.objects(kind).values();
    objects
        .filter(|object| kind == Kind::Vrf || vrf.is_none() || object.vrf.as_ref() == vrf)
        .map(|object| wire::object(&world.ndfc, kind, object))
        .collect()
}

pub fn create(site: &Site, kind: Kind, body: &Value) -> Result<Value, Refusal> {
    let mut world = site.write();
    world.faults.admit_addition(Device::Ndfc)?;
    let object = wire::parse_object(kind, body)?;
    let vni = wire::id(&world.ndfc, object.vni);
    let reply = json!({format!("{kind} Id"): vni, format!("{kind} Name"): object.name});
    world.ndfc.create(kind, object)?;
    Ok(reply)
}

pub fn create_all(site: &Site, kind: Kind, bodies: &[Value]) -> Result<Response, Refusal> {
    let mut world = site.write();
    world.faults.admit_addition(Device::Ndfc)?;
    let outcomes = bodies.iter().map(|body| {
        let name = body[kind.field("Name")].as_str().unwrap_or_default();
        (name, wire::parse_object(kind, body).and_then(|object| world.ndfc.create(kind, object)))
    });
    Ok(bulk_reply(outcomes, StatusCode::MULTI_STATUS))
}

/// Replaces the template's values, which the switches get at the next deployment.
pub fn update(site: &Site, kind: Kind, name: &str, body: &Value) -> Result<Value, Refusal> {
    let mut world = site.write();
    world.faults.admit_addition(Device::Ndfc)?;
    let new = wire::parse_object(kind, body)?;
    let object = world.ndfc.object_mut(kind, name)?;
    if (&new.name, new.vni, &new.vrf) != (&object.name, object.vni, &object.vrf) {
        return Err(Refusal::bad_request("The name, segment ID and VRF cannot be changed"));
    }
    (object.vlan, object.config) = (new.vlan, new.config);
    for attachment in object.attachments.values_mut() {
        match attachment.state {
            State::Deployed => attachment.state = State::Pending,
            State::InProgress => attachment.disturbed = true,
            State::Absent | State::Pending | State::OutOfSync => {}
        }
    }
    Ok(wire::object(&world.ndfc, kind, world.ndfc.object(kind, name)?))
}

pub fn delete_all(site: &Site, kind: Kind, list: &str) -> Response {
    let mut world = site.write();
    let outcomes = names(list).map(|name| (name, world.ndfc.delete(kind, name)));
    bulk_reply(outcomes, StatusCode::INTERNAL_SERVER_ERROR)
}

fn bulk_reply<'a>(
    outcomes: impl Iterator<Item = (&'a str, Result<(), Refusal>)>,
    on_failure: StatusCode,
) -> Response {
    let (mut successes, mut failures) = (Vec::new(), Vec::new());
    for (name, outcome) in outcomes {
        match outcome {
            Ok(()) => successes.push(json!({"name": name, "message": "", "status": "Success"})),
            Err(Refusal { message, .. }) => {
                failures.push(json!({"name": name, "message": message, "status": "Failed"}));
            }
        }
    }
    let status = if failures.is_empty() { StatusCode::OK } else { on_failure };
    (status, Json(json!({"successList": successes, "failureList": failures}))).into_response()
}
