//! What a cluster takes beyond its nodes.

use std::{path::Path, time::Duration};

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::cloud::{Cloud, PATIENCE, PROJECT};
use crate::{
    api::Page,
    audit::clusters::{CLUSTERS, Cluster, ClusterState},
};

pub const WORKERS: u32 = 256;
const CONTROL_PLANE: u32 = 3;
const NODES: u32 = WORKERS + CONTROL_PLANE;

#[derive(Serialize)]
pub struct Clusters {
    /// From the request until ACTIVE: of a plain order of as many nodes, and of the cluster.
    pub order_seconds: f64,
    pub cluster_seconds: f64,
}

/// On a real API server, scheduler and etcd.
pub async fn measure(gpuaas: &Path) -> Result<Clusters> {
    let settings =
        json!({"prometheus": false, "simulator": {"kubernetes": {"api_server": "real"}}});
    Cloud::with_settings(gpuaas, 2 * NODES + 2, settings, async |cloud| {
        let tenant = cloud.onboard("clustered", 2 * NODES + 2).await?;
        let (api, mut body) = (
            &tenant.api,
            json!({"tenant_id": tenant.id, "project_id": PROJECT, "flavor": "h100-8"}),
        );
        let mut build = async |name: &str, control_plane: u32, workers: u32| {
            (body["cluster_name"], body["control_plane_count"], body["worker_count"]) =
                (name.into(), control_plane.into(), workers.into());
            let started = Instant::now();
            let id = api.post(CLUSTERS, &body).await?.json::<Cluster>()?.cluster_id;
            loop {
                // The list leaves the nodes out, and so costs little.
                match api
                    .read::<Page<Cluster>>(CLUSTERS)
                    .await?
                    .items
                    .iter()
                    .find(|it| it.cluster_id == id)
                {
                    Some(it) if it.state == ClusterState::Active => return Ok(started.elapsed()),
                    Some(it)
                        if it.state == ClusterState::Provisioning
                            && started.elapsed() < PATIENCE => {}
                    other => bail!("the cluster went wrong: {other:?}"),
                }
                sleep(Duration::from_millis(200)).await;
            }
        };
        let started = Instant::now();
        cloud.inbox.await_active(&tenant.order(NODES).await?).await?;
        let order_seconds = started.elapsed().as_secs_f64();
        // The first installs the programs.
        build("first", 1, 1).await?;
        let cluster_seconds = build("large", CONTROL_PLANE, WORKERS).await?.as_secs_f64();
        Ok(Clusters { order_seconds, cluster_seconds })
    })
    .await
}
