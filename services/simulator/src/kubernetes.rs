//! The clusters that machines form. kubeadm, Helm, etcd's membership and the kubelets are simulated.
//! The API server is real, or else a model.

mod api;
mod control;
mod etcd;
mod helm;
mod kubeadm;
mod kubectl;
mod kubelets;
mod model;
mod programs;
mod real;
mod slurm;

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::api::Servers;
pub use self::control::routes as control_routes;
pub use self::kubelets::resume;
use crate::inventory::MachineId;
use crate::journal::Table;
use crate::world::World;

/// By their names in kubeadm's configuration.
pub type Clusters = Table<String, Cluster>;
/// The models' objects, by cluster and by `RESOURCE/NAMESPACE/NAME`.
pub type Objects = Table<(String, String), Value>;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Cluster {
    /// It stands on none of our machines.
    foreign: bool,
    /// No machine holds its etcd any more.
    ended: bool,
    /// The virtual IP and its port, within `vrf`.
    endpoint: String,
    vrf: Option<String>,
    version: Version,
    /// How many nodes its pod subnet has room for.
    room: usize,
    keys: api::Keys,
    /// A real API server's, once it has had one.
    port: Option<u16>,
    /// What the uploaded certificates are encrypted with, and when they are deleted.
    certificate_key: Option<(String, DateTime<Utc>)>,
    etcd: Vec<etcd::Member>,
    /// The machine that last registered under each name.
    nodes: BTreeMap<String, MachineId>,
    releases: BTreeMap<String, helm::Release>,
    slurm: slurm::Slurm,
    fault: Fault,
    /// What was done to it, in order.
    history: Vec<String>,
}

/// The minor version and the patch.
type Version = (u16, u16);

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Fault {
    #[default]
    None,
    /// The cluster agent's pod does not run.
    Agent,
    /// The registry does not answer Helm.
    Helm,
}

/// What a cluster's tasks have left on a disk.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Installation {
    files: BTreeMap<String, Arc<str>>,
    /// An etcd snapshot, by its path.
    #[serde(skip)]
    snapshot: Option<(String, Arc<[u8]>)>,
    /// The minor version of the repository that apt has last read.
    repository: Option<u16>,
    packages: BTreeMap<String, Version>,
    forwards: bool,
    runs_containerd: bool,
    /// The tagged VLANs that netplan has brought up, by their interfaces.
    vlans: BTreeMap<String, u16>,
    kubelet: Option<Kubelet>,
    /// Each file that kubeadm was given.
    pub configurations: Vec<Arc<str>>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Kubelet {
    cluster: String,
    name: String,
    version: Version,
    /// Of the API server beside it.
    control_plane: Option<Version>,
}

impl Installation {
    pub fn cluster(&self) -> Option<&str> {
        self.kubelet.as_ref().map(|kubelet| &*kubelet.cluster)
    }
}

impl World {
    /// Whether or not the machine is on.
    fn kubelet_of(&self, cluster: &str, name: &str, id: MachineId) -> Option<&Kubelet> {
        let kubelet = self.machine(id).disk.as_ref()?.kubernetes.kubelet.as_ref();
        kubelet.filter(|it| it.cluster == cluster && it.name == name)
    }

    fn running_kubelet(&self, cluster: &str, name: &str, id: MachineId) -> Option<&Kubelet> {
        self.kubelet_of(cluster, name, id).filter(|_| self.machine(id).activity().is_some())
    }

    /// The cluster, if its API server answers.
    fn serving(&self, name: &str) -> anyhow::Result<&Cluster> {
        let cluster = self
            .clusters
            .get(name)
            .filter(|it| it.foreign || etcd::has_quorum(self, name, &it.etcd));
        cluster.ok_or_else(|| anyhow::anyhow!("Error from server: etcdserver: request timed out"))
    }

    fn cluster_mut(&mut self, name: &str) -> anyhow::Result<&mut Cluster> {
        self.clusters.get_mut(name).ok_or_else(|| anyhow::anyhow!("no cluster is named {name}"))
    }
}

fn version(text: &str) -> anyhow::Result<Version> {
    let read = || {
        let (minor, patch) = text.trim_start_matches('v').strip_prefix("1.")?.split_once('.')?;
        Some((minor.parse().ok()?, patch.parse().ok()?))
    };
    read().ok_or_else(|| {
        anyhow::anyhow!("version {text:?} doesn't match patterns for a semantic version")
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
