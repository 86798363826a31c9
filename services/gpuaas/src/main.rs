//! The one binary: the client commands, every service, the tools that run beside them, and dev mode.

mod access;
mod audit;
mod backups;
mod certificates;
mod cluster_agent;
#[cfg(feature = "dev")]
mod demo;
#[cfg(feature = "dev")]
mod dev;
mod link;
mod migrate;
mod permissions;
mod process;
mod restore;
mod saved;
mod serve;
mod site;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

/// The system's allocator would take a quarter of the services' time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The control plane of a GPU cloud.
#[derive(Parser)]
#[command(name = "gpuaas", version = edge::VERSION, after_help = cli::examples![
    "tenant create acme --projects lab",
    "node order h100-8 --name train",
    "node shell train",
    "apply -f training.yaml",
])]
enum Command {
    #[command(flatten)]
    Client(Box<cli::Invocation<cli::Command>>),
    /// Manage remote sites, or act as one.
    #[command(subcommand)]
    Site(site::Command),
    /// Search, verify or export the audit log.
    #[command(subcommand)]
    Audit(audit::Command),
    /// Print the script with which a shell completes commands and flags.
    #[command(after_help = "Example:\n  source <(gpuaas completion bash)")]
    Completion { shell: Shell },
    /// Run one service until SIGINT or SIGTERM.
    Serve(Box<serve::Options>),
    /// Bring one service's database up to this release, and exit.
    Migrate(migrate::Options),
    /// Write an encrypted copy of every database and of the CA to S3.
    Backup(backups::Options),
    /// Bring the site back from a backup.
    Restore(restore::Options),
    /// Manage the internal certificate authority.
    #[command(subcommand)]
    Pki(certificates::Command),
    /// Report on a Kubernetes cluster, from a pod in it.
    ClusterAgent(cluster_agent::Options),
    /// Do nothing until SIGINT or SIGTERM. It keeps a pod open for `kubectl exec`.
    #[command(hide = true)]
    Pause,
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
    run(Command::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// The client commands report their own errors, with an exit code for each kind.
async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Client(command) => return Ok(command.run().await),
        Command::Site(site::Command::Client(command)) => return Ok(command.run().await),
        Command::Audit(audit::Command::Client(command)) => return Ok(command.run().await),
        Command::Completion { shell } => cli::print(&completion(shell)?),
        Command::Serve(options) => serve::run(*options).await,
        Command::Migrate(options) => migrate::run(options).await,
        Command::Backup(options) => backups::run(options).await,
        Command::Restore(options) => restore::run(options).await,
        Command::Pki(command) => certificates::run(command).await,
        Command::Site(site::Command::Join(options)) => site::run(*options).await,
        Command::ClusterAgent(options) => cluster_agent::run(options).await,
        Command::Audit(audit::Command::Stored(command)) => audit::run(*command).await,
        Command::Pause => process::until_stopped(std::future::pending()).await,
        Command::Openapi => cli::print(&format!("{:#}\n", edge::openapi()?)),
        Command::Asyncapi => cli::print(&format!("{:#}\n", edge::asyncapi())),
        Command::Permissions => cli::print(&permissions::page()?),
        Command::EmergencyAccount(account) => account.run(),
        Command::PurgeCache(purge) => purge.run().await,
        #[cfg(feature = "dev")]
        Command::Dev(options) => dev::run(options).await,
        #[cfg(feature = "dev")]
        Command::Demo(options) => demo::run(options).await,
    }?;
    Ok(ExitCode::SUCCESS)
}

fn completion(shell: Shell) -> anyhow::Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "gpuaas", &mut script);
    Ok(String::from_utf8(script)?)
}
