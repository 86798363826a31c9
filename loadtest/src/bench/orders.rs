//! Single-node orders at a fixed rate, whether or not the earlier ones have been answered.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{TryStreamExt, stream::FuturesUnordered};
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use super::{
    cloud::{Cloud, NodeId, Tenant},
    fill::Holding,
    latency::Latency,
    resources::Shares,
};

pub const PER_SECOND: u32 = 50;
/// One order in this many comes from a tenant whose quota is used up.
const REFUSED_EVERY: u32 = 5;

#[derive(Serialize)]
pub struct Orders {
    pub accepted: Latency,
    pub refused: Latency,
    pub webhooks: Latency,
    /// From the last answer until the last node was `ACTIVE`. It grows if work piles up.
    pub backlog_seconds: f64,
    pub cpu_ms_per_node: Shares,
}

/// How many machines the orders take. The refused tenant holds one too.
pub fn machines(duration: Duration) -> u32 {
    count(duration) - count(duration) / REFUSED_EVERY + 1
}

fn count(duration: Duration) -> u32 {
    (duration.as_secs_f64() * f64::from(PER_SECOND)) as u32
}

pub async fn measure(
    cloud: &mut Cloud,
    holdings: &[Holding],
    duration: Duration,
) -> Result<Orders> {
    let exhausted = cloud.onboard("exhausted", 1).await?;
    cloud.inbox.await_active(&exhausted.order(1).await?).await?;

    eprintln!("Sending {PER_SECOND} orders a second for {duration:?}");
    let (cpu_before, started) = (cloud.processes.cpu()?, Instant::now());
    let send = async |(number, holding): (u32, &Holding)| {
        let due = started + Duration::from_secs(number.into()) / PER_SECOND;
        sleep_until(due).await;
        let node = match number % REFUSED_EVERY {
            0 => be_refused(&exhausted).await.map(|()| None)?,
            _ => holding.tenant.order(1).await?.pop(),
        };
        // From when it was due, so that a late start counts against us too.
        anyhow::Ok((node, due.elapsed()))
    };
    let orders = (1..=count(duration)).zip(holdings.iter().cycle()).map(send);
    let answers: Vec<_> = orders.collect::<FuturesUnordered<_>>().try_collect().await?;

    let answered = Instant::now();
    let nodes: Vec<NodeId> = answers.iter().filter_map(|(node, _)| node.clone()).collect();
    let activations = cloud.inbox.await_active(&nodes).await?;
    let times = |accepted: bool| {
        answers.iter().filter(move |(node, _)| node.is_some() == accepted).map(|(_, time)| *time)
    };
    Ok(Orders {
        accepted: Latency::of(times(true))?,
        refused: Latency::of(times(false))?,
        webhooks: Latency::of(activations.iter().map(|it| it.webhook_delay()))?,
        backlog_seconds: answered.elapsed().as_secs_f64(),
        cpu_ms_per_node: cloud.processes.cpu()?.since(&cpu_before).times(1e3 / nodes.len() as f64),
    })
}

async fn be_refused(tenant: &Tenant) -> Result<()> {
    let answer = tenant.try_order(1).await?;
    ensure!(answer.status == 422, "an order over quota got {}: {}", answer.status, answer.text);
    Ok(())
}
