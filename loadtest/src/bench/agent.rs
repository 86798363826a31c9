//! The most memory that the real agent ever has resident.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{cloud::Cloud, resources};
use crate::site::RealHost;

const GPU_MACHINE: &str = "m00004";
const BOOT_LOGS: usize = 100;

/// It enrols, and then fetches the boot log, which is the task with the largest result.
pub async fn peak_mib(gpuaas: &Path) -> Result<f64> {
    Cloud::with(gpuaas, 1, async |cloud| {
        cloud.site.sim.break_machine(GPU_MACHINE, "no_agent").await?;
        let nodes = cloud.onboard("real", 1).await?.order(1).await?;
        let host = RealHost::of(&cloud.site, gpuaas, GPU_MACHINE).await?;
        let agent = host.start()?;
        cloud.inbox.await_active(&nodes).await?;
        let (operator, path) = (
            cloud.site.operator().await?,
            format!("/api/baremetal-manager/{}/boot-log", nodes[0].0),
        );
        for _ in 0..BOOT_LOGS {
            let log: Value = operator.read(&path).await?;
            ensure!(log["boot"] != "", "the agent sent no log: {}", log["problems"]);
        }
        resources::peak_mib(agent.id().context("the agent has ended")?)
    })
    .await
}
