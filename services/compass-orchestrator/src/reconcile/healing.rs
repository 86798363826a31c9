//! Replaces the members whose machines have a fatal fault, as a tenant's own request would.

use std::time::Duration;

use domain::Result;
use reconcile::Outcome;

use super::cluster::Round;
use crate::model::{Cluster, Drain, Member, Phase};

/// Nothing announces a machine that has become free, or room under a cap.
const ASK_AGAIN: Duration = Duration::from_secs(10);

impl Round<'_> {
    /// `None` if no member needs it.
    pub(super) async fn heal(&self, cluster: &mut Cluster) -> Result<Option<Outcome>> {
        // A control-plane node that could not leave etcd would be drained again and again.
        let may_go = |member: &Member| member.is_worker() || cluster.operation_error.is_none();
        let is_due = |it: &&Member| {
            it.fault.is_some() && it.departure.is_none() && it.is_at_rest() && may_go(it)
        };
        let faulty = cluster.roster.members.iter().filter(|_| cluster.auto_replace).filter(is_due);
        let mut outcome = None;
        for id in Vec::from_iter(faulty.map(|member| member.node_id.clone())) {
            // It is refused where it would break etcd's quorum.
            match cluster.replacing(&id, Drain::within(self.deadlines.repair, true), self.seen) {
                Ok(roster) if self.site.peers.claim_repair(&cluster.id, &id).await? => {
                    (cluster.roster, cluster.phase) = (roster, Phase::Changing);
                    outcome = Some(Outcome::Advance);
                }
                _ => drop(outcome.get_or_insert(Outcome::wait(
                    "a faulty node's turn to be replaced",
                    ASK_AGAIN,
                ))),
            }
        }
        Ok(outcome)
    }
}
