//! Brings clusters from a backup up to what became of their nodes. A cluster that has lost only
//! some finds that out as it always does.

use std::{collections::HashSet, time::Duration};

use domain::{ClusterId, NodeId, Owner, Scope};
use reconcile::recovery::Difference;
use store::hold::Gap;

use crate::{
    Config,
    model::{Cluster, Ending},
    store::Store,
};

pub struct Recovery {
    store: Store,
    clusters: Vec<Cluster>,
    lapsed: HashSet<NodeId>,
}

impl Recovery {
    /// `lapsed` are the nodes whose machines have left them.
    pub async fn compare(config: &Config, lapsed: &[&NodeId]) -> anyhow::Result<Self> {
        let store = Store::open(&config.database).await?;
        let clusters = store.unended_clusters(&Scope::Platform).await?;
        let clusters = clusters.into_iter().map(|record| record.resource).collect();
        Ok(Self { store, clusters, lapsed: lapsed.iter().copied().cloned().collect() })
    }

    pub fn differences(&self) -> Vec<Difference> {
        let difference = |cluster: &Cluster, found, remedy| {
            let Cluster { id, owner: Owner { tenant_id, project_id }, name, .. } = cluster;
            let found = format!("{tenant_id}/{project_id}/{name} {found}.");
            Difference::new(format!("cluster {id}"), found, remedy)
        };
        let deleted = self.clusters.iter().filter(|it| self.is_deleted(it));
        let deleted = deleted.map(|it| {
            difference(it, "has lost every node", "End it, and bill it up to the backup.")
        });
        let remedy = "Fail it, and leave its nodes running as plain ones.";
        let unfinished = self.clusters.iter().filter(|it| self.is_unfinished(it));
        deleted.chain(unfinished.map(|it| difference(it, "was being built", remedy))).collect()
    }

    /// Each may have been in use since. To build it again could fail, and so erase its nodes.
    pub fn unfinished(&self) -> Vec<&ClusterId> {
        self.clusters.iter().filter(|it| self.is_unfinished(it)).map(|it| &it.id).collect()
    }

    pub async fn accept(&self, gap: Gap) -> anyhow::Result<()> {
        self.store.clusters.resume(gap).await?;
        self.store.apps.instances.resume(gap).await?;
        for seen in self.clusters.iter().filter(|it| self.is_deleted(it) || self.is_unfinished(it))
        {
            let Some(record) = self.store.clusters.get(&seen.id).await? else { continue };
            let end = |cluster: &mut Cluster| {
                if self.is_deleted(seen) {
                    cluster.end(Ending::Deleted, Duration::ZERO);
                } else {
                    (cluster.roster, cluster.proposal) = Default::default();
                    let reason = "its progress was lost with a database; its nodes run on";
                    cluster.end(Ending::Failed(reason.into()), Duration::ZERO);
                }
                cluster.billed_until = cluster.active_at.map(|since| since.max(gap.since));
            };
            self.store.clusters.save(record.change(end)).await?;
        }
        Ok(())
    }

    /// Each of these takes quota, and metering will still hear of it.
    pub fn unended(&self) -> Vec<(Owner, ClusterId)> {
        self.clusters.iter().map(|it| (it.owner.clone(), it.id.clone())).collect()
    }

    fn is_deleted(&self, cluster: &Cluster) -> bool {
        let mut held = cluster.roster.members.iter().filter(|it| !it.lease_over).peekable();
        cluster.live && held.peek().is_some() && held.all(|it| self.lapsed.contains(&it.node_id))
    }

    fn is_unfinished(&self, cluster: &Cluster) -> bool {
        let is_being_built = cluster.live && !cluster.is_adopted() && cluster.active_at.is_none();
        is_being_built && !self.is_deleted(cluster)
    }
}
