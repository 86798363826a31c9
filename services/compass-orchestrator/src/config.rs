mod software;

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{anyhow, ensure};
use ipnet::Ipv4Net;
use serde::Deserialize;
use url::Url;

pub use self::software::Software;
use crate::model::Subnets;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    pub mesh: mesh::Config,
    pub database: store::Config,
    #[serde(default)]
    pub reconcile: reconcile::Config,
    #[serde(default)]
    pub agents: AgentsConfig,
    #[serde(default)]
    pub software: Software,
    #[serde(default)]
    pub subnets: SubnetsConfig,
    #[serde(default)]
    pub slurm: SlurmConfig,
    #[serde(default)]
    pub apps: AppsConfig,
    /// Without it, no snapshot is taken.
    pub snapshots: Option<SnapshotsConfig>,
    #[serde(default)]
    pub deadlines: Deadlines,
}

impl Config {
    /// Checks what the types alone cannot.
    pub fn validate(&self) -> anyhow::Result<()> {
        let Software { registry, kubernetes_versions, charts, .. } = &self.software;
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-.:".contains(it);
        ensure!(
            !registry.is_empty() && registry.chars().all(is_plain),
            "bad setting `software.registry`: expected a host, or host:port"
        );
        ensure!(
            !kubernetes_versions.is_empty() && kubernetes_versions.iter().all(|it| it.minor >= 31),
            "bad setting `software.kubernetes_versions`: needs one at least, and none before 1.31"
        );
        for (name, chart) in charts {
            let is_object = chart.values().is_some();
            ensure!(is_object, "bad setting `software.charts.{name}.values`: expected a YAML map");
        }
        let SubnetsConfig { pods, services, reserved } = &self.subnets;
        let reserved = Vec::from_iter(reserved.iter().map(|&it| ("a reserved subnet", it)));
        Subnets { pods: *pods, services: *services }
            .check(&reserved)
            .map_err(|error| anyhow!("bad setting `subnets`: {error}"))?;
        self.apps.validate()?;
        for (key, period) in [
            ("agents.silence", Some(self.agents.silence)),
            ("slurm.collect_every", Some(self.slurm.collect_every)),
            ("apps.inspect_every", Some(self.apps.inspect_every)),
            ("snapshots.every", self.snapshots.as_ref().map(|it| it.every)),
        ] {
            let least = if key == "agents.silence" { 15 } else { 1 };
            let allowed = Duration::from_secs(least)..=Duration::from_hours(24 * 7);
            ensure!(
                period.is_none_or(|it| allowed.contains(&it)),
                "bad setting `{key}`: must be from {least}s to 7d"
            );
        }
        Ok(())
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentsConfig {
    pub listen: SocketAddr,
    /// Where clusters reach that listener, as `host:port`.
    pub endpoint: Option<String>,
    /// A cluster is DEGRADED once its agent has said nothing for this long.
    #[serde(with = "humantime_serde")]
    pub silence: Duration,
}

impl Default for AgentsConfig {
    fn default() -> Self {
        Self {
            listen: mesh::config::loopback(8040),
            endpoint: None,
            silence: Duration::from_secs(45),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SubnetsConfig {
    /// For a request that names none.
    pub pods: Ipv4Net,
    pub services: Ipv4Net,
    /// What nodes reach besides their tenant's network, such as the management VLAN.
    pub reserved: Vec<Ipv4Net>,
}

impl Default for SubnetsConfig {
    /// Shared address space, which neither our own pool nor a VPC usually takes.
    fn default() -> Self {
        Self {
            pods: Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 13),
            services: Ipv4Net::new_assert(Ipv4Addr::new(100, 72, 0, 0), 16),
            reserved: Vec::new(),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SlurmConfig {
    #[serde(with = "humantime_serde")]
    pub collect_every: Duration,
}

impl Default for SlurmConfig {
    fn default() -> Self {
        Self { collect_every: Duration::from_mins(1) }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppsConfig {
    /// Where people reach the edge's ingress. `{instance_id}` in its host gives each instance an origin.
    pub ingress_url: Option<String>,
    /// The first and the last port of a node's loopback that endpoints may take.
    pub ports: (u16, u16),
    #[serde(with = "humantime_serde")]
    pub inspect_every: Duration,
}

impl Default for AppsConfig {
    /// Below Kubernetes' node ports, and below those that Linux picks by itself.
    fn default() -> Self {
        Self { ingress_url: None, ports: (20_000, 29_999), inspect_every: Duration::from_secs(30) }
    }
}

impl AppsConfig {
    fn validate(&self) -> anyhow::Result<()> {
        let is_origin = |text: &String| {
            let url = Url::parse(&text.replace("{instance_id}", "x"));
            url.is_ok_and(|url| {
                url.scheme() == "https" && url.as_str() == url.origin().ascii_serialization() + "/"
            })
        };
        ensure!(
            self.ingress_url.iter().all(is_origin),
            "bad setting `apps.ingress_url`: expected https://HOST, without a path"
        );
        ensure!(
            (1024..=self.ports.1).contains(&self.ports.0),
            "bad setting `apps.ports`: expected [FIRST, LAST], from 1024 up"
        );
        Ok(())
    }
}

/// One of `s3` and `dir` says where snapshots go.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SnapshotsConfig {
    #[serde(default = "six_hours", with = "humantime_serde")]
    pub every: Duration,
    pub s3: Option<store::s3::Bucket>,
    pub dir: Option<PathBuf>,
}

fn six_hours() -> Duration {
    Duration::from_hours(6)
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Deadlines {
    /// For a node to become ACTIVE, on its substitutes too.
    #[serde(with = "humantime_serde")]
    pub nodes: Duration,
    /// For an init, a join, an upgrade or the add-ons, and for a node to turn Ready after one.
    #[serde(with = "humantime_serde")]
    pub step: Duration,
    /// For a drain whose request sets none.
    #[serde(with = "humantime_serde")]
    pub drain: Duration,
    /// The same in a Slurm cluster.
    #[serde(with = "humantime_serde")]
    pub jobs: Duration,
    /// For the drain of a node with a fatal fault, after which its pods and jobs are ended.
    #[serde(with = "humantime_serde")]
    pub repair: Duration,
    /// For a deletion's drain, and for each courtesy to a node that is erased anyway.
    #[serde(with = "humantime_serde")]
    pub teardown: Duration,
    /// For a registered cluster's first report.
    #[serde(with = "humantime_serde")]
    pub adoption: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self {
            nodes: Duration::from_hours(4),
            step: Duration::from_mins(30),
            drain: Duration::from_mins(15),
            jobs: Duration::from_hours(4),
            repair: Duration::from_mins(5),
            teardown: Duration::from_mins(2),
            adoption: Duration::from_hours(24),
        }
    }
}
