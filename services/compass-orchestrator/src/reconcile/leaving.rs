//! A drained member's way out: etcd, kubeadm reset, its Node, and its lease.

use agent::cluster::ClusterTask;
use domain::{NodeId, Result};
use proto::baremetal::v1::{Node, NodeState};

use super::{
    cluster::Round,
    members::{at, together},
};
use crate::{
    drivers::{Ran, Stall},
    model::{AddonName, Cluster, Departure, Member, Stage},
};

impl Round<'_> {
    /// One after the other, since each removal changes what the next must leave.
    pub(super) async fn unseat(&self, cluster: &mut Cluster) {
        let (mut kept, mut stale) = (Vec::new(), Vec::new());
        for member in at(cluster, Stage::Unseating) {
            let unseated = if member.is_worker() { Ok(()) } else { self.unseat_one(member).await };
            match unseated {
                Ok(()) => member.enter(Stage::Resetting),
                Err(stall) if !member.has_waited(self.deadlines.teardown) => member.waits(stall),
                // It may still be a member, and so must not be reset.
                Err(Stall::Failed(reason)) if member.version.is_some() && !member.lease_over => {
                    member.waits(reason);
                    kept.push(member.node_id.clone());
                }
                Err(stall) if member.version.is_some() && !member.lease_over => member.waits(stall),
                Err(_) => {
                    stale.extend(member.address.map(|address| (member.name.clone(), address)));
                    member.enter(Stage::Resetting);
                }
            }
        }
        cluster.stale_seats.extend(stale);
        kept.iter().for_each(|id| cluster.keep(id, "cannot leave etcd"));
    }

    /// Before a node joins etcd, which a dead member would keep it from. Afterwards it may have the
    /// address of one of them.
    pub(super) async fn unseat_the_dead(&self, cluster: &Cluster) -> Ran<()> {
        let failed = cluster
            .roster
            .control_plane()
            .filter(|it| it.failures > 0 && it.version.is_none() && !it.lease_over);
        let mut seats =
            Vec::from_iter(failed.filter_map(|it| Some((it.name.clone(), it.address?))));
        seats.extend(cluster.stale_seats.clone());
        for (node, address) in seats {
            self.crew.ask(&ClusterTask::Unseat { node, address }).await?;
        }
        Ok(())
    }

    async fn unseat_one(&self, member: &Member) -> Ran<()> {
        let Some(address) = member.address else { return Ok(()) };
        self.crew.ask(&ClusterTask::Unseat { node: member.name.clone(), address }).await.map(drop)
    }

    pub(super) async fn reset(&self, cluster: &mut Cluster) {
        let mut members = at(cluster, Stage::Resetting);
        let outcomes = together(members.iter().map(|member| self.is_reset(member)).collect()).await;
        for (member, is_reset) in members.iter_mut().zip(outcomes) {
            if is_reset || member.has_waited(self.deadlines.teardown) {
                member.enter(Stage::Forgetting);
            } else {
                member.waits("kubeadm reset is running");
            }
        }
    }

    /// A failure, or an agent that is away, is no reason to wait: the machine is erased next.
    pub(super) async fn is_reset(&self, member: &Member) -> bool {
        let reset = self.crew.run(&member.node_id, "reset", &ClusterTask::Reset).await;
        !matches!(reset, Err(Stall::Running | Stall::Outage(_)))
    }

    pub(super) async fn forget(&self, cluster: &mut Cluster) {
        let members = at(cluster, Stage::Forgetting);
        if members.is_empty() {
            return;
        }
        let nodes = members.iter().take(200).map(|member| member.name.clone()).collect();
        let forgotten = self.crew.ask(&ClusterTask::Forget { nodes }).await;
        for member in members.into_iter().take(200) {
            match &forgotten {
                Err(stall) if !member.has_waited(self.deadlines.teardown) => member.waits(stall),
                _ => member.enter(Stage::Releasing),
            }
        }
    }

    /// A member is gone once its quota is back. A node's event wakes the step.
    pub(super) async fn release(&self, cluster: &mut Cluster) -> Result<()> {
        let (peers, id) = (&self.site.peers, cluster.id.clone());
        for member in at(cluster, Stage::Releasing)
            .into_iter()
            .filter(|it| it.departure == Some(Departure::Exchanged))
        {
            if peers.exchange(&id, &member.node_id).await?.is_none() {
                member.lose("no machine was free to take its place");
            }
        }
        let (releasing, mut successors) = (at(cluster, Stage::Releasing), Vec::new());
        let leases =
            peers.release(&id, releasing.iter().map(|it| it.node_id.to_string()).collect()).await?;
        for member in releasing {
            let lease = leases.iter().find(|node| node.node_id == member.node_id.as_str());
            // A scale-down may have discarded the step that made the exchange. Then both must go.
            if let Some(successor) = lease.and_then(|node| node.replaced_by.parse::<NodeId>().ok())
            {
                let is_wanted =
                    member.departure.replace(Departure::Removed) == Some(Departure::Exchanged);
                successors.push((member.pool.clone(), successor, is_wanted));
            }
            if lease.is_some_and(is_held) {
                member.waits("its lease is ending");
            } else {
                member.enter(Stage::Lost);
            }
        }
        let roster = &mut cluster.roster;
        roster.members.retain(|member| member.stage != Stage::Lost || member.is_at_rest());
        for (pool, node_id, is_wanted) in successors {
            if roster.member(&node_id).is_none() {
                roster.recruit(
                    pool.as_deref(),
                    node_id,
                    (!is_wanted).then_some(Departure::Removed),
                );
            }
        }
        let (members, pools) = (&roster.members, roster.pools.len());
        roster.pools.retain(|pool| {
            !pool.closing || members.iter().any(|it| it.pool.as_ref() == Some(&pool.name))
        });
        if roster.pools.len() < pools {
            cluster.reinstall(AddonName::Slurm);
        }
        Ok(())
    }
}

pub(super) fn is_held(lease: &Node) -> bool {
    !matches!(lease.state(), NodeState::Released | NodeState::Failed)
}
