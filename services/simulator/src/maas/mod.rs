//! Canonical MAAS, API 2.0.

mod form;
mod lifecycle;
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
        Ok(reply) => Json(reply).into_response(),
        // A form's errors are JSON. All others are text.
        Err(Refusal { status, message }) if message.starts_with('{') => {
            (status, [("content-type", "application/json")], message).into_response()
        }
        Err(refusal) => refusal.into_response(),
    }
}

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
    let machine = |system_id| site.inventory.machine(system_id).ok_or_else(not_found);
    match (&head.method, segments.as_slice(), op.as_deref()) {
        (&Method::GET, ["machines"], None) => {
            let world = site.read();
            let listed = select::list(site.inventory, &world, &query)?;
            Ok(listed.into_iter().map(|id| render::machine(&world, id)).collect())
        }
        (&Method::GET, ["machines", id], None) => Ok(render::machine(&site.read(), machine(id)?)),
        (&Method::GET, ["machines", id], Some("query_power_state")) => {
            Ok(json!({"state": render::power_state(&site.read(), machine(id)?)}))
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
