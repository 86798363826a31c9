//! The service's settings.

use std::{collections::BTreeMap, net::Ipv4Addr, path::PathBuf, time::Duration};

use anyhow::ensure;
use domain::TierName;
use serde::Deserialize;

use crate::model::Size;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    pub mesh: mesh::Config,
    pub database: store::Config,
    #[serde(default)]
    pub reconcile: reconcile::Config,
    /// Left out on a site without Lustre.
    pub lustre: Option<Lustre>,
    /// Left out on a site without a gateway, which then has no volumes.
    pub nfs: Option<Nfs>,
    #[serde(default)]
    pub storage: Storage,
}

impl Config {
    /// Checks what the types alone cannot.
    pub fn validate(&self) -> anyhow::Result<()> {
        ensure!(
            self.nfs.is_none() || self.lustre.is_some(),
            "bad setting `nfs`: it needs [lustre]"
        );
        self.storage.validate()
    }
}

/// The `[storage]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Storage {
    /// The sizes that can be ordered by name, in GB.
    pub tiers: BTreeMap<TierName, u64>,
    /// How long a volume's deletion can be undone.
    #[serde(with = "humantime_serde")]
    pub grace: Duration,
    /// How often the devices are compared with the records.
    #[serde(with = "humantime_serde")]
    pub patrol_every: Duration,
    /// How often usage is read.
    #[serde(with = "humantime_serde")]
    pub measure_every: Duration,
}

/// The `[nfs]` section. The gateways are logged in to as Lustre's hosts are, and mount the file
/// system in the same place.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nfs {
    /// The address that nodes mount from.
    pub vip: Ipv4Addr,
    /// Every host that the address can move to.
    pub gateways: Vec<Address>,
}

impl Default for Storage {
    fn default() -> Self {
        let tiers = [("small", 1 << 10), ("medium", 10 << 10), ("large", 100 << 10)];
        Self {
            tiers: tiers
                .into_iter()
                .filter_map(|(name, gb)| Some((name.parse().ok()?, gb)))
                .collect(),
            grace: Duration::from_hours(7 * 24),
            patrol_every: Duration::from_mins(2),
            measure_every: Duration::from_mins(5),
        }
    }
}

impl Storage {
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        for (key, every) in
            [("patrol_every", self.patrol_every), ("measure_every", self.measure_every)]
        {
            ensure!(!every.is_zero(), "bad setting `storage.{key}`: expected more than 0s");
        }
        ensure!(
            self.grace <= Duration::from_hours(366 * 24),
            "bad setting `storage.grace`: expected at most 366 days"
        );
        for (name, &gb) in &self.tiers {
            ensure!(
                gb <= Size::MAX_GB,
                "bad setting `storage.tiers.{name}`: expected at most {}",
                Size::MAX_GB
            );
        }
        Ok(())
    }
}

/// The `[lustre]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lustre {
    /// Where `lctl` runs.
    pub mgs: Host,
    /// Where `mkdir` and `lfs` run. Defaults to the MGS.
    pub client: Option<Host>,
    /// Where nodemap changes are read back, since that is where they take effect. Defaults to
    /// the MGS.
    pub mds: Option<Host>,
    #[serde(default = "default::username")]
    pub username: String,
    /// An Ed25519 key in OpenSSH's format, without a passphrase.
    pub private_key_file: PathBuf,
    /// Where the client host mounts the root of the file system.
    #[serde(default = "default::mount_point")]
    pub mount_point: String,
    /// What nodes pass to `mount`, such as `10.0.0.1@o2ib:/lustre`. Without it, their agents mount
    /// no Lustre.
    pub source: Option<String>,
    /// The site's own nodemaps that may see every tenant's files.
    #[serde(default)]
    pub admin_nodemaps: Vec<String>,
    /// The LNet network on which machines reach Lustre.
    #[serde(default = "default::lnet")]
    pub lnet: String,
    /// Tenants' project ids count up from here.
    #[serde(default = "default::first_project_id")]
    pub first_project_id: u32,
    /// How many commands run at once on each host.
    #[serde(default = "default::max_channels")]
    pub max_channels: u8,
    /// How long connecting, or one command, may take.
    #[serde(default = "default::timeout", with = "humantime_serde")]
    pub timeout: Duration,
    /// How long a phase of a directory's set-up may wait before the directory fails.
    #[serde(default = "default::phase_deadline", with = "humantime_serde")]
    pub phase_deadline: Duration,
}

/// An SSH server, and those that take over from it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Host {
    pub address: String,
    pub host_key: String,
    #[serde(default)]
    pub standbys: Vec<Address>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Address {
    /// `host:port`.
    pub address: String,
    /// The only key that it may present, as `ssh-ed25519 AAAA...`.
    pub host_key: String,
}

impl From<Address> for Host {
    fn from(Address { address, host_key }: Address) -> Self {
        Self { address, host_key, standbys: Vec::new() }
    }
}

impl Lustre {
    /// The defaults, for a site whose MGS also mounts the file system.
    pub fn new(mgs: Host, private_key_file: impl Into<PathBuf>) -> Self {
        Self {
            mgs,
            client: None,
            mds: None,
            username: default::username(),
            private_key_file: private_key_file.into(),
            mount_point: default::mount_point(),
            source: None,
            admin_nodemaps: Vec::new(),
            lnet: default::lnet(),
            first_project_id: default::first_project_id(),
            max_channels: default::max_channels(),
            timeout: default::timeout(),
            phase_deadline: default::phase_deadline(),
        }
    }

    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        let check = |valid: bool, key: &str, expected: &str| {
            ensure!(valid, "bad setting `lustre.{key}`: expected {expected}");
            Ok(())
        };
        let plain_name = |name: &str| {
            !matches!(name, "" | "." | "..")
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        let plain_path =
            self.mount_point.strip_prefix('/').is_some_and(|path| path.split('/').all(plain_name));
        let lnet = self.lnet.starts_with(|first: char| first.is_ascii_lowercase())
            && self.lnet.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        // Starting above the squashed id, and this far below the largest, avoids both.
        let project_ids = (65_535..=4_000_000_000).contains(&self.first_project_id);

        check(!self.username.is_empty(), "username", "a user name")?;
        check(plain_path, "mount_point", "an absolute path without a final '/', such as /lustre")?;
        let is_source =
            |it: &str| it.contains(":/") && it.bytes().all(|byte| byte.is_ascii_graphic());
        check(
            self.source.as_deref().is_none_or(is_source),
            "source",
            "NID:/NAME, such as 10.0.0.1@o2ib:/lustre",
        )?;
        check(lnet, "lnet", "an LNet network, such as o2ib or o2ib1")?;
        check(project_ids, "first_project_id", "65535 to 4000000000")?;
        check(self.max_channels > 0, "max_channels", "at least 1")?;
        check(!self.timeout.is_zero(), "timeout", "more than 0s")?;
        check(!self.phase_deadline.is_zero(), "phase_deadline", "more than 0s")
    }
}

mod default {
    use std::time::Duration;

    pub fn username() -> String {
        "root".into()
    }

    pub fn mount_point() -> String {
        "/lustre".into()
    }

    pub fn lnet() -> String {
        "o2ib".into()
    }

    pub fn first_project_id() -> u32 {
        100_000
    }

    /// OpenSSH allows ten sessions on a connection, and frees each a moment after it closes.
    pub fn max_channels() -> u8 {
        8
    }

    pub fn timeout() -> Duration {
        Duration::from_secs(30)
    }

    pub fn phase_deadline() -> Duration {
        Duration::from_secs(600)
    }
}
