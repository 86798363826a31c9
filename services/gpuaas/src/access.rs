//! The commands for those who look after access: emergency accounts, the permission table, and
//! the purge of a tenant's cache.

use std::{fmt::Write, path::PathBuf};

use domain::{Permission, ProviderName, Role, TenantId};
use orbiter_auth::model::{Secret, SecretKind};
use proto::{Access, Rpc};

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

/// The page `docs/permissions.md`.
pub fn permissions() -> anyhow::Result<String> {
    let mut page = String::from(
        "# Permissions\n\n\
         `gpuaas permissions` writes this page from the role map and the contract.\n\n\
         Platform Super Admin holds every permission. Provider Admin acts on one provider's sites, \
         Tenant roles in their whole tenant, and Cell roles in their project. No service account holds a sensitive permission, and \
         [one setting](identity.md#second-factors) asks for a second factor on all of them.\n\n",
    );
    let roles = || Role::ALL.iter().filter(|&&role| role != Role::PlatformSuperAdmin);
    let row = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let heads = ["Permission".to_owned(), "Sensitive".to_owned()];
    page += &row(heads.into_iter().chain(roles().map(Role::to_string)).collect());
    writeln!(page, "|---|{}", ":-:|".repeat(roles().count() + 1))?;
    for &permission in Permission::ALL {
        let marks = roles().map(|role| role.grants(permission));
        let marks = [permission.is_sensitive()].into_iter().chain(marks);
        let marks = marks.map(|mark| if mark { "✓" } else { "" }.to_owned());
        page += &row([format!("`{permission}`")].into_iter().chain(marks).collect());
    }

    page += "\n## Routes\n\n| Permission | Routes |\n|---|---|\n";
    let contract = Rpc::all()?;
    for &permission in Permission::ALL {
        let rpcs = contract.iter().filter(|rpc| rpc.access == Access::User(permission));
        let routes: Vec<_> = rpcs.filter_map(Rpc::route).map(|it| format!("`{it}`")).collect();
        let routes = match permission {
            Permission::OwnersManage => {
                "Any that appoint or restrict a Tenant Super Administrator".into()
            }
            _ if routes.is_empty() => "None yet".into(),
            _ => routes.join("<br>"),
        };
        page += &row(vec![format!("`{permission}`"), routes]);
    }
    Ok(page)
}
