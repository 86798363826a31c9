//! The control routes of clusters: their truth, their faults, and what their users do in them.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, RawQuery, State};
use axum::http::{Method, StatusCode};
use axum::routing::{any, get, post};
use chrono::Utc;
use cluster_agent::Api;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Client, Keys};
use super::slurm::Job;
use super::{Cluster, Fault, kubelets};
use crate::control::Reply;
use crate::http::{Refusal, Routes, SiteState, parse_json};
use crate::world::Site;

pub fn routes() -> Routes {
    Routes::new()
        .route("/clusters", get(clusters).post(found))
        .route("/clusters/{name}", get(cluster))
        .route("/clusters/{name}/faults", post(fault))
        .route("/clusters/{name}/apply", post(apply))
        .route("/clusters/{name}/proxy/{*path}", any(proxy))
        .route("/clusters/{name}/jobs", post(submit))
        .route("/clusters/{name}/jobs/{id}/cancel", post(cancel))
}

async fn clusters(State(site): SiteState) -> Json<Value> {
    let items = site
        .read()
        .clusters
        .iter()
        .map(|(name, it)| json!({"name": name, "ended": it.ended, "foreign": it.foreign}))
        .collect::<Value>();
    Json(json!({"items": items}))
}

async fn cluster(State(site): SiteState, Path(name): Path<String>) -> Reply {
    let world = site.read();
    let cluster = world.clusters.get(&name).ok_or_else(|| absent(&name))?;
    Ok(Json(json!({
        "ended": cluster.ended,
        "has_quorum": world.serving(&name).is_ok(),
        "etcd": cluster.etcd.iter().map(|member| &*member.name).collect::<Value>(),
        "releases": cluster.releases,
        "jobs": cluster.slurm.jobs,
        "history": cluster.history,
    })))
}

/// One that was built elsewhere, and has no nodes until some are applied.
async fn found(State(site): SiteState) -> Reply {
    let (name, keys) =
        (format!("foreign-{}", uuid::Uuid::new_v4()), Keys::generate().map_err(failed)?);
    site.write().clusters.insert(
        name.clone(),
        Cluster { foreign: true, endpoint: "192.0.2.10:6443".into(), keys, ..Cluster::default() },
    );
    kubelets::start(&site, &name);
    Client::of(&site, &name).await.map_err(failed)?;
    change(&site, &name, |cluster| {
        Ok(json!({"name": name, "kubeconfig": cluster.admin_kubeconfig()}))
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FaultRequest {
    kind: Fault,
}

async fn fault(State(site): SiteState, Path(name): Path<String>, body: Bytes) -> Reply {
    let FaultRequest { kind } = parse_json(&body)?;
    change(&site, &name, |cluster| {
        cluster.fault = kind;
        Ok(json!({"kind": kind}))
    })
}

async fn apply(State(site): SiteState, Path(name): Path<String>, body: Bytes) -> Reply {
    let client = Client::of(&site, &name).await.map_err(|_| absent(&name))?;
    client.apply(&parse_json(&body)?).await.map_err(failed).map(|()| Json(json!({})))
}

/// As its administrator.
async fn proxy(
    State(site): SiteState,
    Path((name, path)): Path<(String, String)>,
    (method, RawQuery(query)): (Method, RawQuery),
    body: Bytes,
) -> Result<(StatusCode, String), Refusal> {
    let client = Client::of(&site, &name).await.map_err(|_| absent(&name))?;
    let body: Option<Value> = (!body.is_empty()).then(|| parse_json(&body)).transpose()?;
    let reply = client
        .send(method, &format!("/{path}?{}", query.unwrap_or_default()), body.as_ref())
        .await
        .map_err(failed)?;
    Ok((StatusCode::from_u16(reply.status).unwrap_or_default(), reply.body))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Submission {
    node: String,
    gpus: u8,
    /// How long it has run by now.
    #[serde(default)]
    age: u32,
    /// How long it runs in all. Without it, until it is cancelled.
    seconds: Option<u32>,
}

async fn submit(State(site): SiteState, Path(name): Path<String>, body: Bytes) -> Reply {
    let Submission { node, gpus, age, seconds } = parse_json(&body)?;
    let start = Utc::now().timestamp() - i64::from(age);
    change(&site, &name, |cluster| {
        if !cluster.releases.contains_key("slurm") || !cluster.nodes.contains_key(&node) {
            return Err(Refusal::conflict(format!("no Slurm has the node {node}")));
        }
        cluster.slurm.jobs.push(Job {
            node,
            gpus: gpus.into(),
            start,
            end: seconds.map(|it| start + i64::from(it)),
        });
        Ok(json!({"id": cluster.slurm.jobs.len()}))
    })
}

async fn cancel(State(site): SiteState, Path((name, id)): Path<(String, usize)>) -> Reply {
    change(&site, &name, |cluster| {
        let job = cluster
            .slurm
            .jobs
            .get_mut(id.wrapping_sub(1))
            .ok_or_else(|| Refusal::not_found(format!("there is no job {id}")))?;
        job.cancel(Utc::now().timestamp());
        Ok(json!(job))
    })
}

fn change(
    site: &Site,
    name: &str,
    change: impl FnOnce(&mut Cluster) -> Result<Value, Refusal>,
) -> Reply {
    let mut world = site.write();
    site.api_servers.wake(name);
    change(world.clusters.get_mut(name).ok_or_else(|| absent(name))?).map(Json)
}

fn absent(name: &str) -> Refusal {
    Refusal::not_found(format!("no cluster named {name} is running"))
}

fn failed(error: anyhow::Error) -> Refusal {
    Refusal::conflict(format!("{error:#}"))
}
