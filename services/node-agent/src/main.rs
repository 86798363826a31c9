//! `gpuaas-agent`: enrols this machine with the control plane, and runs the tasks that it signs.

mod linux;

use std::path::{Path, PathBuf};

use agent::Bootstrap;
use anyhow::Context;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::linux::Linux;

/// Enrols this machine with gpuaas, and runs the tasks that gpuaas signs.
#[derive(Parser)]
#[command(name = "gpuaas-agent", version)]
struct Arguments {
    /// The bootstrap file that cloud-init wrote.
    #[arg(long, value_name = "FILE", default_value = Bootstrap::PATH)]
    config: PathBuf,
    /// Where the node's key and certificate are kept.
    #[arg(long, value_name = "FILE", default_value = "/var/lib/gpuaas/agent-state.json")]
    state: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments { config, state } = Arguments::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    tracing_subscriber::fmt().json().with_env_filter(filter).with_writer(std::io::stderr).init();

    let bootstrap = read(&config).with_context(|| format!("cannot use {}", config.display()))?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = agent::run(bootstrap, Linux::new(state)) => {
            outcome?;
            tracing::info!("the lease is over");
        }
        _ = terminate.recv() => {}
    }
    Ok(())
}

fn read(path: &Path) -> anyhow::Result<Bootstrap> {
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}
