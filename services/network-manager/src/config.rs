//! The service's settings.

use std::{net::Ipv4Addr, ops::RangeInclusive, path::PathBuf, time::Duration};

use anyhow::ensure;
use domain::PortGuid;
use ipnet::Ipv4Net;
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

use crate::model::Layout;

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
    #[serde(default)]
    pub pools: Pools,
}

/// The `[ndfc]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NdfcConfig {
    pub url: Url,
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
    pub token: SecretString,
    /// The storage servers' ports, which are members of every tenant's partition.
    #[serde(default)]
    pub storage_guids: Vec<PortGuid>,
    /// Trusted in place of the system's roots.
    pub ca_file: Option<PathBuf>,
    #[serde(default = "default_timeout", with = "humantime_serde")]
    pub timeout: Duration,
}

/// The `[pools]` section: what is ours to hand out.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pools {
    pub vrf_vlans: Span,
    pub network_vlans: Span,
    pub vrf_vnis: Span,
    pub network_vnis: Span,
    pub pkeys: Span,
    /// Cut into one block for each network.
    pub subnets: Ipv4Net,
    /// The prefix length of a worker subnet, which is half a block.
    pub worker_prefix: u8,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    pub first: u32,
    pub last: u32,
}

impl Default for Pools {
    fn default() -> Self {
        Self {
            vrf_vlans: Span { first: 2000, last: 2299 },
            network_vlans: Span { first: 2300, last: 2999 },
            vrf_vnis: Span { first: 50_000, last: 59_000 },
            network_vnis: Span { first: 30_000, last: 49_000 },
            pkeys: Span { first: 0x100, last: 0x7ffe },
            subnets: Ipv4Net::new_assert(Ipv4Addr::new(10, 128, 0, 0), 9),
            worker_prefix: 20,
        }
    }
}

impl Span {
    pub(crate) fn values(self) -> RangeInclusive<u32> {
        self.first..=self.last
    }

    fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

const VLANS: RangeInclusive<u32> = 2..=4094;
const VNIS: RangeInclusive<u32> = 1..=16_777_214;
/// Short of 0x7fff, the default partition.
const PKEYS: RangeInclusive<u32> = 1..=0x7ffe;

impl Config {
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        self.ndfc.validate()?;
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
        Ok(())
    }
}

impl Pools {
    fn validate(&self) -> anyhow::Result<()> {
        for (key, span, bounds) in [
            ("vrf_vlans", self.vrf_vlans, VLANS),
            ("network_vlans", self.network_vlans, VLANS),
            ("vrf_vnis", self.vrf_vnis, VNIS),
            ("network_vnis", self.network_vnis, VNIS),
            ("pkeys", self.pkeys, PKEYS),
        ] {
            let (low, high) = bounds.into_inner();
            ensure!(
                [low, span.first, span.last, high].is_sorted(),
                "bad setting `pools.{key}`: expected {low} <= first <= last <= {high}"
            );
        }
        ensure!(
            !self.vrf_vlans.overlaps(self.network_vlans),
            "bad setting `pools.network_vlans`: it overlaps `pools.vrf_vlans`"
        );
        ensure!(
            !self.vrf_vnis.overlaps(self.network_vnis),
            "bad setting `pools.network_vnis`: it overlaps `pools.vrf_vnis`"
        );
        ensure!(
            (16..=21).contains(&self.worker_prefix),
            "bad setting `pools.worker_prefix`: expected 16 to 21, so that the largest order fits"
        );
        let block = Layout::block_prefix(self.worker_prefix);
        ensure!(
            self.subnets.prefix_len() <= block && self.subnets == self.subnets.trunc(),
            "bad setting `pools.subnets`: expected the address of a network of /{block} or larger"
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
