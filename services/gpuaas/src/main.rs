//! The one binary: every service, the CA's first certificates, dev mode and the demo.

mod access;
mod audit;
#[cfg(feature = "dev")]
mod demo;
#[cfg(feature = "dev")]
mod dev;
mod serve;

use std::{io::Write, path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};

/// The system's allocator would take a quarter of the services' time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The control plane of a GPU cloud.
#[derive(Parser)]
#[command(name = "gpuaas", version)]
enum Command {
    /// Run one service until SIGINT or SIGTERM.
    Serve(serve::Options),
    /// Manage the internal certificate authority.
    #[command(subcommand)]
    Pki(Pki),
    /// Verify or export the audit log.
    #[command(subcommand)]
    Audit(audit::Command),
    /// Print the OpenAPI document of the REST API.
    Openapi,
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
    Demo,
}

#[derive(Subcommand)]
enum Pki {
    /// Create the CA, and first certificates for the services, the API and the portal.
    Init {
        /// Where to write them.
        #[arg(long, default_value = "pki")]
        dir: PathBuf,
        /// A name or address under which clients reach the API. Repeat it for more.
        #[arg(long = "host", value_name = "HOST", default_values = LOOPBACK_HOSTS)]
        hosts: Vec<String>,
    },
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
        Command::Serve(options) => serve::run(options).await,
        Command::Pki(Pki::Init { dir, hosts }) => {
            pki::init(&dir, &hosts)?;
            println!("Wrote the CA and the first certificates to {}.", dir.display());
            println!("No service needs ca.key: keep it offline.");
            Ok(())
        }
        Command::Audit(command) => audit::run(command).await,
        Command::Openapi => Ok(writeln!(std::io::stdout(), "{:#}", edge::openapi()?)?),
        Command::Permissions => Ok(write!(std::io::stdout(), "{}", access::permissions()?)?),
        Command::EmergencyAccount(account) => account.run(),
        Command::PurgeCache(purge) => purge.run().await,
        #[cfg(feature = "dev")]
        Command::Dev(options) => dev::run(options).await,
        #[cfg(feature = "dev")]
        Command::Demo => demo::run().await,
    }
}
