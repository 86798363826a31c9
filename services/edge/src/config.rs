//! The edge's settings.

use std::{net::SocketAddr, num::NonZeroU64, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, ensure};
use redis::TlsCertificates;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub mesh: mesh::Config,
    pub api: Api,
    /// Without it, no app can be reached through the edge.
    pub ingress: Option<Ingress>,
    pub redis: Redis,
    pub rate_limit: RateLimit,
}

impl Config {
    /// Checks what the types alone cannot.
    pub fn validate(&self) -> anyhow::Result<()> {
        crate::Limiter::new(self.rate_limit)?;
        self.redis.client().map(drop)
    }
}

/// The `[api]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Api {
    /// The portal's listener, which takes a client certificate and a token.
    pub listen: SocketAddr,
    /// A second listener, which takes the token alone.
    pub token_only_listen: Option<SocketAddr>,
    /// Defaults to `api.pem` in `mesh.pki_dir`.
    pub certificate: Option<PathBuf>,
    /// Defaults to `api.key` in `mesh.pki_dir`. TLS 1.2 needs it to be RSA.
    pub key: Option<PathBuf>,
    /// The authority of the portal's client certificates, in place of the internal one.
    pub portal_ca_file: Option<PathBuf>,
}

impl Default for Api {
    fn default() -> Self {
        Self {
            listen: mesh::config::loopback(8443),
            token_only_listen: None,
            certificate: None,
            key: None,
            portal_ca_file: None,
        }
    }
}

/// The `[ingress]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ingress {
    pub listen: SocketAddr,
    /// The page that logs a browser in. Without it, the ingress asks for a token itself.
    pub login_url: Option<Url>,
    /// With `key`. Defaults to the API's.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// The `[redis]` section.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Redis {
    /// Without it, each replica counts requests alone.
    pub url: Option<SecretString>,
    /// The authorities that vouch for a `rediss://` server, in place of the system's.
    pub ca_file: Option<PathBuf>,
}

impl Redis {
    pub(crate) fn client(&self) -> anyhow::Result<Option<redis::Client>> {
        let Some(url) = self.url.as_ref().map(ExposeSecret::expose_secret) else { return Ok(None) };
        let client = match &self.ca_file {
            None => redis::Client::open(url),
            Some(path) => {
                const BAD: &str = "bad setting `redis.ca_file`";
                ensure!(url.starts_with("rediss:"), "{BAD}: it needs a rediss:// URL");
                let roots = pki::files::read(path).and_then(|pem| pki::Roots::from_pem(&pem));
                let root_cert = Some(roots.context(BAD)?.to_pem().into_bytes());
                redis::Client::build_with_tls(url, TlsCertificates { client_tls: None, root_cert })
            }
        };
        // The parser's own message could quote the password.
        client.map(Some).map_err(|_| {
            anyhow!("bad setting `redis.url`: must be like redis://host:6379/0, or rediss://")
        })
    }
}

/// The `[rate_limit]` section: how many requests each window admits.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RateLimit {
    pub per_principal: NonZeroU64,
    pub per_tenant: NonZeroU64,
    #[serde(with = "humantime_serde")]
    pub window: Duration,
}

impl Default for RateLimit {
    fn default() -> Self {
        const PER_PRINCIPAL: NonZeroU64 = NonZeroU64::new(20_000).unwrap();
        const PER_TENANT: NonZeroU64 = NonZeroU64::new(40_000).unwrap();
        Self {
            per_principal: PER_PRINCIPAL,
            per_tenant: PER_TENANT,
            window: Duration::from_secs(1),
        }
    }
}
