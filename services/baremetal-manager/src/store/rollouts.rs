use domain::{RolloutId, page::Page};
use futures::TryStreamExt;
use mongodb::{
    Collection,
    bson::{Document, doc},
};
use proto::baremetal::v1::{NodeState, UpgradeCounts};
use reconcile::{Record, Resource};
use store::{Mongo, Result, mongo::Tx};

use super::{Store, Tally, aggregate, name, nodes::nodes_in, paged};
use crate::model::{Rollout, Upgrade, UpgradeState};

const UPGRADES: &str = "upgrades";

pub(super) async fn prepare(db: &Mongo) -> Result<()> {
    db.unique(Rollout::KIND, doc! { "resource.is_open": 1 }, doc! { "resource.is_open": true })
        .await?;
    db.unique(UPGRADES, doc! { "rollout_id": 1, "node_id": 1 }, Document::new()).await?;
    db.index(UPGRADES, doc! { "rollout_id": 1, "state": 1, "node_id": 1 }).await
}

impl Store {
    pub async fn list_rollouts(&self, page: &Page) -> Result<Vec<Record<Rollout>>> {
        paged(self.rollouts.collection(), Document::new(), "_id", page).await
    }

    /// A waiting upgrade for each ACTIVE node, not yet stored.
    pub async fn plan_upgrades(&self, id: &RolloutId) -> Result<Vec<Upgrade>> {
        let fields = doc! {
            "rollout_id": id.as_str(),
            "node_id": "$_id",
            "tenant_id": "$resource.owner.tenant_id",
            "state": name(UpgradeState::Waiting),
            "wave": { "$literal": 0 },
            "reason": "",
        };
        let pipeline =
            [doc! { "$match": nodes_in(NodeState::Active) }, doc! { "$project": fields }];
        aggregate(self.nodes.collection(), None, pipeline).await
    }

    pub async fn list_upgrades(
        &self,
        id: &RolloutId,
        state: Option<UpgradeState>,
        page: &Page,
    ) -> Result<Vec<Upgrade>> {
        let mut filter = doc! { "rollout_id": id.as_str() };
        filter.extend(state.into_iter().flat_map(|state| doc! { "state": name(state) }));
        paged(self.upgrades(), filter, "node_id", page).await
    }

    pub async fn first_upgrades(
        &self,
        id: &RolloutId,
        state: UpgradeState,
        limit: u32,
    ) -> Result<Vec<Upgrade>> {
        let (upgrades, filter) =
            (self.upgrades(), doc! { "rollout_id": id.as_str(), "state": name(state) });
        Ok(upgrades
            .find(filter)
            .sort(doc! { "node_id": 1 })
            .limit(limit.into())
            .await?
            .try_collect()
            .await?)
    }

    pub async fn count_upgrades(&self, id: &RolloutId) -> Result<UpgradeCounts> {
        let pipeline = [
            doc! { "$match": { "rollout_id": id.as_str() } },
            doc! { "$group": { "_id": "$state", "count": { "$sum": 1 } } },
        ];
        let mut counts = UpgradeCounts::default();
        for Tally::<UpgradeState> { key, count } in
            aggregate(self.upgrades(), None, pipeline).await?
        {
            *key.count_in(&mut counts) = count;
        }
        Ok(counts)
    }

    /// They all belong to one rollout.
    pub async fn put_upgrades(&self, tx: &mut Tx, upgrades: &[Upgrade]) -> Result<()> {
        let Some(first) = upgrades.first() else { return Ok(()) };
        let ids: Vec<_> = upgrades.iter().map(|upgrade| upgrade.node_id.as_str()).collect();
        let earlier = doc! { "rollout_id": first.rollout_id.as_str(), "node_id": { "$in": ids } };
        self.upgrades().delete_many(earlier).session(tx.session()).await?;
        self.upgrades().insert_many(upgrades).session(tx.session()).await?;
        Ok(())
    }

    fn upgrades(&self) -> Collection<Upgrade> {
        self.db.collection(UPGRADES)
    }
}
