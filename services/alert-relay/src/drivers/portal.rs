//! Makes the portal's endpoints from the `[portal]` section.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mesh::{keeper::Keeper, retry::Policy};
use pki::{Credentials, Roots, files};
use reqwest::header::HeaderValue;
use secrecy::ExposeSecret;
use tokio::task::JoinSet;
use url::Url;

use super::{
    Endpoint,
    signature::SigningKey,
    webhook::{Form, Webhook},
};
use crate::PortalConfig;

/// A path, the types of event that go there, and what it takes of them.
type Hook = (&'static str, &'static [&'static str], Form);

pub const STATE_CHANGE: Hook = (
    "/ccp/webhooks/baremetal/state-change",
    &["node.active", "node.failed", "node.released"],
    Form::CloudEvent,
);
pub const ALERTS: Hook = (
    "/ccp/webhooks/alerts",
    &["alert.firing", "alert.resolved", "quota.exceeded", "balance.credited", "statement.closed"],
    Form::CloudEvent,
);
pub const CLUSTERS: Hook = (
    "/api/orbiter/clusters/register",
    &["cluster.registered", "cluster.updated", "cluster.deregistered"],
    Form::Data,
);
const MAX_BACKOFF: Duration = Duration::from_secs(24 * 3600);

pub fn endpoint(
    (path, types, form): Hook,
    config: &PortalConfig,
    roots: &Roots,
    own: &Credentials,
) -> Result<Endpoint> {
    let url = url(&config.base_url, path).context("bad setting `portal.base_url`")?;
    let authorization =
        bearer(config.token.expose_secret()).context("bad setting `portal.token`")?;
    let key =
        SigningKey::new(&config.webhook_secret).context("bad setting `portal.webhook_secret`")?;
    let mut reloading = JoinSet::new();
    let portal_roots = match &config.ca_file {
        Some(path) => {
            let theirs = files::read(path).and_then(|pem| roots.beside(&pem));
            let theirs = theirs.context("bad setting `portal.ca_file`")?;
            reloading.spawn(mesh::trust::reload(theirs.clone(), path.clone()));
            theirs
        }
        None => roots.clone(),
    };
    let mut credentials = own.clone();
    if let Some(pair) = pair(config)? {
        let keeper = Keeper::load("portal", pair, ["portal.certificate", "portal.key"], roots)?;
        credentials = keeper.credentials().clone();
        reloading.spawn(keeper.reload());
    }
    Ok(Endpoint {
        types,
        retry: retry(config)?,
        webhook: Webhook::new((url, form), authorization, key, &portal_roots, &credentials)?,
        _reloading: reloading,
    })
}

fn url(base: &Url, path: &str) -> Result<Url> {
    ensure!(base.scheme() == "https", "must be an https:// URL");
    let bare = base.username().is_empty()
        && base.password().is_none()
        && base.query().is_none()
        && base.fragment().is_none();
    ensure!(bare, "must have no user, password, query or fragment");
    let mut url = base.clone();
    url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
    Ok(url)
}

fn bearer(token: &str) -> Result<HeaderValue> {
    let printable = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(printable, "must be ASCII text without spaces");
    let mut value = HeaderValue::try_from(format!("Bearer {token}"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn pair(config: &PortalConfig) -> Result<Option<files::Pair>> {
    match (config.certificate.clone(), config.key.clone()) {
        (Some(certificate), Some(key)) => Ok(Some(files::Pair { certificate, key })),
        (None, None) => Ok(None),
        (Some(_), None) => bail!("bad setting `portal.key`: is needed with `certificate`"),
        (None, Some(_)) => bail!("bad setting `portal.certificate`: is needed with `key`"),
    }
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
