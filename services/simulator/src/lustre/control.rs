//! The control routes for storage.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::conditions::Server;
use super::coreutils::resolve;
use super::{SshServer, execute_on, reach};
use crate::http::{Refusal, Routes, SiteState, parse_json};

type Reply = Result<Json<Value>, Refusal>;

pub fn control_routes() -> Routes {
    Routes::new()
        .route("/reach/directory", get(reach_directory))
        .route("/lustre/conditions", post(set_conditions))
        .route("/lustre/commands", get(commands))
        .route("/lustre/hosts/{server}", post(open_host))
        .route("/lustre/hosts/{server}/exec", post(exec))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    from: String,
    path: String,
}

async fn reach_directory(State(site): SiteState, Query(question): Query<Question>) -> Reply {
    let Question { from, path } = question;
    let id = site.inventory.machine(&from);
    let id = id.ok_or_else(|| Refusal::not_found(format!("no machine is {from}")))?;
    let (world, path) = (site.read(), resolve(&path));
    let mut ways = reach::roots(&world, id);
    ways.retain(|root| root.holds(&path) && world.lustre.directories.contains_key(&path));
    Ok(Json(json!({
        "reachable": !ways.is_empty(),
        "access": ways.iter().map(|root| root.access).max(),
        "via": ways.iter().map(|root| root.via).collect::<Vec<_>>(),
    })))
}

/// Replaces them all, so an empty object heals.
async fn set_conditions(State(site): SiteState, body: Bytes) -> Reply {
    let conditions = parse_json(&body)?;
    let mut world = site.write();
    world.lustre.set_conditions(conditions);
    Ok(Json(json!(world.lustre.conditions)))
}

async fn commands(State(site): SiteState) -> Json<Value> {
    Json(json!({"count": site.read().lustre.commands}))
}

/// Gives a host a management address, with a key of its own, until the simulator stops.
async fn open_host(State(site): SiteState, Path(server): Path<Server>) -> Reply {
    let open = async {
        let ssh = SshServer::with_new_key(&site.config.dir, server)?;
        let listener = TcpListener::bind((site.config.listen.lustre.ip(), 0)).await?;
        let reply = json!({"address": listener.local_addr()?, "host_key": ssh.public_key()?});
        site.spawn(ssh.run(site.clone(), listener));
        anyhow::Ok(Json(reply))
    };
    open.await.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExecRequest {
    command: String,
    #[serde(default)]
    input: String,
}

async fn exec(State(site): SiteState, Path(server): Path<Server>, body: Bytes) -> Reply {
    let ExecRequest { command, input } = parse_json(&body)?;
    let output = execute_on(&site, server, &command, &input).await;
    let unreachable = || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the host did not answer");
    Ok(Json(json!(output.ok_or_else(unreachable)?)))
}
