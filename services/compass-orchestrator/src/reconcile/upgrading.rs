//! A rolling upgrade: the control plane node by node, then the workers.

use agent::cluster::ClusterTask;
use domain::Result;
use reconcile::Outcome;

use super::{
    cluster::{Round, Step, enter},
    joining::ATTEMPTS,
    members::{at, together},
};
use crate::{
    drivers::Stall,
    model::{Cluster, Drain, Make, Member, Phase, Stage},
};

impl Round<'_> {
    pub(super) async fn roll(&self, cluster: &mut Cluster, step: &Step) -> Result<Outcome> {
        if self.take_next(cluster) {
            return Ok(Outcome::Advance);
        }
        if let Some(outcome) = self.move_members(cluster, step).await? {
            return Ok(outcome);
        }
        if self.take_next(cluster) {
            return Ok(Outcome::Advance);
        }
        // The upgrade has renewed its certificate. If that cannot be read, the old one still works.
        if let Ok(kubeconfig) = self.crew.ask(&ClusterTask::ReadAdminConfig).await
            && let Err(error) = self.site.keep_admin_kubeconfig(cluster, &kubeconfig)
        {
            tracing::warn!(cluster_id = %cluster.id, %error, "keeping the earlier admin.conf");
        }
        cluster.upgrade = None;
        Ok(enter(cluster, Phase::Running))
    }

    /// Says whether it began on any. After a failure it begins on no other.
    fn take_next(&self, cluster: &mut Cluster) -> bool {
        let Some(upgrade) = cluster.upgrade.clone().filter(|_| cluster.operation_error.is_none())
        else {
            return false;
        };
        let is_old = |it: &Member| it.stage == Stage::Serving && it.version < Some(upgrade.to);
        let on_workers = cluster.roster.control_plane().all(|it| it.is_at_rest() && !is_old(it));
        let busy = cluster.roster.members.iter().filter(|member| !member.is_at_rest()).count();
        let room = if on_workers { upgrade.max_unavailable } else { 1 }.saturating_sub(busy);

        // Restarting one etcd member while another is down would cost the quorum.
        let down = cluster
            .roster
            .control_plane()
            .find(|it| !on_workers && room > 0 && !self.seen.is_fit(it));
        if let Some(Member { name, .. }) = down {
            cluster.operation_error = Some(format!("the upgrade stopped, since {name} is down"));
            return false;
        }
        let next = cluster
            .roster
            .members
            .iter_mut()
            .filter(|it| is_old(it) && it.is_worker() == on_workers);
        let begin = |member: &mut Member| {
            member.enter(Stage::Vacating);
            (member.drain, member.failures) =
                (Some(Drain::within(upgrade.drain_time, upgrade.force)), 0);
        };
        next.take(room).map(begin).count() > 0
    }

    pub(super) async fn upgrade(&self, cluster: &mut Cluster) {
        let (Some(upgrade), Make::Built(blueprint)) = (&cluster.upgrade, &cluster.make) else {
            return;
        };
        let (version, packages) = (upgrade.to, self.site.config.software.packages.clone());
        let task = &ClusterTask::Upgrade { version, packages, leads: blueprint.version < version };
        let mut members = at(cluster, Stage::Upgrading);
        let outcomes =
            together(members.iter().map(|member| self.crew.on(member, task)).collect()).await;
        let (mut kept, mut has_led) = (Vec::new(), false);
        for (member, upgraded) in members.iter_mut().zip(outcomes) {
            match upgraded {
                Ok(_) => {
                    (member.version, has_led) = (Some(version), true);
                    member.enter(Stage::Returning);
                }
                Err(Stall::Failed(_)) if member.failures + 1 < ATTEMPTS => {
                    member.failures += 1;
                    member.enter(Stage::Upgrading);
                }
                Err(stall) => {
                    if matches!(stall, Stall::Failed(_)) || member.has_waited(self.deadlines.step) {
                        kept.push(member.node_id.clone());
                    }
                    member.waits(stall);
                }
            }
        }
        kept.iter().for_each(|id| cluster.keep(id, "could not be upgraded"));
        if let (Make::Built(blueprint), true) = (&mut cluster.make, has_led) {
            blueprint.version = version;
        }
    }
}
