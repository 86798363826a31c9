//! Trades the one-time password for a certificate.

use std::fs;

use anyhow::Context;
use mesh::retry::Policy;
use pki::{Credentials, Roots, files};
use reqwest::StatusCode;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tokio::time::sleep;

use super::{Home, Options};
use crate::{
    link::{Failure, Granted, Link},
    saved,
};

pub async fn run(options: &Options, home: &mut Home, otp: &SecretString) -> anyhow::Result<()> {
    let known = [home.server_bundle(), home.bundle()].into_iter().find(|path| path.exists());
    let servers = saved::roots(&options.ca.clone().or(known).context("--ca is needed to join")?)?;
    let (link, key) = (Link::new(&options.url, &servers, None)?, home.next_key()?);
    let (body, csr) =
        (json!({"siteuuid": options.uuid, "otp": otp.expose_secret()}), key.signing_request()?);

    let Granted { certificate, cacertificate, key: given } =
        match insist(|| link.apply("/v1/sitecreds", &body, &csr)).await {
            // As when the files are from a handshake by hand.
            Err(used) if used.says(StatusCode::CONFLICT, "already used") && home.has_joined() => {
                tracing::warn!("the one-time password is used; going on with the certificate");
                return Ok(());
            }
            Err(failure @ Failure::UntrustedServer(_)) => {
                return Err(failure).context("cannot join; check --url and --ca");
            }
            outcome => outcome.context("cannot join")?,
        };
    let key = given.map_or_else(|| key.to_pem(), |key| key.expose_secret().to_owned());
    let leaf = Credentials::from_pem(&certificate, &key)?.leaf();
    let roots = Roots::from_pem(&cacertificate)?;

    // Until the listener proves to be under the site's own roots, which keep themselves fresh.
    files::write_public(&home.server_bundle(), &servers.to_pem())?;
    files::write_public(&home.bundle(), &roots.to_pem())?;
    home.pair().write(&certificate, &key)?;
    home.note_handshake(&options.uuid, otp)?;
    tracing::info!(site_id = %options.uuid, not_after = %leaf.not_after, "joined");
    Ok(())
}

/// Forgets the roots that the site was handed, if its own vouch for the listener too.
pub async fn settle_trust(options: &Options, home: &Home) -> anyhow::Result<()> {
    if home.is_registered() || !home.server_bundle().exists() {
        return Ok(());
    }
    let link = Link::new(&options.url, &saved::roots(&home.bundle())?, None)?;
    if !matches!(insist(|| link.get("/healthz")).await, Err(Failure::UntrustedServer(_))) {
        fs::remove_file(home.server_bundle())?;
    }
    Ok(())
}

/// A site often boots before its uplink does.
async fn insist<T, F>(call: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let mut failures = 0;
    loop {
        match call().await {
            Err(failure) if failure.is_transient() => {
                tracing::warn!(error = domain::chain(&failure), "waiting for the listener");
                failures += 1;
                sleep(Policy::FIRST_CERTIFICATE.backoff(failures).max(failure.asked_pause())).await;
            }
            settled => return settled,
        }
    }
}
