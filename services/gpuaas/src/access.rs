//! The commands for those who look after access: emergency accounts, and the purge of a
//! tenant's cache.

use std::path::PathBuf;

use domain::{ProviderName, TenantId};
use orbiter_auth::model::{Secret, SecretKind};

#[derive(clap::Args)]
pub struct EmergencyAccount {
    /// Whose it is. The audit log shows this.
    name: ProviderName,
}

#[derive(clap::Args)]
pub struct PurgeCache {
    tenant_id: TenantId,
    /// The edge's settings.
    #[arg(long, short, env = "GPUAAS_CONFIG")]
    config: Option<PathBuf>,
}

impl EmergencyAccount {
    pub fn run(self) -> anyhow::Result<()> {
        let (name, secret) = (self.name, Secret::generate(SecretKind::Emergency)?);
        println!("# Add this to orbiter-auth's settings:");
        println!("[[identity.emergency.accounts]]");
        println!("name = \"{name}\"");
        println!("secret_sha256 = \"{}\"\n", secret.digest().to_hex());
        // Not with the rest, which is meant to be appended to a file.
        eprintln!("Keep these offline. The secret is shown only now.");
        eprintln!("client_id=emergency:{name}");
        eprintln!("client_secret={}", secret.reveal());
        Ok(())
    }
}

impl PurgeCache {
    pub async fn run(self) -> anyhow::Result<()> {
        let config: edge::Config = mesh::config::load(self.config.as_deref())?;
        let deleted = edge::purge(&config.redis, &self.tenant_id).await?;
        println!("Deleted {deleted} keys of tenant {}.", self.tenant_id);
        Ok(())
    }
}
