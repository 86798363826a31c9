use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use chrono::TimeDelta;
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

/// The `[prometheus]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrometheusConfig {
    /// What comes before `/api/v1`.
    pub url: Url,
    /// Sent as a bearer token.
    pub token: Option<SecretString>,
    /// Trusted in place of the system's roots.
    pub ca_file: Option<PathBuf>,
    #[serde(default = "seconds::<30>", with = "humantime_serde")]
    pub timeout: Duration,
    /// How old a sample must be to be read. A scrape takes a while, and VictoriaMetrics answers
    /// for its newest 30 seconds with copies of older values.
    #[serde(default = "seconds::<40>", with = "humantime_serde")]
    pub delay: Duration,
    #[serde(default = "seconds::<60>", with = "humantime_serde")]
    pub roll_up_every: Duration,
    /// How long after its end an hour is read a second time, for samples that came late.
    #[serde(default = "seconds::<3600>", with = "humantime_serde")]
    pub reread_after: Duration,
    /// How far back the very first rollup begins.
    #[serde(default = "seconds::<86_400>", with = "humantime_serde")]
    pub backfill: Duration,
}

impl PrometheusConfig {
    pub(crate) fn schedule(&self) -> anyhow::Result<Schedule> {
        let every = self.roll_up_every;
        ensure!(!every.is_zero(), "bad setting `prometheus.roll_up_every`: must be more than 0s");
        Ok(Schedule {
            every,
            reread_after: span("reread_after", self.reread_after)?,
            backfill: span("backfill", self.backfill)?,
        })
    }
}

/// The rollup's part of the settings, checked.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub every: Duration,
    pub reread_after: TimeDelta,
    pub backfill: TimeDelta,
}

pub fn span(key: &str, duration: Duration) -> anyhow::Result<TimeDelta> {
    let span = TimeDelta::from_std(duration).ok().filter(|&span| span <= TimeDelta::days(366));
    span.with_context(|| format!("bad setting `prometheus.{key}`: must be at most 366 days"))
}

fn seconds<const N: u64>() -> Duration {
    Duration::from_secs(N)
}
