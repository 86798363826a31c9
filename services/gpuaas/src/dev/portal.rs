//! The portal's side of the API.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::ensure;
use client::Client;
use pki::files;
use site_manager::Config;
use tokio::time::timeout;

use super::{kept::Kept, plan::Plan, stack::CA};
use crate::certificates::Holder;

/// How long a start waits for an expired certificate to be renewed.
const RECOVERY: Duration = Duration::from_secs(30);

pub struct Portal {
    api: String,
    bundle: PathBuf,
    certificate: Kept,
}

impl Portal {
    /// Returns once the certificate is valid. `authority` is site-manager's settings.
    pub async fn start(dir: &Path, plan: &Plan, authority: Config) -> anyhow::Result<Self> {
        let certificate = Kept::start(dir, plan, Holder::Portal, authority)?;
        let renewed = certificate.credentials.swapped();
        ensure!(
            !certificate.credentials.leaf().has_expired()
                || timeout(RECOVERY, renewed).await.is_ok(),
            "the portal's certificate has expired and was not renewed; see {}",
            certificate.log.display()
        );
        Ok(Self { api: plan.api_url(), bundle: dir.join(CA), certificate })
    }

    /// With the certificate of this moment, and no token yet.
    pub fn client(&self) -> anyhow::Result<Client> {
        let credentials = &self.certificate.credentials;
        let builder = Client::builder(&self.api).trust(&files::read(&self.bundle)?);
        Ok(builder.identity(&credentials.chain(), &credentials.key_pem()).build()?)
    }
}
