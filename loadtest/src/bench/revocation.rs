//! How long a disabled principal's cached passports go on working, on two replicas of everything.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::latency::Latency;
use crate::{
    api::Api,
    site::{Site, Spec, Stack},
};

const ROUNDS: usize = 100;
const FLAVORS: &str = "/api/baremetal-manager/flavors";
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A passport has expired by itself after this long.
const HOPELESS: Duration = Duration::from_secs(70);

pub async fn measure(gpuaas: &Path) -> Result<Latency> {
    let stack = Stack::start(&Spec { replicas: 2, ..Spec::new(gpuaas, 1) }).await?;
    let operator = stack.operator().await?;
    let mut delays = Vec::new();
    for round in 0..ROUNDS {
        delays.push(disable_one(&stack, &operator, &format!("leaver-{round}")).await?);
    }
    Latency::of(delays)
}

/// From sending the request until the last edge refuses.
async fn disable_one(site: &Site, operator: &Api, subject: &str) -> Result<Duration> {
    let principal: Value =
        operator.post("/api/principals", &json!({"subject": subject})).await?.json()?;
    let id = principal["principal_id"].as_str().context("a principal has no id")?;
    let claims = json!({"sub": subject, "roles": ["Platform Super Admin"]});
    let leaver = site.portal()?.bearing(&site.sim.token("platform", claims).await?);
    let edges: Vec<_> = site.manifest.edges.iter().map(|edge| leaver.at(edge)).collect();
    try_join_all(edges.iter().map(|edge| edge.read::<Value>(FLAVORS))).await?;
    // Or else each round would begin at the same point between two of a replica's looks.
    sleep(Duration::from_millis(fastrand::u64(..400))).await;

    let started = Instant::now();
    operator.post(&format!("/api/principals/{id}/disable"), &json!({})).await?.json::<Value>()?;
    // Calls take turns over a service's replicas, so one refusal does not speak for them all.
    let delays = edges.iter().map(async |edge| {
        let (mut admitted_until, mut refusals) = (started.elapsed(), 0);
        while refusals < 4 {
            ensure!(started.elapsed() < HOPELESS, "{subject} is still admitted");
            match edge.get(FLAVORS).await? {
                answer if answer.status == 401 => refusals += 1,
                answer if answer.is_success() => {
                    (admitted_until, refusals) = (started.elapsed(), 0)
                }
                answer => bail!("{subject} was answered {}: {}", answer.status, answer.text),
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(admitted_until)
    });
    try_join_all(delays).await?.into_iter().max().context("the site has no edge")
}
