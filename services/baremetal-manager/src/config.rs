use std::{net::SocketAddr, path::PathBuf, time::Duration};

use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    pub mesh: mesh::Config,
    pub database: store::Config,
    #[serde(default)]
    pub reconcile: reconcile::Config,
    pub maas: MaasConfig,
    #[serde(default)]
    pub agents: AgentsConfig,
    #[serde(default)]
    pub deadlines: Deadlines,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MaasConfig {
    /// Up to and including `/MAAS`.
    pub url: Url,
    pub api_key: SecretString,
    /// Trusted in place of the system's authorities.
    pub ca_file: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentsConfig {
    pub listen: SocketAddr,
    /// Where agents reach that listener from the management VLAN, as `host:port`.
    pub endpoint: Option<String>,
}

impl Default for AgentsConfig {
    fn default() -> Self {
        Self { listen: mesh::config::loopback(8030), endpoint: None }
    }
}

/// How long a phase may take.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Deadlines {
    #[serde(with = "humantime_serde")]
    pub install: Duration,
    #[serde(with = "humantime_serde")]
    pub enroll: Duration,
    /// For a machine's InfiniBand ports to show on the fabric.
    #[serde(with = "humantime_serde")]
    pub link: Duration,
    #[serde(with = "humantime_serde")]
    pub drain: Duration,
    #[serde(with = "humantime_serde")]
    pub erase: Duration,
    /// An erase that ends unseen for longer than this is not trusted.
    #[serde(with = "humantime_serde")]
    pub unwatched_erase: Duration,
    /// Any other phase, all of which only wait on a device or another service.
    #[serde(with = "humantime_serde")]
    pub other: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self {
            install: Duration::from_mins(65),
            enroll: Duration::from_mins(20),
            link: Duration::from_mins(5),
            drain: Duration::from_mins(5),
            erase: Duration::from_hours(24),
            unwatched_erase: Duration::from_secs(30),
            other: Duration::from_mins(15),
        }
    }
}
