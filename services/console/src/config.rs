//! The console's settings.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use client::oidc::is_private;
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Refuses dev keys and the simulator. The default depends on how the binary was built.
    pub production: Option<bool>,
    #[serde(default = "default_listen")]
    pub listen: SocketAddr,
    /// Where browsers reach it. Defaults to `listen`.
    pub url: Option<Url>,
    /// Without it, it speaks plain HTTP, for loopback or behind a proxy that has the certificate.
    pub tls: Option<Tls>,
    pub api: Api,
    pub login: Login,
    pub cookies: Cookies,
    /// The origins whose pages may frame the GPU charts.
    #[serde(default)]
    pub embedders: Vec<Url>,
    #[serde(default = "default_log")]
    pub log: String,
    pub sentry_dsn: Option<SecretString>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Api {
    /// The edge's token-only listener.
    pub url: Url,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    /// A realm's issuer is `{base_url}/realms/{realm}`.
    pub base_url: Url,
    #[serde(default = "default_client_id")]
    pub client_id: String,
    pub client_secret: Option<SecretString>,
    pub ca_file: Option<PathBuf>,
    #[serde(default = "default_platform_realm")]
    pub platform_realm: String,
    /// How long a login lasts at most, whatever the provider allows.
    #[serde(default = "default_lifetime", with = "humantime_serde")]
    pub lifetime: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cookies {
    pub sealing_key: SecretString,
    #[serde(default)]
    pub old_sealing_keys: Vec<SecretString>,
}

fn default_listen() -> SocketAddr {
    mesh::config::loopback(8080)
}

fn default_log() -> String {
    "info".into()
}

fn default_client_id() -> String {
    "gpuaas-console".into()
}

fn default_platform_realm() -> String {
    "platform".into()
}

fn default_lifetime() -> Duration {
    Duration::from_hours(10)
}

impl Config {
    /// Checks what the types alone cannot.
    pub fn validate(&self) -> anyhow::Result<()> {
        crate::cookies::Jar::new(&self.cookies, &self.url()?)?;
        self.embedders().map(drop)
    }

    pub(crate) fn url(&self) -> anyhow::Result<Url> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let url = self.url.clone().map_or(format!("{scheme}://{}", self.listen).parse(), Ok)?;
        ensure!(is_private(&url), "bad setting `url`: it must be https, unless it is on loopback");
        ensure!(is_origin(&url), "bad setting `url`: it must have no path");
        Ok(url)
    }

    pub(crate) fn embedders(&self) -> anyhow::Result<String> {
        let origin = |url: &Url| {
            let origin =
                (is_private(url) && is_origin(url)).then(|| url.origin().ascii_serialization());
            origin.with_context(|| format!("bad setting `embedders`: {url} is not an https origin"))
        };
        let origins = self.embedders.iter().map(origin).collect::<anyhow::Result<Vec<_>>>()?;
        Ok(if origins.is_empty() { "'none'".into() } else { origins.join(" ") })
    }

    pub(crate) fn telemetry(&self) -> mesh::Config {
        let (log, sentry_dsn) = (self.log.clone(), self.sentry_dsn.clone());
        mesh::Config { log, sentry_dsn, ..mesh::Config::default() }
    }
}

fn is_origin(url: &Url) -> bool {
    url.path() == "/" && url.query().is_none()
}
