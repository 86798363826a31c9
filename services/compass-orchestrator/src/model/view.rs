//! A cluster in the API, and in events.

use std::collections::BTreeSet;

use proto::{
    baremetal::v1::Node,
    orchestrator::v1::{self as api, AddonState, MemberRole, NodeReport},
};
use reconcile::{Record, Resource};

use super::{Addon, Cluster, Ending, Kind, Make, Member, Observation, Phase, Pool};
use crate::recipes::LOGIN_PORT;

impl Cluster {
    pub fn view(record: &Record<Self>, seen: &Observation, nodes: Vec<Node>) -> api::Cluster {
        let cluster = &record.resource;
        let (blueprint, roster) = (cluster.blueprint().ok(), &cluster.roster);
        let reason = match (&cluster.ending, cluster.phase) {
            (Some(Ending::Failed(reason)), _) => Some(&**reason),
            (Some(Ending::Unpaid), Phase::Ended) => {
                Some("its budget or prepaid credit was used up")
            }
            (None, Phase::Running) => cluster.census.trouble.as_deref(),
            _ => record.progress.waiting_for.as_deref(),
        };
        let reported = seen.nodes_of(cluster);
        let workers = || reported.iter().filter(|(_, is_worker)| *is_worker).map(|(node, _)| node);
        let open = workers().filter(|node| seen.heard && node.ready && !node.cordoned);
        let members = if cluster.is_adopted() {
            reported
                .iter()
                .map(|&(node, is_worker)| cluster.with_report(role(is_worker), node, seen))
                .collect()
        } else {
            roster.members.iter().map(|member| cluster.member_view(member, seen)).collect()
        };
        let login = cluster.front.as_ref().filter(|_| cluster.kind == Kind::Slurm);
        let api::ClusterSummary { kubernetes_version, endpoint, .. } = cluster.summary();
        api::Cluster {
            cluster_id: cluster.id.to_string(),
            cluster_name: cluster.name.clone(),
            tenant_id: cluster.owner.tenant_id.to_string(),
            project_id: cluster.owner.project_id.to_string(),
            kind: cluster.kind.view().into(),
            state: cluster.state().into(),
            phase: cluster.phase().to_owned(),
            reason: reason.unwrap_or_default().to_owned(),
            nodes,
            members,
            pools: roster.pools.iter().map(Pool::view).collect(),
            flavor: roster
                .pools
                .first()
                .map(|pool| pool.flavor.name.to_string())
                .unwrap_or_default(),
            worker_count: blueprint.map_or(cluster.census.workers, |_| roster.worker_count()),
            control_plane_count: blueprint
                .map_or(cluster.census.nodes - cluster.census.workers, |it| {
                    it.control_plane_count as u32
                }),
            gpus_total: workers().map(|node| node.gpus).fold(0, u32::saturating_add),
            gpus_available: open
                .map(|node| node.gpus.saturating_sub(cluster.gpus_used(node, seen)))
                .fold(0, u32::saturating_add),
            addons: cluster.addon_views(seen),
            kubernetes_version,
            endpoint,
            login_endpoint: login
                .map(|front| format!("{}:{LOGIN_PORT}", front.address))
                .unwrap_or_default(),
            network_id: blueprint.map(|it| it.network_id.to_string()).unwrap_or_default(),
            pod_subnet: blueprint.map(|it| it.subnets.pods.to_string()).unwrap_or_default(),
            service_subnet: blueprint.map(|it| it.subnets.services.to_string()).unwrap_or_default(),
            labels: cluster.labels.clone(),
            adopted: cluster.is_adopted(),
            auto_replace: cluster.auto_replace,
            agent_connected: seen.heard,
            operation_error: cluster.operation_error.clone().unwrap_or_default(),
            created_at: Some(proto::time::encode(record.progress.created_at)),
            active_at: cluster.active_at.map(proto::time::encode),
            billed_until: cluster.billed_until.map(proto::time::encode),
            progress: Some((&record.progress).into()),
            version: record.version,
        }
    }

    pub(super) fn summary(&self) -> api::ClusterSummary {
        let gpu_type = match &self.make {
            Make::Adopted { gpu_type, .. } => gpu_type.clone(),
            Make::Built(_) => {
                let models = self
                    .roster
                    .pools
                    .iter()
                    .map(|pool| &*pool.flavor.gpu_model)
                    .filter(|it| !it.is_empty());
                Vec::from_iter(BTreeSet::from_iter(models)).join(",")
            }
        };
        api::ClusterSummary {
            cluster_id: self.id.to_string(),
            cluster_name: self.name.clone(),
            tenant_id: self.owner.tenant_id.to_string(),
            project_id: self.owner.project_id.to_string(),
            kind: self.kind.view().into(),
            state: self.state().into(),
            kubeconfig_secret: format!("/api/orbiter/clusters/{}/kubeconfig", self.id),
            node_count: self.census.nodes,
            worker_count: self.census.workers,
            ready_node_count: self.census.ready,
            gpu_type,
            gpus_total: self.census.gpus,
            gpu_labels: self.census.gpu_labels.clone(),
            kubernetes_version: self
                .blueprint()
                .map(|it| it.version.to_string())
                .unwrap_or_default(),
            endpoint: self.server.as_ref().map(|server| server.url.clone()).unwrap_or_default(),
        }
    }

    fn member_view(&self, member: &Member, seen: &Observation) -> api::Member {
        let blocker = |it: &agent::cluster::Blocker| api::Blocker {
            name: it.name.clone(),
            reason: it.reason.clone(),
        };
        let own = api::Member {
            node_id: member.node_id.to_string(),
            name: member.name.clone(),
            pool: member.pool.clone().unwrap_or_default(),
            stage: member.stage.to_string(),
            reason: member.reason.clone(),
            blockers: member.blockers.iter().map(blocker).collect(),
            drain_deadline: member.drain.map(|drain| proto::time::encode(drain.deadline)),
            ..role(member.is_worker())
        };
        match seen.nodes.get(&member.name).filter(|_| member.has_joined()) {
            Some(node) => self.with_report(own, node, seen),
            None => own,
        }
    }

    fn with_report(
        &self,
        member: api::Member,
        node: &NodeReport,
        seen: &Observation,
    ) -> api::Member {
        let NodeReport { name, ready, cordoned, kubelet_version, gpus, labels, .. } = node.clone();
        api::Member {
            name,
            ready,
            cordoned,
            kubelet_version,
            gpus,
            gpus_used: self.gpus_used(node, seen),
            labels,
            ..member
        }
    }

    fn gpus_used(&self, node: &NodeReport, seen: &Observation) -> u32 {
        match self.kind {
            Kind::Kubernetes => node.gpus_used,
            Kind::Slurm => seen.slurm_gpus_used.get(&node.name).copied().unwrap_or(0),
        }
    }

    /// Those that we install, or else whatever Helm has.
    fn addon_views(&self, seen: &Observation) -> Vec<api::Addon> {
        let view = |name: String, version: &str, ready: bool| {
            let state = match (seen.heard, ready) {
                (false, _) => AddonState::Unknown,
                (true, true) => AddonState::Ready,
                (true, false) => AddonState::NotReady,
            };
            api::Addon { name, version: version.into(), state: state.into() }
        };
        let ours = |Addon { name, version, installed, .. }: &Addon| {
            let release = seen.releases.iter().find(|it| it.name == name.to_string());
            let addon = view(
                name.to_string(),
                version,
                release.map_or(!name.has_workloads(), |it| it.ready),
            );
            if *installed {
                addon
            } else {
                api::Addon { state: AddonState::Pending.into(), ..addon }
            }
        };
        if self.is_adopted() {
            seen.releases.iter().map(|it| view(it.name.clone(), &it.version, it.ready)).collect()
        } else {
            self.addons.iter().map(ours).collect()
        }
    }
}

impl Pool {
    fn view(&self) -> api::Pool {
        let taint = |it: &agent::cluster::Taint| match &*it.value {
            "" => format!("{}:{}", it.key, it.effect),
            value => format!("{}={value}:{}", it.key, it.effect),
        };
        api::Pool {
            name: self.name.clone(),
            flavor: self.flavor.name.to_string(),
            worker_count: self.count,
            labels: self.labels.clone(),
            taints: self.taints.iter().map(taint).collect(),
        }
    }
}

fn role(is_worker: bool) -> api::Member {
    let role = if is_worker { MemberRole::Worker } else { MemberRole::ControlPlane };
    api::Member { role: role.into(), ..api::Member::default() }
}
