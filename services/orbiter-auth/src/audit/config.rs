//! The `[audit]` section.

use std::{collections::BTreeSet, time::Duration};

use anyhow::ensure;
use domain::TenantId;
use serde::Deserialize;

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
    pub export: Option<store::s3::Bucket>,
    #[serde(with = "humantime_serde")]
    pub export_every: Duration,
}

/// The logs in which nothing is pruned or erased.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LegalHold {
    pub all: bool,
    pub tenants: BTreeSet<TenantId>,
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
            export_every: Duration::from_hours(6),
        }
    }
}

impl Config {
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        for (key, period) in [
            ("pending_timeout", self.pending_timeout),
            ("checkpoint_every", self.checkpoint_every),
            ("export_every", self.export_every),
        ] {
            let allowed = (Duration::from_secs(1)..=7 * DAY).contains(&period);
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
