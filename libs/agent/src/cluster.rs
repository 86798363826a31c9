//! The tasks that make a node part of a cluster, and those that a control-plane node does for it.
//!
//! Each is safe to run twice, and runs programs by argument list on a [`System`].

mod config;
mod drain;
mod etcd;
mod kubeadm;
mod kubectl;
mod slurm;
mod system;
mod version;

use std::{collections::BTreeMap, fmt, io, net::Ipv4Addr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    drain::{Blocker, Blockers},
    etcd::SNAPSHOT_CHUNK,
    slurm::{JOBS_PER_PAGE, SlurmNode, SlurmTask},
    system::{Command, Output, Program, System},
    version::Version,
};

/// Where these tasks keep their own files.
const HOME: &str = "/var/lib/gpuaas/kubernetes";
const ADMIN_CONFIG: &str = "/etc/kubernetes/admin.conf";
pub const API_PORT: u16 = 6443;

#[derive(Clone, PartialEq, Eq, Deserialize, Serialize, strum::IntoStaticStr)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ClusterTask {
    /// Found the cluster.
    Init {
        seat: Seat,
        front: Front,
        cluster_name: String,
        pod_subnet: String,
        service_subnet: String,
    },
    Join {
        seat: Seat,
        front: Front,
        token: String,
        ca_hash: String,
        certificate_key: Option<String>,
    },
    /// Let a control-plane node that knows the key fetch the cluster's CA, for two hours.
    ShareCertificates {
        key: String,
        version: Version,
    },
    /// Fetch the administrator's kubeconfig.
    ReadAdminConfig,
    Apply {
        objects: Vec<Value>,
    },
    InstallChart(Chart),
    /// Cordon the nodes, ask each of their pods once to leave, and fetch the [`Blockers`].
    Drain {
        nodes: Vec<String>,
        force: bool,
    },
    Uncordon {
        node: String,
    },
    /// Delete the Nodes.
    Forget {
        nodes: Vec<String>,
    },
    /// Remove a node's etcd member, unless that would cost the quorum.
    Unseat {
        node: String,
        address: Ipv4Addr,
    },
    Reset,
    /// The first control-plane node `leads`, and upgrades the cluster's own settings too.
    Upgrade {
        version: Version,
        packages: String,
        leads: bool,
    },
    SaveSnapshot,
    /// Fetch a [`SNAPSHOT_CHUNK`] in base64. A shorter one is the last, and deletes the file.
    ReadSnapshot {
        offset: u64,
    },
    /// Make directories in `parent` on a shared file system, provided that it is mounted. Each comes
    /// with the id of the user who is to own it.
    MakeDirectories {
        mount_point: String,
        parent: String,
        owned: BTreeMap<String, u32>,
    },
    Slurm {
        task: SlurmTask,
    },
}

/// A node's place in a cluster, and where its software comes from.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Seat {
    pub name: String,
    pub address: Ipv4Addr,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub version: Version,
    /// The URL of a mirror of Kubernetes' apt repositories.
    pub packages: String,
    /// The registry that every image is pulled through, as `host:port`.
    pub registry: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// The virtual IP, which kube-vip keeps on one control-plane node.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Front {
    pub address: Ipv4Addr,
    pub prefix: u8,
    pub vlan: u32,
    pub image: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Chart {
    pub release: String,
    pub namespace: String,
    /// An `oci://` reference.
    pub chart: String,
    pub version: String,
    pub values: Value,
    /// Until its pods are ready, for a chart whose webhooks the next one needs.
    pub wait: bool,
}

/// Several hold a token or a key.
impl fmt::Debug for ClusterTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.into())
    }
}

impl ClusterTask {
    /// Whether it may take minutes. Only such a task is asked about again under the same id.
    pub fn is_slow(&self) -> bool {
        use ClusterTask::*;
        matches!(
            self,
            Init { .. } | Join { .. } | InstallChart(_) | Reset | Upgrade { .. } | SaveSnapshot
        )
    }

    /// Returns what the task was to fetch, if anything.
    pub async fn perform(&self, system: &impl System) -> io::Result<String> {
        let done = match self {
            Self::Init { seat, front, cluster_name, pod_subnet, service_subnet } => {
                let config = config::init(seat, front, cluster_name, [pod_subnet, service_subnet]);
                kubeadm::init(system, seat, front, &config).await
            }
            Self::Join { seat, front, token, ca_hash, certificate_key } => {
                let key = certificate_key.as_deref();
                let config = config::join(seat, front, (token, ca_hash), key);
                let joined = kubeadm::join(system, seat, key.map(|_| front), &config).await;
                joined.map_err(|error| without(error, key.into_iter().chain(token.split('.'))))
            }
            Self::ShareCertificates { key, version } => {
                let config = config::sharing(key, *version);
                let shared = kubeadm::share_certificates(system, &config).await;
                shared.map_err(|error| without(error, [key.as_str()]))
            }
            Self::ReadAdminConfig => return system.read_text(ADMIN_CONFIG).await,
            Self::Apply { objects } => kubectl::apply(system, objects).await,
            Self::InstallChart(chart) => kubectl::install(system, chart).await,
            Self::Drain { nodes, force } => {
                return Ok(serde_json::to_string(&drain::drain(system, nodes, *force).await?)?);
            }
            Self::Uncordon { node } => drain::uncordon(system, node).await,
            Self::Forget { nodes } => kubectl::forget(system, nodes).await,
            Self::Unseat { node, address } => etcd::unseat(system, node, *address).await,
            Self::Reset => kubeadm::reset(system).await,
            Self::Upgrade { version, packages, leads } => {
                kubeadm::upgrade(system, *version, packages, *leads).await
            }
            Self::SaveSnapshot => etcd::save_snapshot(system).await,
            Self::ReadSnapshot { offset } => return etcd::read_snapshot(system, *offset).await,
            Self::MakeDirectories { mount_point, parent, owned } => {
                slurm::make_directories(system, mount_point, parent, owned).await
            }
            Self::Slurm { task } => return task.perform(system).await,
        };
        done.map(|()| String::new())
    }
}

/// kubeadm quotes what it refuses.
fn without<'a>(error: io::Error, secrets: impl IntoIterator<Item = &'a str>) -> io::Error {
    let hide = |text: String, secret| text.replace(secret, "(not shown)");
    io::Error::new(error.kind(), secrets.into_iter().fold(error.to_string(), hide))
}
