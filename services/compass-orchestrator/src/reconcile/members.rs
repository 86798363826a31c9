//! Takes every member one stage further, whatever the cluster as a whole is doing.

use std::{collections::HashMap, time::Duration};

use domain::Result;
use futures::{StreamExt, stream};
use proto::baremetal::v1::{Node, NodeState};
use reconcile::Outcome;

use super::cluster::{Round, Step};
use crate::model::{Cluster, Member, Stage};

/// How many nodes are asked about their tasks at once.
const AT_ONCE: usize = 128;

impl Round<'_> {
    /// `None` once all are at rest.
    pub(super) async fn move_members(
        &self,
        cluster: &mut Cluster,
        step: &Step,
    ) -> Result<Option<Outcome>> {
        let turns =
            |cluster: &Cluster| Vec::from_iter(cluster.roster.members.iter().map(|it| it.turn));
        let before = turns(cluster);
        self.note_leases(cluster).await?;
        cluster.roster.members.iter_mut().for_each(Member::follow_departure);

        // Each takes a member through one stage, and comes before the one that leads to that stage.
        // So nothing is done for a stage that has not been stored.
        if turns(cluster) == before {
            self.release(cluster).await?;
            self.forget(cluster).await;
            self.reset(cluster).await;
            self.unseat(cluster).await;
            self.settle(cluster).await;
            self.bring_back(cluster).await;
            self.upgrade(cluster).await;
            self.drain(cluster).await;
            self.join(cluster).await?;
            self.announce(cluster).await?;
            self.invite(cluster)?;
        }

        let mut busy = cluster.roster.members.iter().filter(|member| !member.is_at_rest());
        let Some(first) = busy.clone().find(|it| !it.reason.is_empty()).or(busy.clone().next())
        else {
            return Ok(None);
        };
        if turns(cluster) != before {
            return Ok(Some(Outcome::Advance));
        }
        let others = busy.by_ref().count() - 1;
        let others = if others > 0 {
            format!(" ({others} more nodes are under way)")
        } else {
            String::new()
        };
        let reason = format!("{} is {}: {}{others}", first.name, first.stage, first.reason);
        // The phase's own age says little in a cluster that has run for a month.
        let youngest =
            cluster.roster.members.iter().map(Member::age).min().unwrap_or(step.elapsed());
        Ok(Some(Outcome::wait(
            reason,
            (youngest / 4).clamp(Duration::from_millis(100), Duration::from_secs(5)),
        )))
    }

    /// Learns the addresses of new nodes, their faults, and which leases have ended without us.
    pub(super) async fn note_leases(&self, cluster: &mut Cluster) -> Result<()> {
        let is_held = |member: &Member| !member.lease_over && member.stage != Stage::Releasing;
        let held = Vec::from_iter(
            cluster.roster.members.iter().filter(|it| is_held(it)).map(|it| &it.node_id),
        );
        let leases = self.site.peers.leases(&cluster.id, held.into_iter()).await?;
        let leases: HashMap<_, &Node> = leases.iter().map(|node| (&*node.node_id, node)).collect();
        for member in &mut cluster.roster.members {
            let Some(lease) = leases.get(member.node_id.as_str()) else { continue };
            match lease.state() {
                NodeState::Active => {
                    member.address = lease.addresses.first().and_then(|it| it.parse().ok());
                    member.fault = lease.incident.as_ref().map(|incident| incident.reason.clone());
                }
                NodeState::Releasing => member.lose(""),
                NodeState::Released | NodeState::Failed => member.lose(&lease.reason),
                NodeState::Unspecified | NodeState::Pending | NodeState::Provisioning => {}
            }
        }
        Ok(())
    }
}

pub(super) fn at(cluster: &mut Cluster, stage: Stage) -> Vec<&mut Member> {
    cluster.roster.members.iter_mut().filter(|member| member.stage == stage).collect()
}

/// Gives the outcomes in the order of the work.
pub(super) async fn together<F: Future>(work: Vec<F>) -> Vec<F::Output> {
    stream::iter(work).buffered(AT_ONCE).collect().await
}
