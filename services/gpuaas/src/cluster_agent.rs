//! `gpuaas cluster-agent`.

use std::path::PathBuf;

use anyhow::Context;
use cluster_agent::{Bootstrap, Https, Token};
use pki::files;
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub struct Options {
    /// The file that the agent's manifest provides.
    #[arg(long, short)]
    config: PathBuf,
    /// The API server's host.
    #[arg(long, env = "KUBERNETES_SERVICE_HOST")]
    host: String,
    /// The API server's port.
    #[arg(long, env = "KUBERNETES_SERVICE_PORT")]
    port: u16,
    /// Holds `token` and `ca.crt`.
    #[arg(long, default_value = "/var/run/secrets/kubernetes.io/serviceaccount")]
    service_account: PathBuf,
}

pub async fn run(Options { config, host, port, service_account }: Options) -> anyhow::Result<()> {
    tracing_subscriber::fmt().json().flatten_event(true).init();
    // Not serde's own error, which may quote the token.
    let bootstrap: Option<Bootstrap> = serde_json::from_str(&files::read(&config)?).ok();
    let bootstrap = bootstrap
        .with_context(|| format!("{} is not the file of an agent's manifest", config.display()))?;
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let (ca, token) =
        (files::read(&service_account.join("ca.crt"))?, Token::File(service_account.join("token")));
    let api = Https::new(&format!("https://{host}:{port}"), &ca, token)?;
    // As a container's first process, it would not end on a signal that it does not handle.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        never = cluster_agent::run(&bootstrap, &api) => match never {},
        _ = terminate.recv() => Ok(()),
    }
}
