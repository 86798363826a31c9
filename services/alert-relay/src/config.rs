use std::{path::PathBuf, time::Duration};

use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    pub mesh: mesh::Config,
    pub database: store::Config,
    #[serde(default)]
    pub reconcile: reconcile::Config,
    /// Without it, events are stored and sent nowhere.
    pub portal: Option<PortalConfig>,
}

/// The `[portal]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortalConfig {
    /// An HTTPS URL, to which the webhooks' paths are appended.
    pub base_url: Url,
    /// Sent as a bearer token.
    pub token: SecretString,
    /// `whsec_`, then 24 to 64 bytes in base64.
    pub webhook_secret: SecretString,
    /// The authorities that vouch for the portal. Defaults to the internal CA.
    pub ca_file: Option<PathBuf>,
    /// With `key`, the client certificate to show. Defaults to the service's own.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    #[serde(default, with = "humantime_serde")]
    pub first_backoff: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    pub max_backoff: Option<Duration>,
}
