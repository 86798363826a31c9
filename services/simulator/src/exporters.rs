//! dcgm-exporter and node-exporter on every running machine.
//!
//! A machine's address is only data, so it goes in the path, on the control routes' listener.

mod activity;
mod dcgm;
mod node;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json};
use chrono::Utc;
use serde::Deserialize;
use serde_json::json;

pub use self::activity::Activity;
use self::activity::Load;
use crate::control::{Reply, find_machine};
use crate::host::MachineFault;
use crate::http::{LoseReply, Refusal, Routes, SiteState, patched};

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Exporter {
    Dcgm,
    Node,
}

pub fn control_routes() -> Routes {
    Routes::new()
        .route("/exporters/{host}/{exporter}", get(scrape))
        .route("/machines/{id}/load", post(set_load))
}

async fn scrape(
    State(site): SiteState,
    Path((host, exporter)): Path<(String, Exporter)>,
) -> Result<Response, Refusal> {
    let addressed = host.parse().ok().and_then(|address| site.inventory.machine_at(address));
    let id = addressed.map_or_else(|| find_machine(&site, &host), Ok)?;
    // The time too is read under the lock, or a change of load could make a counter fall.
    let (activity, fault, now) = {
        let world = site.read();
        (world.machine(id).activity(), world.machine(id).fault, Utc::now())
    };
    let is_installed = exporter == Exporter::Node || id.flavor().gpus > 0;
    let Some(activity) = activity.filter(|_| is_installed && fault != MachineFault::Exporter)
    else {
        // The nearest that a shared port comes to refusing the connection.
        return Ok(Extension(LoseReply).into_response());
    };
    let text = match exporter {
        Exporter::Dcgm => dcgm::render(id, &activity, fault, now),
        Exporter::Node => node::render(id, &activity, now),
    };
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response())
}

async fn set_load(State(site): SiteState, Path(id): Path<String>, body: Bytes) -> Reply {
    let id = find_machine(&site, &id)?;
    let mut world = site.write();
    let activity = world.machine_mut(id).activity_mut();
    let activity = activity.ok_or_else(|| Refusal::conflict(format!("{id} runs no system")))?;
    let load: Load = patched(&activity.load, &body)?;
    load.check(id.flavor()).map_err(Refusal::bad_request)?;
    activity.set_load(load, Utc::now());
    Ok(Json(json!(load)))
}

/// Opens a metric family in the text format.
fn family(text: &mut String, name: &str, kind: &str, help: &str) {
    text.push_str(&format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
}
