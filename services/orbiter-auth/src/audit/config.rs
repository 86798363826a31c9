//! The `[audit]` section.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::ensure;
use domain::TenantId;
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

const DAY: Duration = Duration::from_hours(24);

/// What `gpuaas audit` reads of orbiter-auth's settings. An auditor's file needs no other section.
#[derive(Clone, Debug, Deserialize)]
pub struct Settings {
    pub database: Option<store::Config>,
    #[serde(default)]
    pub audit: Config,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// How long a change may take before it is recorded with an unknown result.
    #[serde(with = "humantime_serde")]
    pub pending_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub checkpoint_every: Duration,
    /// How long records stay in the database. `None` is for ever.
    #[serde(with = "humantime_serde")]
    pub retention: Option<Duration>,
    /// How long the personal details of entries without an actor stay readable.
    #[serde(with = "humantime_serde")]
    pub stranger_retention: Duration,
    pub legal_hold: LegalHold,
    pub export: Option<Export>,
}

/// The logs in which nothing is pruned or erased.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LegalHold {
    pub all: bool,
    pub tenants: BTreeSet<TenantId>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    /// The S3 server, without the bucket.
    pub url: Url,
    pub bucket: String,
    #[serde(default = "prefix")]
    pub prefix: String,
    #[serde(default = "region")]
    pub region: String,
    pub access_key_id: String,
    pub secret_access_key: SecretString,
    /// Authorities to trust for the server's certificate, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The key under which the server encrypts each object. Without it, the server uses its own.
    pub kms_key_id: Option<String>,
    #[serde(default = "six_hours", with = "humantime_serde")]
    pub every: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            pending_timeout: Duration::from_mins(1),
            checkpoint_every: Duration::from_mins(5),
            retention: None,
            stranger_retention: 90 * DAY,
            legal_hold: LegalHold::default(),
            export: None,
        }
    }
}

impl Config {
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        for (key, period) in [
            ("pending_timeout", Some(self.pending_timeout)),
            ("checkpoint_every", Some(self.checkpoint_every)),
            ("export.every", self.export.as_ref().map(|export| export.every)),
        ] {
            let allowed = period.is_none_or(|it| (Duration::from_secs(1)..=7 * DAY).contains(&it));
            ensure!(allowed, "bad setting `audit.{key}`: must be from 1s to 7d");
        }
        // "6m" is six minutes, and whoever meant months would lose the log.
        for (key, span) in
            [("retention", self.retention), ("stranger_retention", Some(self.stranger_retention))]
        {
            ensure!(
                span.is_none_or(|it| it >= DAY),
                "bad setting `audit.{key}`: must be 1d or more"
            );
        }
        Ok(())
    }
}

impl LegalHold {
    pub(super) fn covers(&self, tenant_id: &str) -> bool {
        self.all || self.tenants.iter().any(|held| held.as_str() == tenant_id)
    }
}

fn prefix() -> String {
    "audit".to_owned()
}

fn region() -> String {
    "us-east-1".to_owned()
}

fn six_hours() -> Duration {
    Duration::from_hours(6)
}
