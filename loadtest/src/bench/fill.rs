//! Fills a site: many tenants order at once, and the clock runs until every node is `ACTIVE`.

use anyhow::{Context, Result};
use chrono::Utc;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::{
    cloud::{Cloud, NodeId, Tenant, between},
    latency::Latency,
    resources::Shares,
};

/// The same on a site of any size, so that only the size differs between two fills.
const ORDER: u32 = 100;
/// As many as order from Ironic.
pub const CLIENTS: usize = 8;
const CURVE_POINTS: usize = 100;

#[derive(Serialize)]
pub struct Fill {
    pub nodes: u32,
    pub tenants: usize,
    /// From the first order to the portal's receiving the last webhook.
    pub seconds: f64,
    pub cpu_ms_per_node: Shares,
    pub webhooks: Latency,
    /// Seconds since the first order, and the nodes that the portal then knew to be `ACTIVE`.
    pub curve: Vec<(f64, usize)>,
}

impl Fill {
    pub fn rate(&self) -> f64 {
        f64::from(self.nodes) / self.seconds
    }
}

pub struct Holding {
    pub tenant: Tenant,
    pub nodes: Vec<NodeId>,
}

pub async fn measure(cloud: &mut Cloud, nodes: u32) -> Result<(Fill, Vec<Holding>)> {
    let counts = (0..nodes).step_by(ORDER as usize).map(|taken| ORDER.min(nodes - taken));
    let onboard = async |(number, count)| {
        // A limit, so that it is checked, with room for the orders that follow the fill.
        let tenant = cloud.onboard(&format!("tenant-{number}"), 1_000_000).await?;
        anyhow::Ok((tenant, count))
    };
    let onboarding = stream::iter(counts.enumerate()).map(onboard).buffered(CLIENTS);
    let tenants: Vec<_> = onboarding.try_collect().await?;

    eprintln!("Ordering {nodes} nodes for {} tenants", tenants.len());
    let (cpu_before, started) = (cloud.processes.cpu()?, Utc::now());
    let order = async |(tenant, count): (Tenant, u32)| {
        anyhow::Ok(Holding { nodes: tenant.order(count).await?, tenant })
    };
    let holdings: Vec<_> =
        stream::iter(tenants).map(order).buffer_unordered(CLIENTS).try_collect().await?;
    eprintln!("  accepted after {:.1?}", between(started, Utc::now()));
    let ordered: Vec<_> = holdings.iter().flat_map(|holding| holding.nodes.clone()).collect();
    let activations = cloud.inbox.await_active(&ordered).await?;
    let cpu = cloud.processes.cpu()?.since(&cpu_before);

    let arrivals = activations.iter().map(|it| between(started, it.received_at).as_secs_f64());
    let curve = curve(arrivals.collect());
    let fill = Fill {
        nodes,
        tenants: holdings.len(),
        seconds: curve.last().context("no node was ordered")?.0,
        cpu_ms_per_node: cpu.times(1e3 / f64::from(nodes)),
        webhooks: Latency::of(activations.iter().map(|it| it.webhook_delay()))?,
        curve,
    };
    eprintln!("  all ACTIVE after {:.1} s: {:.1} nodes a second", fill.seconds, fill.rate());
    Ok((fill, holdings))
}

/// Thins out the times of arrival to a running count, which ends with the last of them.
pub fn curve(mut arrivals: Vec<f64>) -> Vec<(f64, usize)> {
    arrivals.sort_by(f64::total_cmp);
    let (total, step) = (arrivals.len(), arrivals.len().div_ceil(CURVE_POINTS));
    let points = arrivals.into_iter().zip(1..);
    points.filter(|&(_, count)| count == 1 || count % step == 0 || count == total).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_curve_keeps_the_first_arrival_and_the_last() {
        let curve = curve((1..=1001).rev().map(f64::from).collect());
        assert_eq!((curve.first(), curve.last()), (Some(&(1., 1)), Some(&(1001., 1001))));
        assert!(curve.len() <= CURVE_POINTS + 2);
    }
}
