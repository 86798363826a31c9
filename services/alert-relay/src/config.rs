use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::ensure;
use domain::ClientName;
use ipnet::IpNet;
use mesh::retry::Policy;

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
    pub portal: Option<PortalConfig>,
    /// Without it, no rule engine is heard.
    pub intake: Option<IntakeConfig>,
    #[serde(default)]
    pub delivery: DeliveryConfig,
    #[serde(default)]
    pub destinations: DestinationsConfig,
    /// Without it, no mailbox can subscribe.
    pub smtp: Option<SmtpConfig>,
}

impl Config {
    /// Checks what the types alone cannot.
    pub fn validate(&self) -> anyhow::Result<()> {
        let (portal, delivery, intake) =
            (self.portal.as_ref(), &self.delivery, self.intake.as_ref());
        for (key, pause) in [
            ("portal.first_backoff", portal.and_then(|portal| portal.first_backoff)),
            ("portal.max_backoff", portal.and_then(|portal| portal.max_backoff)),
            ("delivery.first_backoff", delivery.first_backoff),
            ("delivery.max_backoff", delivery.max_backoff),
            ("delivery.probe_every", Some(delivery.probe_every)),
            ("intake.silence", intake.map(|intake| intake.silence)),
        ] {
            let sane =
                pause.is_none_or(|pause| !pause.is_zero() && pause <= Duration::from_hours(24));
            ensure!(sane, "bad setting `{key}`: must be more than 0s and at most 24h");
        }
        ensure!(
            intake.is_none_or(|it| !it.clients.is_empty()),
            "bad setting `intake.clients`: names nobody"
        );
        Ok(())
    }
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
    /// Whether it also gets the monitoring alerts that are for operators alone.
    #[serde(default)]
    pub operator_alerts: bool,
}

/// The `[intake]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IntakeConfig {
    pub listen: SocketAddr,
    /// Whose certificates are admitted.
    pub clients: Vec<ClientName>,
    /// How long the `Watchdog` alert may stay away.
    #[serde(with = "humantime_serde")]
    pub silence: Duration,
}

impl Default for IntakeConfig {
    fn default() -> Self {
        Self {
            listen: mesh::config::loopback(8032),
            clients: Vec::new(),
            silence: Duration::from_mins(5),
        }
    }
}

/// The `[delivery]` section.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeliveryConfig {
    #[serde(with = "humantime_serde")]
    pub first_backoff: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub max_backoff: Option<Duration>,
    /// How often an endpoint with dead letters is offered one of them.
    #[serde(with = "humantime_serde")]
    pub probe_every: Duration,
}

impl Default for DeliveryConfig {
    fn default() -> Self {
        Self { first_backoff: None, max_backoff: None, probe_every: Duration::from_secs(30) }
    }
}

impl DeliveryConfig {
    pub(crate) fn for_portal(self, portal: &PortalConfig) -> Self {
        let first_backoff = portal.first_backoff.or(self.first_backoff);
        Self { first_backoff, max_backoff: portal.max_backoff.or(self.max_backoff), ..self }
    }

    pub(crate) fn policy(&self, event_type: &str) -> Policy {
        let is_alert = event_type.starts_with("alert.");
        let standard = if is_alert { Policy::ALERT_WEBHOOK } else { Policy::STATE_CHANGE_WEBHOOK };
        Policy {
            first_backoff: self.first_backoff.unwrap_or(standard.first_backoff),
            max_backoff: self.max_backoff.unwrap_or(standard.max_backoff),
            ..standard
        }
    }
}

/// The `[destinations]` section: where a subscriber's webhook may be. By default, nowhere.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DestinationsConfig {
    pub networks: Vec<IpNet>,
    /// Every address on the public internet too.
    pub public: bool,
    /// Authorities that are trusted beside the system's.
    pub ca_file: Option<PathBuf>,
}

/// The `[smtp]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SmtpConfig {
    pub host: String,
    pub port: u16,
    #[serde(default)]
    pub security: SmtpSecurity,
    /// Trusted beside the system's authorities.
    pub ca_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<SecretString>,
    pub from: String,
    /// The only domains that may be written to. Empty allows any.
    #[serde(default)]
    pub domains: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SmtpSecurity {
    #[default]
    Starttls,
    Tls,
    None,
}
