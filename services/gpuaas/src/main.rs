//! The one binary: every service, the commands for certificates and sites, dev mode and the demo.

mod access;
mod audit;
mod certificates;
mod cluster_agent;
#[cfg(feature = "dev")]
mod demo;
#[cfg(feature = "dev")]
mod dev;
mod doctor;
mod link;
mod process;
mod saved;
mod serve;
mod site;

use std::{io::Write, process::ExitCode};

use clap::Parser;

/// The system's allocator would take a quarter of the services' time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The control plane of a GPU cloud.
#[derive(Parser)]
#[command(name = "gpuaas", version)]
enum Command {
    /// Run one service until SIGINT or SIGTERM.
    Serve(Box<serve::Options>),
    /// Manage the internal certificate authority.
    #[command(subcommand)]
    Pki(certificates::Command),
    /// Act as a remote site.
    #[command(subcommand)]
    Site(site::Command),
    /// Report on a Kubernetes cluster, from a pod in it.
    ClusterAgent(cluster_agent::Options),
    /// Check that a site's devices are reachable, known and safe for tenants.
    Doctor(doctor::Options),
    /// Verify or export the audit log.
    #[command(subcommand)]
    Audit(audit::Command),
    /// Print the OpenAPI document of the REST API.
    Openapi,
    /// Print the AsyncAPI document of the events.
    Asyncapi,
    /// Print what each role may do, as Markdown.
    Permissions,
    /// Make the secret of an account for when the identity provider is down.
    EmergencyAccount(access::EmergencyAccount),
    /// Delete all of one tenant's keys in Redis.
    PurgeCache(access::PurgeCache),
    /// Run everything on loopback, with real stores and a simulated data centre.
    #[cfg(feature = "dev")]
    Dev(dev::Options),
    /// Play the portal from onboarding to invoice, on a stack of its own.
    #[cfg(feature = "dev")]
    Demo(demo::Options),
}

const LOOPBACK_HOSTS: [&str; 2] = ["localhost", "127.0.0.1"];

#[tokio::main]
async fn main() -> ExitCode {
    match run(Command::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(options) => serve::run(*options).await,
        Command::Pki(command) => certificates::run(command).await,
        Command::Site(command) => site::run(command).await,
        Command::ClusterAgent(options) => cluster_agent::run(options).await,
        Command::Doctor(options) => doctor::run(options).await,
        Command::Audit(command) => audit::run(command).await,
        Command::Openapi => Ok(writeln!(std::io::stdout(), "{:#}", edge::openapi()?)?),
        Command::Asyncapi => Ok(writeln!(std::io::stdout(), "{:#}", edge::asyncapi())?),
        Command::Permissions => Ok(write!(std::io::stdout(), "{}", access::permissions()?)?),
        Command::EmergencyAccount(account) => account.run(),
        Command::PurgeCache(purge) => purge.run().await,
        #[cfg(feature = "dev")]
        Command::Dev(options) => dev::run(options).await,
        #[cfg(feature = "dev")]
        Command::Demo(options) => demo::run(options).await,
    }
}
