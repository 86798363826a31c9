//! The service's settings.

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use domain::{RealmName, money::Currency};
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
    pub identity: Identity,
    #[serde(default)]
    pub onboarding: Onboarding,
    /// For tenants that are onboarded without a currency.
    #[serde(default = "usd")]
    pub default_currency: Currency,
}

/// The `[identity]` section: the provider whose tokens we trust.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    /// Issuers are `{base_url}/realms/{realm}`. Kept as written, since they are compared exactly.
    pub base_url: String,
    /// Authorities to trust for the provider's certificate, in place of the system's.
    pub ca_file: Option<PathBuf>,
    #[serde(default = "platform_realm")]
    pub platform_realm: RealmName,
    #[serde(default = "audience")]
    pub audience: String,
    /// How long a key that the provider has withdrawn may still be accepted.
    #[serde(default = "key_refresh", with = "humantime_serde")]
    pub key_refresh: Duration,
}

/// The `[onboarding]` section.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Onboarding {
    /// How long one phase may wait before the onboarding is torn down.
    #[serde(with = "humantime_serde")]
    pub deadline: Duration,
}

impl Default for Onboarding {
    fn default() -> Self {
        Self { deadline: Duration::from_mins(15) }
    }
}

impl Config {
    /// Checks what the types alone cannot.
    pub fn validate(&self) -> anyhow::Result<()> {
        let Identity { base_url, audience, key_refresh, .. } = &self.identity;
        ensure!(
            is_plain_url(base_url),
            "bad setting `identity.base_url`: expected an http or https URL without credentials, \
             query or fragment"
        );
        ensure!(!audience.is_empty(), "bad setting `identity.audience`: must not be empty");
        // Keycloak puts it in nearly every token, whatever client that was meant for.
        ensure!(audience != "account", "bad setting `identity.audience`: must not be \"account\"");
        for (key, duration) in [
            ("identity.key_refresh", key_refresh),
            ("onboarding.deadline", &self.onboarding.deadline),
        ] {
            let allowed = Duration::from_secs(1)..=Duration::from_hours(24);
            ensure!(allowed.contains(duration), "bad setting `{key}`: must be from 1s to 24h");
        }
        Ok(())
    }
}

fn is_plain_url(text: &str) -> bool {
    !text.contains(char::is_whitespace)
        && Url::parse(text).is_ok_and(|url| {
            matches!(url.scheme(), "http" | "https")
                && !url.authority().contains('@')
                && url.query().or(url.fragment()).is_none()
        })
}

fn usd() -> Currency {
    Currency::USD
}

#[expect(clippy::expect_used, reason = "the literal is a valid name")]
fn platform_realm() -> RealmName {
    "platform".parse().expect("a realm name")
}

fn audience() -> String {
    "gpuaas".to_owned()
}

fn key_refresh() -> Duration {
    Duration::from_mins(5)
}
