//! The `[keycloak]` section.

use std::{path::PathBuf, time::Duration};

use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// With any prefix, such as `/auth`.
    pub url: Url,
    /// Trusted in place of the system's roots.
    pub ca_file: Option<PathBuf>,
    /// A confidential client of the master realm, whose service account may create realms.
    pub client_id: String,
    pub client_secret: SecretString,
    #[serde(default = "default_timeout", with = "humantime_serde")]
    pub timeout: Duration,
    /// Where a browser may be sent once it has logged in to a tenant's realm.
    #[serde(default)]
    pub redirect_uris: Vec<Url>,
    pub link: LinkConfig,
}

/// The `[keycloak.link]` section: how a tenant's realm logs in at the portal's provider.
///
/// It is flat because a tagged enum's errors could not name the key at fault.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkConfig {
    pub protocol: Protocol,
    /// Our client in each of the portal's realms. SAML calls it the entity id.
    pub client_id: Option<String>,
    /// OIDC only.
    pub client_secret: Option<SecretString>,
    /// SAML only. Without it, each realm takes the certificates from the portal's descriptor.
    pub signing_certificate_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Oidc,
    Saml,
}

fn default_timeout() -> Duration {
    // An import makes the realm's keys, which takes a busy Keycloak seconds.
    Duration::from_secs(30)
}
