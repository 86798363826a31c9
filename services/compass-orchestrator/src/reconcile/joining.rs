//! A member's way from its order to serving.

use std::collections::BTreeMap;

use agent::cluster::{ClusterTask, Front, Seat, SlurmNode};
use domain::{Error, Result, time};

use super::{
    cluster::Round,
    members::{at, together},
};
use crate::{
    drivers::{Ran, Stall},
    model::{AddonName, Cluster, Kind, Member, Phase, Stage},
    recipes,
};

/// Of an init, a join or an upgrade.
pub(super) const ATTEMPTS: u8 = 3;
/// As many as kubectl applies within a quick task's time.
const TOKENS_AT_ONCE: usize = 200;

impl Round<'_> {
    /// Gives each member whose machine is up a token of its own. Slow provisioning would outlast an
    /// earlier one.
    pub(super) fn invite(&self, cluster: &mut Cluster) -> Result<()> {
        let (id, mut obstacle) = (cluster.id.clone(), self.obstacle_to_etcd(cluster));
        for member in at(cluster, Stage::Ordered) {
            let waits_for = match (member.address, member.is_worker()) {
                (None, _) => Some("it waits for its machine".into()),
                (Some(_), true) => None,
                (Some(_), false) => obstacle.replace(format!("{} joins first", member.name)),
            };
            match waits_for {
                None => {
                    member.enter(Stage::Invited);
                    member.invitation = Some(self.site.new_invitation(&id, member)?);
                }
                Some(reason) if member.has_waited(self.deadlines.nodes) => {
                    member.give_up_joining(&reason)
                }
                Some(reason) => member.waits(reason),
            }
        }
        Ok(())
    }

    /// etcd takes one learner at a time, and none while a member is down or leaving.
    fn obstacle_to_etcd(&self, cluster: &Cluster) -> Option<String> {
        cluster.roster.control_plane().find_map(|it| match it.stage {
            Stage::Ordered | Stage::Failed | Stage::Releasing | Stage::Lost => None,
            Stage::Serving if self.seen.is_fit(it) => None,
            Stage::Serving => {
                Some(format!("{} is down, and must be repaired or replaced first", it.name))
            }
            stage => Some(format!("{} is {stage}", it.name)),
        })
    }

    /// Makes the invitations valid in the cluster.
    pub(super) async fn announce(&self, cluster: &mut Cluster) -> Result<()> {
        let mut invited =
            at(cluster, Stage::Invited).into_iter().map(|it| it.clone()).collect::<Vec<_>>();
        invited.truncate(TOKENS_AT_ONCE);
        if invited.is_empty() {
            return Ok(());
        }
        let (workers, seats): (Vec<_>, Vec<_>) =
            invited.iter().partition(|member| member.is_worker());
        // Apart, so that trouble with etcd holds no worker up.
        for group in [workers, seats].iter().filter(|group| !group.is_empty()) {
            let told = self.tell_of(cluster, group).await;
            if told.is_ok() && group.iter().any(|member| !member.is_worker()) {
                cluster.stale_seats.clear();
            }
            for member in
                at(cluster, Stage::Invited).into_iter().filter(|it| group.contains(&&**it))
            {
                match &told {
                    Ok(()) => member.enter(Stage::Joining),
                    Err(stall) if member.has_waited(self.deadlines.step) => {
                        member.give_up_joining(stall)
                    }
                    Err(stall) => member.waits(stall),
                }
            }
        }
        Ok(())
    }

    async fn tell_of(&self, cluster: &Cluster, invited: &[&Member]) -> Ran<()> {
        // What an earlier attempt left would fail this one.
        let retried =
            Vec::from_iter(invited.iter().filter(|it| it.failures > 0).map(|it| it.name.clone()));
        if !retried.is_empty() {
            self.crew.ask(&ClusterTask::Forget { nodes: retried }).await?;
        }
        let (expires_at, mut objects) = (time::now() + self.deadlines.step, Vec::new());
        for member in invited {
            let (token, key) = self.site.invitation(&cluster.id, member)?;
            objects.push(recipes::bootstrap_token(&token, &member.name, expires_at));
            let Some(key) = key else { continue };
            self.unseat_the_dead(cluster).await?;
            self.crew
                .ask(&ClusterTask::ShareCertificates { key, version: cluster.blueprint()?.version })
                .await?;
        }
        self.crew.ask(&ClusterTask::Apply { objects }).await.map(drop)
    }

    pub(super) async fn join(&self, cluster: &mut Cluster) -> Result<()> {
        let mut joins = Vec::new();
        let (version, ca_hash) =
            (cluster.blueprint()?.version, cluster.server.as_ref().and_then(|it| it.ca_hash()));
        for member in cluster.roster.members.iter().filter(|it| it.stage == Stage::Joining) {
            let ca_hash = ca_hash
                .clone()
                .ok_or_else(|| Error::conflict("the cluster's admin.conf holds no CA"))?;
            let (seat, front) = self.place_of(cluster, member)?;
            let (token, certificate_key) = self.site.invitation(&cluster.id, member)?;
            let task = ClusterTask::Join { seat, front, token, ca_hash, certificate_key };
            joins.push(async move { self.crew.on(member, &task).await });
        }
        let outcomes = together(joins).await;
        for (member, joined) in at(cluster, Stage::Joining).into_iter().zip(outcomes) {
            match joined {
                Ok(_) => {
                    (member.version, member.failures) = (Some(version), 0);
                    member.enter(Stage::Settling);
                }
                Err(Stall::Failed(_)) if member.failures + 1 < ATTEMPTS => {
                    member.failures += 1;
                    member.enter(Stage::Ordered);
                }
                Err(Stall::Failed(reason)) => member.give_up_joining(&reason),
                Err(stall) if member.has_waited(self.deadlines.step) => {
                    member.give_up_joining(&stall)
                }
                Err(stall) => member.waits(stall),
            }
        }
        Ok(())
    }

    /// One that is not fit in time serves all the same, and makes the cluster DEGRADED until it is.
    pub(super) async fn settle(&self, cluster: &mut Cluster) {
        let is_due = |it: &Member| {
            it.stage == Stage::Settling && (cluster.phase != Phase::Joining || !it.is_worker())
        };
        let due = Vec::from_iter(cluster.roster.members.iter().map(is_due));
        let has_workers = cluster
            .roster
            .members
            .iter()
            .any(|it| is_due(it) && it.is_worker() && self.seen.is_fit(it));
        let in_slurm = match cluster.kind {
            Kind::Slurm if has_workers && cluster.has_installed(AddonName::Slurm) => {
                Some(self.crew.slurm_nodes().await)
            }
            Kind::Slurm => Some(Ok(BTreeMap::new())),
            Kind::Kubernetes => None,
        };
        let mut late = None;
        for (member, _) in cluster.roster.members.iter_mut().zip(due).filter(|(_, is_due)| *is_due)
        {
            let slurm_fault = in_slurm.as_ref().and_then(|nodes| slurm_fault(nodes, member));
            match self.seen.fault_of(member).or(slurm_fault) {
                Some(fault) if !member.has_waited(self.deadlines.step) => member.waits(fault),
                fault => {
                    late = late
                        .or(fault
                            .map(|fault| format!("{} did not come back: {fault}", member.name)));

                    member.enter(Stage::Serving);
                }
            }
        }
        if cluster.upgrade.is_some() {
            cluster.operation_error = cluster.operation_error.take().or(late);
        }
    }

    pub(super) fn place_of(&self, cluster: &Cluster, member: &Member) -> Result<(Seat, Front)> {
        let (software, pool) = (&self.site.config.software, cluster.roster.pool_of(member));
        let (Some(address), Some(front)) = (member.address, cluster.front.clone()) else {
            return Err(Error::internal("a node joins without its address, or the cluster's"));
        };
        let mut labels = pool.map(|pool| pool.labels.clone()).unwrap_or_default();
        labels.insert("gpuaas.io/node-id".into(), member.node_id.to_string());
        labels.extend(pool.map(|pool| ("gpuaas.io/pool".into(), pool.name.clone())));
        let seat = Seat {
            name: member.name.clone(),
            address,
            labels,
            taints: pool.map(|pool| pool.taints.clone()).unwrap_or_default(),
            version: cluster.blueprint()?.version,
            packages: software.packages.clone(),
            registry: software.registry.clone(),
        };
        Ok((seat, front))
    }
}

pub(super) fn slurm_fault(
    nodes: &Ran<BTreeMap<String, SlurmNode>>,
    member: &Member,
) -> Option<String> {
    match nodes.as_ref().map(|nodes| nodes.get(&member.name)) {
        _ if !member.is_worker() => None,
        Err(stall) => Some(stall.to_string()),
        Ok(None) => Some("Slurm does not show it".into()),
        Ok(Some(node)) if !node.takes_jobs() => {
            Some(format!("Slurm shows it as {}", agent::one_line(&node.state, 32)))
        }
        Ok(Some(node)) => (node.gpus < member.gpus)
            .then(|| format!("Slurm shows {} of its {} GPUs", node.gpus, member.gpus)),
    }
}
