//! The service's settings.

mod identity;

use std::{ops::RangeInclusive, time::Duration};

use anyhow::ensure;
use domain::money::Currency;
use serde::Deserialize;
use url::Url;

pub use self::identity::{
    Action, Emergency, EmergencyAccount, Identity, MfaRule, Provider, SecondFactor,
};
use crate::{audit, drivers::keycloak_admin};

const DAY: Duration = Duration::from_hours(24);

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
    pub tokens: Tokens,
    pub keycloak: Option<keycloak_admin::Config>,
    #[serde(default)]
    pub audit: audit::Config,
    #[serde(default)]
    pub onboarding: Onboarding,
    /// For tenants that are onboarded without a currency.
    #[serde(default = "usd")]
    pub default_currency: Currency,
}

/// The `[tokens]` section: what we issue ourselves.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tokens {
    /// Where callers reach the API. Our issuers are `{base_url}/realms/{realm}`.
    pub base_url: String,
    #[serde(with = "humantime_serde")]
    pub access_lifetime: Duration,
    /// How long a refresh token may lie unused.
    #[serde(with = "humantime_serde")]
    pub refresh_lifetime: Duration,
    /// How long refreshing can keep one exchanged token's claims alive.
    #[serde(with = "humantime_serde")]
    pub login_lifetime: Duration,
    /// The longest that a service account's key may live.
    #[serde(with = "humantime_serde")]
    pub key_lifetime: Duration,
    #[serde(with = "humantime_serde")]
    pub signing_key_rotation: Duration,
}

impl Default for Tokens {
    fn default() -> Self {
        Self {
            base_url: "https://127.0.0.1:8443".to_owned(),
            access_lifetime: Duration::from_mins(10),
            refresh_lifetime: Duration::from_mins(30),
            login_lifetime: Duration::from_hours(10),
            key_lifetime: 365 * DAY,
            signing_key_rotation: 30 * DAY,
        }
    }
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
        let Self { identity, tokens, onboarding, .. } = self;
        identity.validate(&tokens.base_url, self.keycloak.as_ref().map(|it| &it.url))?;
        self.audit.validate()?;
        check_url("tokens.base_url", &tokens.base_url)?;
        let (second, minute) = (Duration::from_secs(1), Duration::from_mins(1));
        for (key, duration, allowed) in [
            ("identity.key_refresh", identity.key_refresh, second..=DAY),
            ("onboarding.deadline", onboarding.deadline, second..=DAY),
            ("tokens.access_lifetime", tokens.access_lifetime, 5 * minute..=15 * minute),
            ("tokens.refresh_lifetime", tokens.refresh_lifetime, second..=30 * DAY),
            ("tokens.login_lifetime", tokens.login_lifetime, 15 * minute..=30 * DAY),
            ("tokens.key_lifetime", tokens.key_lifetime, minute..=3650 * DAY),
            ("tokens.signing_key_rotation", tokens.signing_key_rotation, second..=365 * DAY),
        ] {
            check_duration(key, duration, allowed)?;
        }
        Ok(())
    }
}

fn check_duration(
    key: &str,
    duration: Duration,
    allowed: RangeInclusive<Duration>,
) -> anyhow::Result<()> {
    let show = |duration: &Duration| match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..86_400 => format!("{}m", seconds / 60),
        seconds => format!("{}d", seconds / 86_400),
    };
    let (least, most) = (show(allowed.start()), show(allowed.end()));
    ensure!(allowed.contains(&duration), "bad setting `{key}`: must be from {least} to {most}");
    Ok(())
}

fn check_url(key: &str, text: &str) -> anyhow::Result<()> {
    let plain = !text.contains(char::is_whitespace)
        && Url::parse(text).is_ok_and(|url| {
            matches!(url.scheme(), "http" | "https")
                && !url.authority().contains('@')
                && url.query().or(url.fragment()).is_none()
        });
    ensure!(
        plain,
        "bad setting `{key}`: expected an http or https URL without credentials, query or fragment"
    );
    Ok(())
}

fn usd() -> Currency {
    Currency::USD
}
