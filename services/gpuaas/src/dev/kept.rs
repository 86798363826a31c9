//! A client's certificate, which dev mode keeps fresh as `gpuaas pki keep` would.

use std::{
    convert::Infallible,
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::Context;
use mesh::{keeper::Renewed, trust};
use pki::{Credentials, Profile, SigningRequest};
use site_manager::Config;
use tokio::task::JoinSet;
use tracing::instrument::WithSubscriber;

use super::{plan::Plan, stack::CA};
use crate::{
    certificates::{Holder, issue, keep},
    link::{self, Link},
    saved,
};

/// The renewing ends when this is dropped.
pub struct Kept {
    pub credentials: Credentials,
    pub log: PathBuf,
    _keeping: JoinSet<Infallible>,
}

impl Kept {
    /// `authority` is site-manager's settings.
    pub fn start(
        dir: &Path,
        plan: &Plan,
        holder: Holder,
        authority: Config,
    ) -> anyhow::Result<Self> {
        let (bundle, log) = (dir.join(CA), dir.join(format!("logs/{}.log", holder.name())));
        let roots = saved::roots(&bundle)?;
        let keeper = keep::load(&dir.join("pki"), &holder, &roots)?;
        let credentials = keeper.credentials().clone();
        let link = Link::new(&link::url(&plan.sites_url())?, &roots, Some(&credentials))?;
        let profile = Profile::Member(holder.identity().context("a listener is no client")?);

        // The services share ca.pem and keep it, so it is only read here.
        let reloading = trust::reload(roots, bundle);
        let keeping = async move {
            tokio::select! {
                never = reloading => never,
                never = keeper.renew(|own| renew(&authority, &link, &profile, own)) => never,
            }
        };
        let writer = File::options().create(true).append(true).open(&log)?;
        let logger = tracing_subscriber::fmt().json().flatten_event(true).with_writer(writer);
        let mut tasks = JoinSet::new();
        tasks.spawn(keeping.with_subscriber(logger.finish()));
        Ok(Self { credentials, log, _keeping: tasks })
    }
}

async fn renew(
    authority: &Config,
    link: &Link,
    profile: &Profile,
    own: Credentials,
) -> anyhow::Result<Renewed> {
    if can_verify_listener(authority) {
        return Ok(keep::ask(link, own).await?.certificate.into());
    }
    // With the same key it stays in its lineage, and so a revocation still holds.
    let request = SigningRequest::from_pem(&own.signing_request()?)?;
    let ca = issue::open(authority).await?;
    Ok(ca.issue(&request, profile, "gpuaas dev").await.context("cannot issue it")?.into())
}

/// Whether the sites' listener is surely under ca.pem, and has the address that we know it by.
fn can_verify_listener(Config { vault, credentials_manager, sites, .. }: &Config) -> bool {
    vault.is_none()
        && credentials_manager.is_none()
        && sites.certificate.is_none()
        && sites.hosts.iter().any(|host| host == "127.0.0.1")
}
