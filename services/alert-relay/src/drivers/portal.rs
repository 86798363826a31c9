//! Makes the portal's endpoint from the `[portal]` section.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mesh::retry::Policy;
use pki::{Credentials, Roots, files};
use reqwest::header::HeaderValue;
use secrecy::ExposeSecret;
use url::Url;

use super::{Endpoint, signature::SigningKey, webhook::Webhook};
use crate::PortalConfig;

const STATE_CHANGE_PATH: &str = "/ccp/webhooks/baremetal/state-change";
const MAX_BACKOFF: Duration = Duration::from_secs(24 * 3600);

pub fn state_change(config: &PortalConfig, roots: &Roots, own: &Credentials) -> Result<Endpoint> {
    let url = url(&config.base_url).context("bad setting `portal.base_url`")?;
    let authorization =
        bearer(config.token.expose_secret()).context("bad setting `portal.token`")?;
    let key =
        SigningKey::new(&config.webhook_secret).context("bad setting `portal.webhook_secret`")?;
    let roots = match &config.ca_file {
        Some(path) => (files::read(path).and_then(|pem| Roots::from_pem(&pem)))
            .context("bad setting `portal.ca_file`")?,
        None => roots.clone(),
    };
    let credentials = credentials(config)?.unwrap_or_else(|| own.clone());
    Ok(Endpoint {
        types: &["node.active", "node.failed", "node.released"],
        retry: retry(config)?,
        webhook: Webhook::new(url, authorization, key, &roots, &credentials)?,
    })
}

fn url(base: &Url) -> Result<Url> {
    ensure!(base.scheme() == "https", "must be an https:// URL");
    let bare = base.username().is_empty()
        && base.password().is_none()
        && base.query().is_none()
        && base.fragment().is_none();
    ensure!(bare, "must have no user, password, query or fragment");
    let mut url = base.clone();
    url.set_path(&format!("{}{STATE_CHANGE_PATH}", base.path().trim_end_matches('/')));
    Ok(url)
}

fn bearer(token: &str) -> Result<HeaderValue> {
    let printable = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(printable, "must be ASCII text without spaces");
    let mut value = HeaderValue::try_from(format!("Bearer {token}"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn credentials(config: &PortalConfig) -> Result<Option<Credentials>> {
    let (certificate, key) = match (&config.certificate, &config.key) {
        (Some(certificate), Some(key)) => (certificate, key),
        (None, None) => return Ok(None),
        (Some(_), None) => bail!("bad setting `portal.key`: is needed with `certificate`"),
        (None, Some(_)) => bail!("bad setting `portal.certificate`: is needed with `key`"),
    };
    let chain = files::read(certificate).context("bad setting `portal.certificate`")?;
    pki::Leaf::from_pem(&chain).context("bad setting `portal.certificate`")?;
    let credentials = files::read(key).and_then(|key| Credentials::from_pem(&chain, &key));
    credentials.map(Some).context("bad setting `portal.key`")
}

fn retry(config: &PortalConfig) -> Result<Policy> {
    let standard = Policy::STATE_CHANGE_WEBHOOK;
    let pause = |key: &str, set: Option<Duration>, default| {
        let pause = set.unwrap_or(default);
        let sane = !pause.is_zero() && pause <= MAX_BACKOFF;
        ensure!(sane, "bad setting `portal.{key}`: must be more than 0s and at most 24h");
        Ok(pause)
    };
    Ok(Policy {
        first_backoff: pause("first_backoff", config.first_backoff, standard.first_backoff)?,
        max_backoff: pause("max_backoff", config.max_backoff, standard.max_backoff)?,
        ..standard
    })
}
