//! What one large order does to the fabric, and to another tenant.

use std::{sync::OnceLock, time::Duration};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::cloud::{Cloud, NodeId, Tenant, between};

pub const FABRIC_ORDER: u32 = 512;
pub const FABRIC_DELAY: Duration = Duration::from_secs(20);

pub const LARGEST_ORDER: u32 = 1024;
/// At most this many single nodes are ordered beside it, one after the other.
const SINGLES: u32 = 63;
pub const FAIRNESS_MACHINES: u32 = LARGEST_ORDER + SINGLES + 1;

#[derive(Serialize)]
pub struct Fabric {
    pub deploys: u32,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct Fairness {
    pub large_order_seconds: f64,
    /// A single node, before the large order.
    pub alone_seconds: f64,
    /// Each single node that was ordered while the large order was under way.
    pub beside_seconds: Vec<f64>,
}

impl Fairness {
    pub fn slowest_seconds(&self) -> f64 {
        self.beside_seconds.iter().copied().fold(0., f64::max)
    }
}

pub async fn fabric(cloud: &mut Cloud) -> Result<Fabric> {
    let tenant = cloud.onboard("large", FABRIC_ORDER).await?;
    cloud.slow_down_fabric(FABRIC_DELAY).await?;
    eprintln!("Ordering {FABRIC_ORDER} nodes from a fabric that deploys in {FABRIC_DELAY:?}");
    let before = deploys(cloud).await?;
    let seconds = time_order(cloud, &tenant, FABRIC_ORDER).await?;
    Ok(Fabric { deploys: deploys(cloud).await? - before, seconds })
}

async fn deploys(cloud: &Cloud) -> Result<u32> {
    #[derive(Deserialize)]
    struct Ndfc {
        deploys: u32,
    }
    Ok(cloud.site.sim.get::<Ndfc>("/devices/ndfc").await?.deploys)
}

pub async fn fairness(cloud: &mut Cloud) -> Result<Fairness> {
    let large = cloud.onboard("large", LARGEST_ORDER).await?;
    let small = cloud.onboard("small", SINGLES + 1).await?;
    let alone_seconds = time_order(cloud, &small, 1).await?;

    eprintln!("Ordering single nodes beside an order of {LARGEST_ORDER}");
    let started = Utc::now();
    // Singles go on through the large order's admission, which holds their flavor's turn.
    let (admitted, mut beside_seconds) = (OnceLock::new(), Vec::new());
    let admit =
        async { large.order(LARGEST_ORDER).await.map(|crowd| admitted.get_or_init(|| crowd)) };
    let beside = async {
        while beside_seconds.len() < SINGLES as usize
            && !admitted.get().is_some_and(|crowd| cloud.inbox.has_all(crowd))
        {
            beside_seconds.push(time_order(cloud, &small, 1).await?);
        }
        Ok(())
    };
    let (crowd, ()) = tokio::try_join!(admit, beside)?;
    ensure!(!beside_seconds.is_empty(), "no single node was ordered beside the large order");
    let large_order_seconds = seconds_to_active(cloud, crowd, started).await?;
    Ok(Fairness { large_order_seconds, alone_seconds, beside_seconds })
}

async fn time_order(cloud: &mut Cloud, tenant: &Tenant, count: u32) -> Result<f64> {
    let started = Utc::now();
    seconds_to_active(cloud, &tenant.order(count).await?, started).await
}

async fn seconds_to_active(
    cloud: &mut Cloud,
    nodes: &[NodeId],
    started: DateTime<Utc>,
) -> Result<f64> {
    let activations = cloud.inbox.await_active(nodes).await?;
    let last = activations.iter().map(|it| it.received_at).max().context("no node was ordered")?;
    Ok(between(started, last).as_secs_f64())
}
