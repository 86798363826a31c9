//! Emptying members, for their removal or their upgrade, and putting them back in service.

use agent::{
    cluster::{Blocker, Blockers, ClusterTask, SlurmTask},
    one_line,
};

use super::{cluster::Round, members::at};
use crate::{
    drivers::Ran,
    model::{AddonName, Cluster, Departure, Drain, Kind, Member, Stage},
};

/// So that a thousand draining nodes do not fill the record.
const MOST_BLOCKERS: usize = 2000;

impl Round<'_> {
    pub(super) async fn drain(&self, cluster: &mut Cluster) {
        let is_draining = |it: &Member| matches!(it.stage, Stage::Draining | Stage::Vacating);
        // Read once, so that no deadline passes between the two groups.
        let drains = Vec::from_iter(cluster.roster.members.iter().map(|it| {
            it.drain.filter(|_| is_draining(it)).map(|drain: Drain| (drain.is_over(), drain.force))
        }));
        for forcing in [false, true] {
            let group = || {
                drains
                    .iter()
                    .map(move |it| it.filter(|&(is_over, force)| (is_over && force) == forcing))
            };
            let members = cluster.roster.members.iter().zip(group());
            let names = Vec::from_iter(
                members.filter_map(|(member, drain)| drain.map(|_| member.name.clone())),
            );
            if names.is_empty() {
                continue;
            }
            let room = (MOST_BLOCKERS / names.len()).clamp(1, 20);
            let (left, mut kept) = (self.evict(cluster, names, forcing).await, Vec::new());
            for (member, drain) in cluster.roster.members.iter_mut().zip(group()) {
                let Some((is_over, _)) = drain else { continue };
                match left.as_ref().map(|left| left.get(&member.name)) {
                    Ok(None) => finish(member),
                    // A cluster that does not answer cannot be asked to force anything.
                    Err(_) if forcing && member.stage == Stage::Draining => finish(member),
                    held => {
                        if let Ok(Some(blockers)) = held {
                            member.blockers = blockers.iter().take(room).map(tidy).collect();
                        }
                        member.waits(
                            held.map_or_else(ToString::to_string, |_| describe(&member.blockers)),
                        );
                        let is_stuck = member.drain.is_some_and(|it| {
                            it.deadline + self.deadlines.teardown < domain::time::now()
                        });
                        if is_over && !forcing || is_stuck {
                            kept.push(member.node_id.clone());
                        }
                    }
                }
            }
            kept.iter().for_each(|id| cluster.keep(id, "was not drained in time"));
        }
    }

    /// One round. A node's pods are asked only once Slurm has no job on it.
    pub(super) async fn evict(
        &self,
        cluster: &Cluster,
        mut nodes: Vec<String>,
        force: bool,
    ) -> Ran<Blockers> {
        let mut left = Blockers::new();
        if cluster.has_slurm() {
            let task = SlurmTask::Drain { nodes: nodes.clone(), force };
            left = match self.crew.fetch(&ClusterTask::Slurm { task }).await {
                // The controller may be on the very node that failed.
                Err(_)
                    if force
                        || !cluster
                            .roster
                            .members
                            .iter()
                            .any(|it| it.is_worker() && nodes.contains(&it.name)) =>
                {
                    left
                }
                jobs => jobs?,
            };
            nodes.retain(|name| !left.contains_key(name));
        }
        if !nodes.is_empty() {
            left.extend(self.crew.fetch::<Blockers>(&ClusterTask::Drain { nodes, force }).await?);
        }
        Ok(left)
    }

    pub(super) async fn bring_back(&self, cluster: &mut Cluster) {
        let has_slurm = cluster.has_slurm();
        for member in at(cluster, Stage::Returning) {
            let node = || member.name.clone();
            let back: Ran<()> = async {
                self.crew.ask(&ClusterTask::Uncordon { node: node() }).await?;
                if has_slurm && member.is_worker() {
                    self.crew
                        .ask(&ClusterTask::Slurm { task: SlurmTask::Resume { node: node() } })
                        .await?;
                }
                Ok(())
            }
            .await;
            match back {
                Err(stall) if !member.has_waited(self.deadlines.step) => member.waits(stall),
                _ => member.enter(Stage::Settling),
            }
        }
    }
}

impl Cluster {
    fn has_slurm(&self) -> bool {
        self.kind == Kind::Slurm
            && (self.active_at.is_some() || self.has_installed(AddonName::Slurm))
    }

    /// Gives up on a member's removal or upgrade, and counts it in again.
    pub(super) fn keep(&mut self, id: &domain::NodeId, why: &str) {
        let Some(member) = self.roster.members.iter_mut().find(|it| it.node_id == *id) else {
            return;
        };
        self.operation_error = Some(format!("{} {why}, and stays: {}", member.name, member.reason));
        let was_counted_out =
            matches!(member.departure.take(), Some(Departure::Surplus | Departure::Removed));
        member.drain = None;
        member.enter(Stage::Returning);
        if let Some(pool) = self
            .roster
            .pools
            .iter_mut()
            .find(|it| was_counted_out && member.pool.as_ref() == Some(&it.name))
        {
            (pool.count, pool.closing) = (pool.count + 1, false);
        }
    }
}

fn finish(member: &mut Member) {
    member.drain = None;
    member.enter(if member.stage == Stage::Vacating { Stage::Upgrading } else { Stage::Unseating });
}

pub(super) fn describe(blockers: &[Blocker]) -> String {
    let each = blockers
        .iter()
        .take(3)
        .map(tidy)
        .map(|Blocker { name, reason }| format!("{name} ({reason})"));
    format!("still on it: {}", Vec::from_iter(each).join(", "))
}

fn tidy(Blocker { name, reason }: &Blocker) -> Blocker {
    Blocker { name: one_line(name, 320), reason: one_line(reason, 200) }
}
