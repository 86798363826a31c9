//! The service's settings.

use std::{net::SocketAddr, time::Duration};

use anyhow::ensure;
use serde::Deserialize;

const DAY: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    pub mesh: mesh::Config,
    pub database: store::Config,
    #[serde(default)]
    pub certificates: Certificates,
    #[serde(default)]
    pub sites: Sites,
}

/// The `[certificates]` section.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Certificates {
    #[serde(with = "humantime_serde")]
    pub service_lifetime: Duration,
    #[serde(with = "humantime_serde")]
    pub node_lifetime: Duration,
}

impl Default for Certificates {
    fn default() -> Self {
        Self { service_lifetime: DAY * 90, node_lifetime: DAY * 365 }
    }
}

/// The `[sites]` section.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sites {
    pub listen: SocketAddr,
}

impl Default for Sites {
    fn default() -> Self {
        Self { listen: mesh::config::loopback(8100) }
    }
}

impl Config {
    /// Checks what the types alone cannot.
    pub fn validate(&self) -> anyhow::Result<()> {
        let Certificates { service_lifetime, node_lifetime } = self.certificates;
        // Certificates count whole seconds, and the issuer's own lasts five years.
        let allowed = Duration::from_secs(5)..=DAY * 1825;
        for (key, lifetime) in
            [("service_lifetime", service_lifetime), ("node_lifetime", node_lifetime)]
        {
            ensure!(
                allowed.contains(&lifetime),
                "bad setting `certificates.{key}`: must be from 5s to 1825d"
            );
        }
        Ok(())
    }
}
