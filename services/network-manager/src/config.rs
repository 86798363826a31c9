//! The service's settings.

mod firewall;
mod pools;

use std::{num::NonZeroU64, path::PathBuf, time::Duration};

use anyhow::ensure;
use domain::PortGuid;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use url::Url;

use self::pools::VLANS;
pub use self::{
    firewall::{Egress, PanosConfig},
    pools::{Pools, Span},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    pub mesh: mesh::Config,
    pub database: store::Config,
    #[serde(default)]
    pub reconcile: reconcile::Config,
    pub ndfc: NdfcConfig,
    /// Left out on a site without InfiniBand.
    pub ufm: Option<UfmConfig>,
    /// Left out on a site without a firewall.
    pub panos: Option<PanosConfig>,
    #[serde(default)]
    pub pools: Pools,
    /// How often each device is compared with the records.
    #[serde(default = "default_patrol", with = "humantime_serde")]
    pub patrol_every: Duration,
}

/// The `[ndfc]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NdfcConfig {
    pub url: Url,
    #[serde(default)]
    pub standby_urls: Vec<Url>,
    pub username: String,
    pub password: SecretString,
    #[serde(default = "default_login_domain")]
    pub login_domain: String,
    pub fabric: String,
    /// Trusted in place of the system's roots.
    pub ca_file: Option<PathBuf>,
    #[serde(default = "default_timeout", with = "humantime_serde")]
    pub timeout: Duration,
    #[serde(default = "default_provisioning")]
    pub provisioning: SharedNetwork,
    #[serde(default = "default_management")]
    pub management: SharedNetwork,
    pub route_targets: Option<RouteTargets>,
}

/// Lead each tenant's VRF to the site's services, such as the NFS gateway. Their VRF has the reverse.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouteTargets {
    pub import: String,
    pub export: String,
}

/// A network that the operator made, and that every tenant's machines use.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SharedNetwork {
    pub name: String,
    pub vlan: u16,
}

/// The `[ufm]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UfmConfig {
    pub url: Url,
    #[serde(default)]
    pub standby_urls: Vec<Url>,
    pub token: SecretString,
    /// The storage servers' ports, which are members of every tenant's partition.
    #[serde(default)]
    pub storage_guids: Vec<PortGuid>,
    /// Given to every tenant's partition, in place of UFM's defaults.
    pub qos: Option<Qos>,
    /// Left out, InfiniBand traffic is not metered.
    pub telemetry: Option<Telemetry>,
    /// Trusted in place of the system's roots.
    pub ca_file: Option<PathBuf>,
    #[serde(default = "default_timeout", with = "humantime_serde")]
    pub timeout: Duration,
}

/// In UFM's own terms.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Qos {
    pub mtu_limit: u8,
    pub service_level: u8,
    pub rate_limit: f64,
}

/// The `[ufm.telemetry]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Telemetry {
    pub url: Url,
    /// A running total of what a port has sent.
    #[serde(default = "default_counter")]
    pub counter: String,
    #[serde(default = "default_bytes_per_count")]
    pub bytes_per_count: NonZeroU64,
    #[serde(default = "default_reading", with = "humantime_serde")]
    pub every: Duration,
}

impl UfmConfig {
    fn validate(&self) -> anyhow::Result<()> {
        let sound = |qos: Qos| {
            matches!(qos.mtu_limit, 2 | 4) && qos.service_level <= 15 && qos.rate_limit >= 2.5
        };
        ensure!(
            self.qos.is_none_or(sound),
            "bad setting `ufm.qos`: expected an mtu_limit of 2 or 4, a service_level of 0 to 15, \
             and a rate_limit of 2.5 or more"
        );
        ensure!(
            self.telemetry.as_ref().is_none_or(|it| !it.every.is_zero()),
            "bad setting `ufm.telemetry.every`: must be more than 0s"
        );
        Ok(())
    }
}

impl Config {
    /// Checks what the types alone cannot.
    pub fn validate(&self) -> anyhow::Result<()> {
        self.ndfc.validate()?;
        self.ufm.as_ref().map(UfmConfig::validate).transpose()?;
        self.panos.as_ref().map(PanosConfig::validate).transpose()?;
        ensure!(!self.patrol_every.is_zero(), "bad setting `patrol_every`: must be more than 0s");
        self.pools.validate()
    }
}

impl NdfcConfig {
    fn validate(&self) -> anyhow::Result<()> {
        let Self { fabric, provisioning, management, .. } = self;
        for (key, name) in [
            ("fabric", fabric),
            ("provisioning.name", &provisioning.name),
            ("management.name", &management.name),
        ] {
            let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            ensure!(
                (1..=64).contains(&name.len()) && name.bytes().all(plain),
                "bad setting `ndfc.{key}`: expected 1 to 64 letters, digits, '-' or '_'"
            );
        }
        for (key, shared) in [("provisioning", provisioning), ("management", management)] {
            ensure!(
                VLANS.contains(&shared.vlan.into()),
                "bad setting `ndfc.{key}.vlan`: expected 2 to 4094"
            );
        }
        ensure!(
            provisioning.name != management.name && provisioning.vlan != management.vlan,
            "bad setting `ndfc.management`: its name and VLAN must differ from `ndfc.provisioning`"
        );
        let numbers = |target: &str| {
            let (system, number) = target.split_once(':')?;
            system.parse::<u32>().ok().zip(number.parse::<u32>().ok())
        };
        let keep_apart = |it: &RouteTargets| {
            numbers(&it.import).zip(numbers(&it.export)).is_some_and(|(one, other)| one != other)
        };
        ensure!(
            self.route_targets.as_ref().is_none_or(keep_apart),
            "bad setting `ndfc.route_targets`: expected two different ones, each such as 65000:1"
        );
        Ok(())
    }
}

fn default_login_domain() -> String {
    "local".to_owned()
}

fn default_timeout() -> Duration {
    Duration::from_secs(30)
}

fn default_provisioning() -> SharedNetwork {
    SharedNetwork { name: "provisioning".to_owned(), vlan: 902 }
}

fn default_management() -> SharedNetwork {
    SharedNetwork { name: "management".to_owned(), vlan: 901 }
}

fn default_patrol() -> Duration {
    Duration::from_mins(2)
}

fn default_counter() -> String {
    "PortXmitDataExtended".to_owned()
}

fn default_bytes_per_count() -> NonZeroU64 {
    NonZeroU64::MIN
}

fn default_reading() -> Duration {
    Duration::from_mins(1)
}
