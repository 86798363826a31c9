//! The one teardown: drain, reset, deregister, release. Only the last step needs any node's consent
//! or anyone's answer, and it never gives up.

use domain::{Result, time};
use reconcile::Outcome;

use super::{
    cluster::{Effect, Round, Step, enter},
    draining::describe,
    leaving::is_held,
    members::together,
};
use crate::{
    drivers::Stall,
    model::{Census, Chore, Cluster, Duty, Make, Phase, Stage},
};

impl Round<'_> {
    /// Budgets are honoured until the deadline. Deleting the cluster is the request to go on then.
    pub(super) async fn empty(&self, cluster: &mut Cluster, step: &Step) -> Outcome {
        let workers = cluster.roster.members.iter().filter(|it| it.is_worker() && it.has_joined());
        let (names, is_over) =
            (workers.map(|it| it.name.clone()).collect(), step.elapsed() >= cluster.drain_time);
        let (left, now) = (self.evict(cluster, names, is_over).await, time::now());
        // Our own outage says nothing about the cluster.
        let is_unanswered = left.as_ref().is_err_and(|stall| !matches!(stall, Stall::Outage(_)));
        cluster.unanswered_since = is_unanswered.then(|| cluster.unanswered_since.unwrap_or(now));
        let reason = match left {
            Ok(left) => left.first_key_value().map(|(name, blockers)| {
                format!("{}: {}", agent::one_line(name, 63), describe(blockers))
            }),
            Err(_)
                if cluster
                    .unanswered_since
                    .is_some_and(|since| since + self.deadlines.teardown <= now) =>
            {
                None
            }
            Err(stall) => Some(stall.to_string()),
        };
        match reason {
            Some(reason) if !is_over => step.poll(reason),
            _ => enter(cluster, Phase::Accounting),
        }
    }

    /// Collects a Slurm cluster's last jobs, whose records close a moment after the drain.
    pub(super) async fn account(&self, cluster: &mut Cluster, step: &Step) -> Result<Outcome> {
        let chore = self.site.store.chores.get(&Chore::jobs_of(&cluster.id)).await?;
        if let Some(Duty::Collecting { collected_until }) = chore.map(|chore| chore.resource.duty) {
            match self.site.collect_jobs(&self.crew, cluster, collected_until, time::now()).await {
                Ok(running @ 1..) => {
                    return Ok(step.poll(format!("the records of {running} jobs to close")));
                }
                Ok(0) => {}
                Err(stall) => return Ok(step.poll(format!("the last jobs: {stall}"))),
            }
        }
        Ok(enter(cluster, Phase::Resetting))
    }

    pub(super) async fn reset_all(&self, cluster: &mut Cluster) -> Outcome {
        let touched = cluster.roster.members.iter().filter(|it| it.turn > 0 && !it.lease_over);
        let resets = together(touched.map(|member| self.is_reset(member)).collect()).await;
        match resets.iter().filter(|is_reset| !**is_reset).count() {
            0 => enter(cluster, Phase::Deregistering),
            left => Outcome::ask_again(format!("kubeadm reset on {left} nodes")),
        }
    }

    /// The portal hears of it, the agent is turned away, and every secret goes.
    pub(super) fn deregister(&self, cluster: &mut Cluster) -> Outcome {
        (cluster.registered, cluster.census) = (false, Census::default());
        (cluster.agent, cluster.admin_kubeconfig) = (None, None);
        if let Make::Built(blueprint) = &mut cluster.make {
            blueprint.database_password = None;
        }
        cluster.addons.clear();
        for member in &mut cluster.roster.members {
            member.drain = None;
            member.enter(Stage::Releasing);
        }
        enter(cluster, Phase::Releasing)
    }

    /// A node's event wakes this step.
    pub(super) async fn release_all(
        &self,
        cluster: &mut Cluster,
        step: &mut Step,
    ) -> Result<Outcome> {
        let peers = &self.site.peers;
        let mut leases = peers
            .release(&cluster.id, cluster.roster.node_ids().map(ToString::to_string).collect())
            .await?;
        // A step that exchanged a node may have been discarded by the deletion.
        let successors =
            leases.iter().map(|node| node.replaced_by.clone()).filter(|id| !id.is_empty());
        leases.extend(peers.release(&cluster.id, successors.collect()).await?);
        if let left @ 1.. = leases.iter().filter(|lease| is_held(lease)).count() {
            return Ok(step.poll(format!("{left} nodes to be released")));
        }
        if let Ok(blueprint) = cluster.blueprint() {
            peers.free_address(&cluster.id, &blueprint.network_id).await?;
        }
        peers.return_quota(cluster).await?;
        cluster.roster.members.iter_mut().for_each(|member| member.enter(Stage::Lost));
        (cluster.front, cluster.phase) = (None, Phase::Ended);
        step.stage(Effect::ClearAway { id: cluster.id.clone(), is_hidden: cluster.hidden });
        Ok(Outcome::Done)
    }
}
