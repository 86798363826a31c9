use std::time::Duration;

use serde::Deserialize;

use crate::drivers::prometheus::PrometheusConfig;

/// Limits and prices are set through the API.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    pub mesh: mesh::Config,
    pub database: store::Config,
    #[serde(default)]
    pub billing: BillingConfig,
    /// Left out, nothing is measured.
    pub prometheus: Option<PrometheusConfig>,
}

impl Config {
    /// Checks what the types alone cannot.
    pub fn validate(&self) -> anyhow::Result<()> {
        self.billing.validate()
    }
}

/// The `[billing]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BillingConfig {
    /// The company that sends the invoices, as FOCUS exports name it.
    pub issuer: String,
    /// How often budgets are reviewed and late usage is posted.
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    pub close_automatically: bool,
    /// How long after its end a month waits for late usage.
    #[serde(with = "humantime_serde")]
    pub close_after: Duration,
}

impl Default for BillingConfig {
    fn default() -> Self {
        Self {
            issuer: "gpuaas".into(),
            interval: Duration::from_mins(1),
            close_automatically: true,
            close_after: Duration::from_hours(72),
        }
    }
}

impl BillingConfig {
    pub fn validate(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.issuer.trim().is_empty(), "bad setting `billing.issuer`: is empty");
        anyhow::ensure!(
            !self.interval.is_zero(),
            "bad setting `billing.interval`: must be above 0s"
        );
        Ok(())
    }
}
