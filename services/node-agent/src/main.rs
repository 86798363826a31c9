//! `gpuaas-agent`: enrols this machine with the control plane, and runs the tasks that it signs.

mod dcgm;
mod hardware;
mod linux;
mod mounts;
mod program;
mod system;
mod terminal;
mod upgrade;
mod users;

use std::path::{Path, PathBuf};
use std::time::Duration;

use agent::Bootstrap;
use anyhow::Context;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::linux::Linux;
use crate::upgrade::Installation;

/// Enrols this machine with gpuaas, and runs the tasks that gpuaas signs.
#[derive(Parser)]
#[command(name = "gpuaas-agent")]
#[command(version = option_env!("GPUAAS_VERSION").unwrap_or(env!("CARGO_PKG_VERSION")))]
struct Arguments {
    /// The bootstrap file that cloud-init wrote.
    #[arg(long, value_name = "FILE", default_value = Bootstrap::PATH)]
    config: PathBuf,
    /// Where the node's key and certificate are kept.
    #[arg(long, value_name = "FILE", default_value = "/var/lib/gpuaas/agent-state.json")]
    state: PathBuf,
    /// Where sysfs is mounted.
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    sysfs: PathBuf,
    /// How often the hardware and the exporters are looked at.
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    check_every: Duration,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments { config, state, sysfs, check_every } = Arguments::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    tracing_subscriber::fmt().json().with_env_filter(filter).with_writer(std::io::stderr).init();

    let bootstrap = read(&config).with_context(|| format!("cannot use {}", config.display()))?;
    let installation = Installation::find().context("cannot read the agent's own program")?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = agent::run(bootstrap, Linux { state, sysfs, check_every, installation }) => {
            outcome?;
            tracing::info!("nothing is left to do");
        }
        _ = terminate.recv() => {}
    }
    Ok(())
}

fn read(path: &Path) -> anyhow::Result<Bootstrap> {
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}
