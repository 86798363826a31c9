//! Canonical MAAS, API 2.0.

mod form;
mod lifecycle;
mod meddling;
mod oauth;
mod region;
mod render;
mod select;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde_json::{Value, json};

use self::form::Form;
use self::lifecycle::Lifecycle;
pub use self::lifecycle::resume;
pub use self::meddling::{Meddling, meddle};
use self::oauth::Nonces;
pub use self::region::Region;
pub use self::render::dump;
use crate::faults::Device;
use crate::http::{Refusal, Routes, SiteState};
use crate::inventory::MachineId;
use crate::world::Site;

const BASE: &str = "/MAAS/api/2.0/";

pub fn routes() -> Routes {
    // An operation is named in the query as often as in the path, so one handler sorts them out.
    Routes::new().fallback(handle).layer(Extension(Arc::new(Nonces::default())))
}

async fn handle(
    State(site): SiteState,
    Extension(nonces): Extension<Arc<Nonces>>,
    request: Request,
) -> Response {
    match answer(&site, &nonces, request).await {
        Ok(Value::String(text)) => text.into_response(),
        Ok(reply) => Json(reply).into_response(),
        // A form's errors are JSON. All others are text.
        Err(Refusal { status, message }) if message.starts_with('{') => {
            (status, [("content-type", "application/json")], message).into_response()
        }
        Err(refusal) => refusal.into_response(),
    }
}

/// A string is sent as text.
async fn answer(site: &Arc<Site>, nonces: &Nonces, request: Request) -> Result<Value, Refusal> {
    let (head, body) = request.into_parts();
    let path = head.uri.path().strip_prefix(BASE).ok_or_else(not_found)?;
    // `op-NAME` takes the place of the empty segment after a resource's final slash.
    let mut segments: Vec<&str> = path.split('/').collect();
    let mut query = Form::from_urlencoded(head.uri.query().unwrap_or_default().as_bytes());
    let op = match segments.pop() {
        Some("") => query.take("op"),
        last => Some(last.and_then(|last| last.strip_prefix("op-")).ok_or_else(not_found)?.into()),
    };

    match (&head.method, segments.as_slice()) {
        (&Method::GET, ["version"]) => return Ok(render::version()),
        (&Method::GET, ["describe"]) => return Ok(render::describe(site.config.listen.maas)),
        _ => oauth::verify(&head.headers, &site.config.credentials.maas_api_key, nonces)?,
    }
    site.read().faults.admit_method(Device::Maas, &head.method)?;
    let machine = |system_id| {
        let id = site.inventory.machine(system_id);
        id.filter(|id| !site.read().maas.record(*id).removed).ok_or_else(not_found)
    };
    match (&head.method, segments.as_slice(), op.as_deref()) {
        (&Method::GET, ["users"], Some("whoami")) => Ok(json!({
            "username": "gpuaas",
            "email": "gpuaas@example.com",
            "is_local": true,
            "is_superuser": !site.read().faults.is_read_only(Device::Maas),
            "resource_uri": format!("{BASE}users/gpuaas/"),
        })),
        (&Method::GET, ["machines"], None) => {
            let world = site.read();
            let listed = select::list(site.inventory, &world, &query)?;
            Ok(listed.into_iter().map(|id| render::machine(&world, id)).collect())
        }
        (&Method::GET, ["machines", id], None) => {
            let id = machine(id)?;
            Ok(render::machine(&site.read(), id))
        }
        (&Method::GET, ["machines", id], Some("query_power_state")) => {
            let id = machine(id)?;
            Ok(json!({"state": render::power_state(&site.read(), id)}))
        }
        (&Method::GET, ["nodes", id, "results", "current-installation"], Some("download")) => {
            installation_log(site, machine(id)?, &query)
        }
        (&Method::GET, ["nodes", id, "devices"], None) => Ok(render::devices(machine(id)?, &query)),
        (&Method::POST, ["machines"], Some("allocate")) => {
            allocate(site, &Form::from_body(&head.headers, body).await?)
        }
        (&Method::POST, ["machines", id], Some(op)) => {
            operate(site, machine(id)?, op, &Form::from_body(&head.headers, body).await?)
        }
        (method, ["machines"] | ["machines", _], op) => Err(unknown_operation(method, op)),
        _ => Err(not_found()),
    }
}

fn installation_log(site: &Site, id: MachineId, query: &Form) -> Result<Value, Refusal> {
    for (field, only) in [("output", "combined"), ("filetype", "txt")] {
        if query.get(field).is_some_and(|given| given != only) {
            return Err(invalid(field, format!("Only {only} is simulated.")));
        }
    }
    render::installation_log(&site.read(), id).map(Value::String).ok_or_else(not_found)
}

fn allocate(site: &Arc<Site>, form: &Form) -> Result<Value, Refusal> {
    let mut world = site.write();
    world.faults.admit_addition(Device::Maas)?;
    let id = select::available(site.inventory, &world, form)?;
    if !form.flag("dry_run")? {
        world.maas.allocate(id, form.get("agent_name"));
    }
    Ok(render::machine(&world, id))
}

fn operate(site: &Arc<Site>, id: MachineId, op: &str, form: &Form) -> Result<Value, Refusal> {
    let mut world = site.write();
    if matches!(op, "deploy" | "power_on") {
        world.faults.admit_addition(Device::Maas)?;
    }
    let mut machine = Lifecycle::new(site, &mut world, id);
    match op {
        "deploy" => machine.deploy(form),
        "release" => machine.release(form),
        "abort" => machine.abort(),
        "mark_broken" => machine.mark_broken(form),
        "mark_fixed" => machine.mark_fixed(),
        "power_on" => machine.power_on(form),
        "power_off" => machine.power_off(form),
        "set_workload_annotations" => machine.annotate(form),
        _ => Err(unknown_operation(&Method::POST, Some(op))),
    }?;
    Ok(render::machine(&world, id))
}

fn not_found() -> Refusal {
    Refusal::not_found("Not Found")
}

fn unknown_operation(method: &Method, op: Option<&str>) -> Refusal {
    let op = op.unwrap_or("None");
    Refusal::bad_request(format!("Unrecognised signature: method={method} op={op}"))
}

/// The refusal of one field of a form.
fn invalid(field: &str, message: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, json!({field: [message.into()]}).to_string())
}
