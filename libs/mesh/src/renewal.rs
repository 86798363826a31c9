//! A service's own certificate: loading it, and asking site-manager for the next.

use std::time::Duration;

use anyhow::{Context, ensure};
use domain::{Identity, Service};
use pki::{Credentials, Roots, files::Pair};
use proto::site::v1::{
    RecoverCertificateRequest, RenewCertificateRequest,
    certificate_service_client::CertificateServiceClient,
};
use tokio::time::timeout;

use crate::{
    Channel, Config,
    keeper::{Keeper, Renewed},
};

/// Short, so that a replica that hangs leaves time to ask another.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a start waits for an expired certificate to be renewed.
const RECOVERY: Duration = Duration::from_secs(10);

pub(crate) fn load_identity(
    service: Service,
    config: &Config,
    roots: &Roots,
) -> anyhow::Result<Keeper> {
    let pair = Pair::named(&config.pki_dir, service.name());
    let keeper = Keeper::load("service", pair, ["mesh.pki_dir"; 2], roots)?;
    let (own, bad) = (keeper.credentials(), format!("bad setting `mesh.pki_dir`: {service}.pem"));
    ensure!(
        own.leaf().identity == Some(Identity::Service(service)),
        "{bad} is not the certificate of {service}"
    );
    roots.vouch_for(&own.chain()).context(bad)?;
    Ok(keeper)
}

/// Gives the certificate's keeper a moment, if it expired while the service was down.
pub(crate) async fn await_valid(credentials: &Credentials) -> anyhow::Result<()> {
    let renewed = credentials.swapped();
    let leaf = credentials.leaf();
    ensure!(
        !leaf.has_expired() || timeout(RECOVERY, renewed).await.is_ok(),
        "its certificate expired at {} and was not renewed; start site-manager, or make a new one \
         with `gpuaas pki issue`",
        leaf.not_after
    );
    Ok(())
}

pub(crate) async fn ask(site_manager: Channel, own: Credentials) -> anyhow::Result<Renewed> {
    let mut authority = CertificateServiceClient::new(site_manager);
    let signing_request = own.signing_request()?;
    let asked = async {
        if own.leaf().has_expired() {
            authority.recover_certificate(RecoverCertificateRequest { signing_request }).await
        } else {
            authority.renew_certificate(RenewCertificateRequest { signing_request }).await
        }
    };
    let reply = timeout(PATIENCE, asked).await.context("site-manager did not answer")?;
    Ok(reply.map_err(domain::Error::from)?.into_inner().chain.into())
}
