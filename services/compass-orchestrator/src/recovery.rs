//! Brings clusters from a backup up to what became of their nodes. A cluster that has lost only
//! some finds that out as it always does.

use std::collections::HashSet;

use domain::{ClusterId, NodeId, Owner, Scope};
use reconcile::{Record, recovery::Difference};
use store::hold::Gap;

use crate::{
    Config,
    model::{Cluster, Ending},
    store::Store,
};

pub struct Recovery {
    store: Store,
    clusters: Vec<Record<Cluster>>,
    lapsed: HashSet<NodeId>,
}

impl Recovery {
    /// `lapsed` are the nodes whose machines have left them.
    pub async fn compare(config: &Config, lapsed: &[&NodeId]) -> anyhow::Result<Self> {
        let store = Store::open(&config.database).await?;
        let clusters = store.unended_clusters(&Scope::Platform).await?;
        Ok(Self { store, clusters, lapsed: lapsed.iter().copied().cloned().collect() })
    }

    pub fn differences(&self) -> Vec<Difference> {
        let difference = |record: &Record<Cluster>| {
            let Cluster { id, owner: Owner { tenant_id, project_id }, name, .. } = &record.resource;
            let found = format!("{tenant_id}/{project_id}/{name} has lost every node.");
            Difference::new(format!("cluster {id}"), found, "End it, and bill it up to the backup.")
        };
        self.deleted().map(difference).collect()
    }

    pub async fn accept(&self, gap: Gap) -> anyhow::Result<()> {
        self.store.clusters.leap(gap).await?;
        self.store.apps.instances.leap(gap).await?;
        for deleted in self.deleted() {
            let Some(record) = self.store.clusters.get(&deleted.resource.id).await? else {
                continue;
            };
            let end = |cluster: &mut Cluster| {
                cluster.end(Ending::Deleted, Default::default());
                cluster.billed_until = cluster.active_at.map(|since| since.max(gap.since));
            };
            self.store.clusters.save(record.change(end)).await?;
        }
        Ok(())
    }

    /// Each of these takes quota, and metering will still hear of it.
    pub fn unended(&self) -> Vec<(Owner, ClusterId)> {
        self.clusters.iter().map(|it| (it.resource.owner.clone(), it.resource.id.clone())).collect()
    }

    fn deleted(&self) -> impl Iterator<Item = &Record<Cluster>> {
        self.clusters.iter().filter(|Record { resource: cluster, .. }| {
            let mut held = cluster.roster.members.iter().filter(|it| !it.lease_over).peekable();
            cluster.live
                && held.peek().is_some()
                && held.all(|it| self.lapsed.contains(&it.node_id))
        })
    }
}
