//! `gpuaas pki secrets`: certificates for pods, which keep no file from one start to the next.

mod namespace;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use domain::time;
use pki::{Credentials, Roots, files};
use site_manager::{Ca, Config};

use self::namespace::{Contents, Namespace};
use super::{
    BUNDLE, Holder,
    issue::{self, Order},
};
use crate::process;

/// What the CA's own Secret holds. `ca.key` may be missing, for an offline root.
const AUTHORITY_FILES: [&str; 4] = [BUNDLE, "ca.key", "issuer.pem", "issuer.key"];

// The keys that cert-manager uses, so that a pod mounts either kind of Secret alike.
const CHAIN: &str = "tls.crt";
const KEY: &str = "tls.key";
const ROOTS: &str = "ca.crt";

#[derive(clap::Args)]
pub struct Options {
    /// site-manager's TOML file. Its [kubernetes] section says where the Secrets are.
    #[arg(long, short, env = "GPUAAS_CONFIG")]
    config: Option<PathBuf>,
    /// The Secrets are named PREFIX-NAME-tls, and the CA's PREFIX-ca.
    #[arg(long, default_value = "gpuaas")]
    prefix: String,
    /// If the database has no CA yet, take it from PREFIX-ca, which is made if it is missing.
    #[arg(long)]
    bootstrap: bool,
    /// For `api`: a name or address under which clients reach it. Repeat it for more.
    #[arg(long = "host", value_name = "HOST")]
    hosts: Vec<String>,
    /// Each is a service's name, `portal`, `client/NAME` or `api`.
    #[arg(value_name = "NAME", required = true)]
    holders: Vec<Holder>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    process::start_logging();
    let Options { config, prefix, bootstrap, hosts, holders } = options;
    let mut config: Config = mesh::config::load(config.as_deref())?;
    config.validate()?;
    let namespace = Namespace::connect(&config.kubernetes).await?;
    let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
    config.mesh.pki_dir = scratch.path().to_owned();

    let ca = match issue::open(&config).await {
        // It looks for the CA's files only when its database has none.
        Err(error) if matches!(error.downcast_ref(), Some(pki::Error::File { .. })) => {
            ensure!(bootstrap, "site-manager's database has no CA; restore it, or add --bootstrap");
            let name = format!("{prefix}-ca");
            provide_authority(&namespace, &name, &config).await?;
            issue::open(&config).await.with_context(|| format!("cannot use the Secret {name}"))?
        }
        opened => opened?,
    };
    for holder in &holders {
        let name = format!("{prefix}-{}-tls", holder.name());
        let hosts = if matches!(holder, Holder::Api) { &hosts[..] } else { &[] };
        let kept = keep(&namespace, &name, &ca, holder, hosts).await;
        kept.with_context(|| format!("cannot keep the Secret {name}"))?;
    }
    Ok(())
}

/// Puts the CA's files into `mesh.pki_dir`. A new CA is saved first, so that nothing comes to rest
/// on a key that was lost.
async fn provide_authority(
    namespace: &Namespace,
    name: &str,
    config: &Config,
) -> anyhow::Result<()> {
    let dir = &config.mesh.pki_dir;
    if let Some(contents) = namespace.read(name).await? {
        for (file, text) in contents.iter().filter(|it| AUTHORITY_FILES.contains(&it.0.as_str())) {
            files::write_private(&dir.join(file), text)?;
        }
        return Ok(());
    }
    pki::init(dir, &config.sites.hosts)?;
    namespace.write(name, read(dir, AUTHORITY_FILES.map(|file| (file, file)))?).await?;
    tracing::info!(secret = name, "made the CA");
    Ok(())
}

async fn keep(
    namespace: &Namespace,
    name: &str,
    ca: &Ca,
    holder: &Holder,
    hosts: &[String],
) -> anyhow::Result<()> {
    let (bundle, present) = (ca.bundle(), namespace.read(name).await?.unwrap_or_default());
    let mut next = if is_fresh(&present, holder, hosts, &Roots::from_pem(&bundle)?) {
        present.clone()
    } else {
        issue(ca, holder, hosts).await?
    };
    next.insert(ROOTS.to_owned(), bundle);
    if next != present {
        namespace.write(name, next).await?;
        tracing::info!(secret = name, "wrote the Secret");
    }
    Ok(())
}

/// For half of its life. A running service would renew it after 70%, and only in its memory.
fn is_fresh(secret: &Contents, holder: &Holder, hosts: &[String], roots: &Roots) -> bool {
    let (Some(chain), Some(key)) = (secret.get(CHAIN), secret.get(KEY)) else { return false };
    let Ok(credentials) = Credentials::from_pem(chain, key) else { return false };
    let leaf = credentials.leaf();
    leaf.identity == holder.identity()
        && hosts.iter().all(|host| leaf.hosts.contains(host))
        && time::now() < leaf.not_before + (leaf.not_after - leaf.not_before) / 2
        && roots.vouch_for(chain).is_ok()
        && !credentials.is_due(roots)
}

async fn issue(ca: &Ca, holder: &Holder, hosts: &[String]) -> anyhow::Result<Contents> {
    let dir = tempfile::tempdir()?;
    Order::new(holder, hosts.to_vec(), None, dir.path())?.fill(ca).await?;
    let [chain, key] = ["pem", "key"].map(|extension| format!("{}.{extension}", holder.name()));
    read(dir.path(), [(CHAIN, &*chain), (KEY, &*key)])
}

/// Each entry is a key of the Secret, and the file that holds its value.
fn read<const N: usize>(dir: &Path, entries: [(&str, &str); N]) -> anyhow::Result<Contents> {
    let read = |(key, file): (&str, &str)| Ok((key.to_owned(), files::read(&dir.join(file))?));
    entries.into_iter().map(read).collect()
}
