//! How long a large order waits for its machines to be chosen and claimed.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    cloud::{Cloud, NodeId},
    latency::Latency,
};

pub const ORDER: u32 = 512;
const ROUNDS: u32 = 3;
/// As the simulator cables them.
const MACHINES_PER_LEAF: u32 = 32;

#[derive(Serialize)]
pub struct Placement {
    /// The fewest free machines that an order chose from.
    pub among: u32,
    pub latency: Latency,
}

#[derive(Deserialize)]
struct Order {
    nodes: Vec<Node>,
    groups: BTreeMap<String, u32>,
}

#[derive(Deserialize)]
struct Node {
    node_id: NodeId,
}

/// From sending the request to its whole answer, so quota and the commit count too.
pub async fn measure(gpuaas: &Path, among: u32) -> Result<Placement> {
    let among = among.max(ORDER);
    Cloud::with(gpuaas, among + (ROUNDS - 1) * ORDER, async |cloud| {
        let (tenant, mut times) = (cloud.onboard("placed", ROUNDS * ORDER).await?, Vec::new());
        for _ in 0..ROUNDS {
            let started = Instant::now();
            let answer = tenant.try_order(ORDER).await?;
            times.push(started.elapsed());
            let Order { nodes, groups } = answer.json()?;
            let fewest = ORDER / MACHINES_PER_LEAF;
            ensure!(
                groups.len() == fewest as usize,
                "the order is not on {fewest} leaves: {groups:?}"
            );
            cloud
                .inbox
                .await_active(&Vec::from_iter(nodes.into_iter().map(|it| it.node_id)))
                .await?;
        }
        Ok(Placement { among, latency: Latency::of(times)? })
    })
    .await
}
