//! Keeps the service's certificate fresh, without a restart.

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use domain::time;
use pki::{Credentials, Key, Leaf};
use proto::site::v1::{
    RenewCertificateRequest, certificate_service_client::CertificateServiceClient,
};

use crate::{Channel, retry::Policy};

pub(crate) struct Renewal {
    pub(crate) credentials: Credentials,
    /// The key stays, so that one atomic write of `certificate_path` completes a renewal.
    pub(crate) key: Key,
    pub(crate) certificate_path: PathBuf,
    pub(crate) site_manager: Channel,
}

impl Renewal {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut failures = 0;
        loop {
            let leaf = self.credentials.leaf()?;
            metrics::gauge!("gpuaas_certificate_expiry_timestamp_seconds")
                .set(leaf.not_after.timestamp() as f64);
            // Short naps, because a timer does not count the time that a machine is suspended.
            if let Ok(left) = (leaf.renew_at() - time::now()).to_std() {
                tokio::time::sleep(left.min(Duration::from_secs(60))).await;
                continue;
            }
            match self.renew(&leaf).await {
                Ok(()) => failures = 0,
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "cannot renew the certificate");
                    failures += 1;
                    tokio::time::sleep(Policy::UNAVAILABLE.backoff(failures)).await;
                }
            }
        }
    }

    async fn renew(&self, old: &Leaf) -> anyhow::Result<()> {
        let request = RenewCertificateRequest { signing_request: self.key.signing_request()? };
        let mut site_manager = CertificateServiceClient::new(self.site_manager.clone());
        let chain = site_manager.renew_certificate(request).await?.into_inner().chain;
        let new = Leaf::from_pem(&chain)?;
        ensure!(new.identity == old.identity, "the new certificate names someone else");
        ensure!(new.renew_at() > time::now(), "the new certificate is already due for renewal");
        self.credentials.renew(&chain)?;
        tracing::info!(not_after = %new.not_after, "renewed the certificate");
        if let Err(error) = pki::files::write_public(&self.certificate_path, &chain) {
            tracing::warn!(error = domain::chain(&error), "the new certificate is only in memory");
        }
        Ok(())
    }
}
