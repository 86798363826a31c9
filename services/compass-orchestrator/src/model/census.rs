//! What the cluster agent sees, and what that says of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use agent::one_line;
use proto::orchestrator::v1::{ClusterReport, NodeReport, ReleaseReport};
use serde::{Deserialize, Serialize};

use super::{Cluster, Make, Member, Stage, names};

const MOST_NODES: usize = 5000;
const MOST_RELEASES: usize = 256;
const MOST_LABELS: usize = 64;
const LONGEST_NAME: usize = 253;
const GPU_LABELS: &str = "nvidia.com/gpu.";
/// The GPU Operator's switches for its own pods.
const SWITCHES: &str = "nvidia.com/gpu.deploy.";

/// The latest report. It is empty, and not `heard`, until the first.
#[derive(Clone, Default)]
pub struct Observation {
    pub nodes: BTreeMap<String, NodeReport>,
    pub releases: Vec<ReleaseReport>,
    /// The agent is still speaking.
    pub heard: bool,
    /// By node. Slurm's own pods hold every GPU, so there it is the jobs that count.
    pub slurm_gpus_used: BTreeMap<String, u32>,
    /// Why a worker takes no jobs, by its name.
    pub slurm_faults: BTreeMap<String, String>,
}

/// What the record keeps of an [`Observation`]. GPU use changes too often to be in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    pub nodes: u32,
    pub workers: u32,
    pub ready: u32,
    pub gpus: u32,
    pub gpu_labels: BTreeMap<String, String>,
    /// What makes it DEGRADED.
    pub trouble: Option<String>,
}

impl Observation {
    /// Cuts a report down to size, and to what Kubernetes itself would allow.
    pub fn tidy(mut report: ClusterReport) -> ClusterReport {
        report.nodes.truncate(MOST_NODES);
        for node in &mut report.nodes {
            node.name = one_line(&node.name, LONGEST_NAME);
            node.kubelet_version = one_line(&node.kubelet_version, 63);
            let labels = std::mem::take(&mut node.labels).into_iter();
            let mut labels =
                Vec::from_iter(labels.filter(|(key, value)| names::is_label(key, value)));
            labels.sort_by_key(|(key, _)| !key.starts_with(GPU_LABELS));
            node.labels = labels.into_iter().take(MOST_LABELS).collect();
        }
        report.releases.truncate(MOST_RELEASES);
        for release in &mut report.releases {
            (release.name, release.version) =
                (one_line(&release.name, LONGEST_NAME), one_line(&release.version, 63));
        }
        report
    }

    /// What keeps a member that has joined from being of use.
    pub fn fault_of(&self, member: &Member) -> Option<String> {
        let Some(node) = self.nodes.get(&member.name) else {
            return Some(
                if self.heard {
                    "the API server does not show it"
                } else {
                    "the cluster agent has not reported it"
                }
                .into(),
            );
        };
        let version = member.version.map(|version| format!("v{version}")).unwrap_or_default();
        if !node.ready {
            Some("it is not Ready".into())
        } else if node.gpus < member.gpus {
            Some(format!("it offers {} of its {} GPUs", node.gpus, member.gpus))
        } else {
            let is_behind = member.stage == Stage::Settling && node.kubelet_version != version;
            is_behind.then(|| format!("its kubelet is {}, and not {version}", node.kubelet_version))
        }
    }

    pub fn is_fit(&self, member: &Member) -> bool {
        member.has_joined() && self.fault_of(member).is_none()
    }

    /// Each of the cluster's Nodes, and whether it is a worker.
    pub fn nodes_of<'a>(&'a self, cluster: &Cluster) -> Vec<(&'a NodeReport, bool)> {
        if !cluster.registered && cluster.ending.is_some() {
            Vec::new()
        } else if cluster.is_adopted() {
            // A small cluster may run its work on its control plane.
            let has_workers = self.nodes.values().any(|node| !node.is_control_plane);
            self.nodes.values().map(|node| (node, !node.is_control_plane || !has_workers)).collect()
        } else {
            let joined = cluster.roster.members.iter().filter(|member| member.has_joined());
            joined
                .filter_map(|member| Some((self.nodes.get(&member.name)?, member.is_worker())))
                .collect()
        }
    }

    pub fn census(&self, cluster: &Cluster) -> Census {
        let (mut census, mut labels) = (Census::default(), BTreeMap::<_, BTreeSet<_>>::new());
        for (node, is_worker) in self.nodes_of(cluster) {
            census.nodes += 1;
            census.ready += u32::from(node.ready);
            if is_worker {
                census.workers += 1;
                census.gpus = census.gpus.saturating_add(node.gpus);
                let of_gpus = node
                    .labels
                    .iter()
                    .filter(|(key, _)| key.starts_with(GPU_LABELS) && !key.starts_with(SWITCHES));
                of_gpus.for_each(|(key, value)| {
                    _ = labels.entry(key).or_default().insert(value.as_str())
                });
            }
        }
        let joined = |(key, values): (&String, BTreeSet<&str>)| {
            (key.clone(), Vec::from_iter(values.into_iter().take(16)).join(","))
        };
        census.gpu_labels = labels.into_iter().take(MOST_LABELS).map(joined).collect();
        Census { trouble: self.trouble(cluster, census.ready), ..census }
    }

    fn trouble(&self, cluster: &Cluster, ready: u32) -> Option<String> {
        let of_member = |member: &Member| {
            let fault = match member.stage {
                Stage::Serving => (member.fault.clone())
                    .or_else(|| self.fault_of(member))
                    .or_else(|| self.slurm_faults.get(&member.name).cloned())?,
                Stage::Failed => member.reason.clone(),
                _ if member.lease_over => member.reason.clone(),
                _ => return None,
            };
            Some(format!("{}: {fault}", member.name))
        };
        let mut faults = match cluster.make {
            Make::Built(_) => Vec::from_iter(cluster.roster.members.iter().filter_map(of_member)),
            Make::Adopted { awaited_nodes, .. } => {
                let down = self
                    .nodes
                    .values()
                    .filter(|node| !node.ready)
                    .map(|node| format!("{}: it is not Ready", node.name));
                let awaited = awaited_nodes.max(1);
                down.chain(
                    (ready < awaited).then(|| format!("{ready} of {awaited} nodes are Ready")),
                )
                .collect()
            }
        };
        if !self.heard {
            faults.insert(0, "the cluster agent is silent".into());
        }
        let more = faults.len().saturating_sub(3);
        faults.splice(faults.len() - more.., (more > 0).then(|| format!("and {more} more")));
        Some(faults.join("; ")).filter(|all| !all.is_empty())
    }
}
