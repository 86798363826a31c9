//! What a full site costs while nobody asks it anything.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{cloud::Cloud, resources::Shares};
use crate::{api::Api, wait};

const AGENTS_GAUGE: &str = "gpuaas_agents_connected";
/// For the last agents to connect, and the last events to be consumed.
const SETTLING: Duration = Duration::from_secs(5);

#[derive(Serialize)]
pub struct Idle {
    pub agents: u32,
    pub seconds: f64,
    pub percent_of_a_core: Shares,
    pub memory_mib: Shares,
}

pub async fn measure(cloud: &Cloud, agents: u32, duration: Duration) -> Result<Idle> {
    eprintln!("Watching {agents} idle nodes for {duration:?}");
    let settings = cloud.site.settings("baremetal-manager")?;
    let address = settings["mesh"]["admin_listen"].as_str().context("no admin_listen is set")?;
    let admin = Api::new(cloud.site.https()?.build()?, &format!("http://{address}"));
    let all_connected = || async { Ok((connected(&admin).await? == agents).then_some(())) };
    wait::until("every agent to connect", SETTLING * 12, all_connected).await?;
    sleep(SETTLING).await;

    let (before, started) = (cloud.processes.cpu()?, Instant::now());
    sleep(duration).await;
    let (cpu, seconds) = (cloud.processes.cpu()?.since(&before), started.elapsed().as_secs_f64());
    let memory_mib = cloud.processes.memory()?;
    let left = connected(&admin).await?;
    ensure!(left == agents, "only {left} of {agents} agents stayed connected");
    Ok(Idle { agents, seconds, percent_of_a_core: cpu.times(100. / seconds), memory_mib })
}

async fn connected(admin: &Api) -> Result<u32> {
    let metrics = admin.get("/metrics").await?.text;
    let value = metrics.lines().find_map(|line| line.strip_prefix(AGENTS_GAUGE)?.rsplit_once(' '));
    let (_labels, value) = value.with_context(|| format!("/metrics has no {AGENTS_GAUGE}"))?;
    value.parse().with_context(|| format!("{AGENTS_GAUGE} is {value}"))
}
