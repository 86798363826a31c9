use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::ensure;
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

use crate::{discovery::DiscoveryConfig, drivers::RedfishConfig};

const YEAR: Duration = Duration::from_hours(366 * 24);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    pub mesh: mesh::Config,
    pub database: store::Config,
    #[serde(default)]
    pub reconcile: reconcile::Config,
    pub maas: MaasConfig,
    /// Without it, no BMC is read.
    pub redfish: Option<RedfishConfig>,
    #[serde(default)]
    pub agents: AgentsConfig,
    /// Without it, Prometheus is told no targets.
    pub discovery: Option<DiscoveryConfig>,
    #[serde(default)]
    pub burn_in: BurnInConfig,
    #[serde(default)]
    pub fleet: FleetConfig,
    #[serde(default)]
    pub healing: HealingConfig,
    #[serde(default)]
    pub deadlines: Deadlines,
}

impl Config {
    /// Checks what the types alone cannot.
    pub fn validate(&self) -> anyhow::Result<()> {
        ensure!(
            (1..=4).contains(&self.burn_in.level),
            "bad setting `burn_in.level`: must be from 1 to 4"
        );
        ensure!(
            self.fleet.survey_interval >= Duration::from_secs(1),
            "bad setting `fleet.survey_interval`: must be at least 1s"
        );
        ensure!(
            self.agents.advertise.is_some()
                || self.mesh.listen.is_none_or(|it| !it.ip().is_unspecified()),
            "bad setting `agents.advertise`: is needed, since `mesh.listen` names no one address"
        );
        for (key, span) in [
            ("window", self.healing.window),
            ("retry", self.healing.retry),
            ("longest_credit", self.healing.longest_credit),
        ] {
            ensure!(
                !span.is_zero() && span <= YEAR,
                "bad setting `healing.{key}`: must be more than 0s and at most a year"
            );
        }
        ensure!(
            self.fleet.retest_after <= YEAR,
            "bad setting `fleet.retest_after`: must be at most a year"
        );
        self.discovery.as_ref().map_or(Ok(()), DiscoveryConfig::validate)
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MaasConfig {
    /// Up to and including `/MAAS`.
    pub url: Url,
    /// Further region controllers.
    #[serde(default)]
    pub standby_urls: Vec<Url>,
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
    /// Where the other replicas reach this one's `mesh.listen`, as `host:port`.
    pub advertise: Option<String>,
    /// Whose terminal is opened, and whose SSH keys are set.
    pub login_user: String,
    /// Holds each release of the agent, as `gpuaas-agent-VERSION`.
    pub releases_dir: Option<PathBuf>,
}

impl Default for AgentsConfig {
    fn default() -> Self {
        Self {
            listen: mesh::config::loopback(8030),
            endpoint: None,
            advertise: None,
            login_user: "ubuntu".into(),
            releases_dir: None,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BurnInConfig {
    pub maas_image: String,
    /// Of `dcgmi diag`.
    pub level: u8,
    /// Whether a new machine also waits for an operator's word.
    pub needs_approval: bool,
}

impl Default for BurnInConfig {
    fn default() -> Self {
        Self { maas_image: "custom/ubuntu-24.04".into(), level: 3, needs_approval: false }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FleetConfig {
    /// Between two comparisons with MAAS.
    #[serde(with = "humantime_serde")]
    pub survey_interval: Duration,
    /// A machine is not offered for this long before its maintenance.
    #[serde(with = "humantime_serde")]
    pub maintenance_lead: Duration,
    /// An idle machine gets another burn-in once its last is this old.
    #[serde(with = "humantime_serde")]
    pub retest_after: Duration,
    /// No retest begins while so many machines are being tested.
    pub retests_at_once: usize,
}

impl Default for FleetConfig {
    fn default() -> Self {
        Self {
            survey_interval: Duration::from_mins(10),
            maintenance_lead: Duration::from_hours(24),
            retest_after: Duration::from_hours(7 * 24),
            retests_at_once: 4,
        }
    }
}

/// Limits on what a fatal alert may set off.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HealingConfig {
    /// The caps count the actions within this span.
    #[serde(with = "humantime_serde")]
    pub window: Duration,
    pub fleet_cap: usize,
    pub tenant_cap: usize,
    /// How soon a node asks again for a replacement that it was refused.
    #[serde(with = "humantime_serde")]
    pub retry: Duration,
    /// Of one outage. A tenant who keeps a faulty node evidently has some use for it.
    #[serde(with = "humantime_serde")]
    pub longest_credit: Duration,
}

impl Default for HealingConfig {
    fn default() -> Self {
        Self {
            window: Duration::from_hours(1),
            fleet_cap: 16,
            tenant_cap: 4,
            retry: Duration::from_secs(30),
            longest_credit: Duration::from_hours(24),
        }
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
    /// From the start of the installation to the agent's report.
    #[serde(with = "humantime_serde")]
    pub burn_in: Duration,
    /// For one wave of a rollout.
    #[serde(with = "humantime_serde")]
    pub upgrade: Duration,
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
            burn_in: Duration::from_hours(4),
            upgrade: Duration::from_mins(10),
            unwatched_erase: Duration::from_secs(30),
            other: Duration::from_mins(15),
        }
    }
}
