//! `gpuaas pki`.

mod holder;
pub mod issue;
pub mod keep;
mod secrets;
mod sign_issuer;

use std::path::PathBuf;

pub use self::holder::Holder;
use crate::LOOPBACK_HOSTS;

/// The trust bundle's file, in any directory of certificates.
pub const BUNDLE: &str = "ca.pem";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create the CA, and first certificates for the services, the API and the portal.
    Init {
        /// Where to write them.
        #[arg(long, default_value = "pki")]
        dir: PathBuf,
        /// A name or address under which clients reach the API. Repeat it for more.
        #[arg(long = "host", value_name = "HOST", default_values = LOOPBACK_HOSTS)]
        hosts: Vec<String>,
    },
    /// Keep the portal's or another client's certificate and roots fresh, until SIGINT or SIGTERM.
    Keep(keep::Options),
    /// Issue a certificate straight from site-manager's database, even while every service is down.
    Issue(issue::Options),
    /// Write certificates into Kubernetes Secrets, wherever one is missing or half spent.
    Secrets(secrets::Options),
    /// Sign the next intermediate with an offline root, and print its chain.
    SignIssuer(sign_issuer::Options),
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Init { dir, hosts } => {
            pki::init(&dir, &hosts)?;
            println!("Wrote the CA and the first certificates to {}.", dir.display());
            println!("With ca.key, site-manager rotates the CA by itself. Or keep it offline.");
            Ok(())
        }
        Command::Keep(options) => keep::run(options).await,
        Command::Issue(options) => issue::run(options).await,
        Command::Secrets(options) => secrets::run(options).await,
        Command::SignIssuer(options) => sign_issuer::run(&options),
    }
}
