//! The warm pool: VRFs that are made before a tenant asks.

use domain::{NetworkId, TenantId};
use futures::TryStreamExt;
use ipnet::Ipv4Net;
use mongodb::{Collection, bson::doc};
use serde::{Deserialize, Serialize};
use store::{Database, Result, Transaction, mongo::Tx};

use super::{Stock, Store, pools};
use crate::model::{Plan, overlap};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spare {
    #[serde(rename = "_id")]
    pub id: NetworkId,
    pub plan: Plan,
    pub state: SpareState,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::AsRefStr,
)]
pub enum SpareState {
    Ready,
    Creating,
    /// The one state in which no network may take it.
    Removing,
}

impl Store {
    /// Those that are ready come first.
    pub async fn spares(&self) -> Result<Vec<Spare>> {
        let mut spares: Vec<_> = self.warm_pool().find(doc! {}).await?.try_collect().await?;
        spares.sort_by_key(|spare| spare.state);
        Ok(spares)
    }

    pub async fn add_spare(&self, stock: &Stock) -> Result<()> {
        store::retry(|| async {
            let (id, mut tx) = (NetworkId::generate(), self.db.begin().await?);
            let plan = pools::draw_plan(&self.db, &mut tx, stock, (None, &id), &[]).await?;
            let spare = Spare { id, plan, state: SpareState::Creating };
            self.warm_pool().insert_one(spare).session(tx.session()).await?;
            tx.commit().await
        })
        .await
    }

    /// Does nothing to one that a network has taken meanwhile.
    pub async fn move_spare(&self, spare: &Spare, to: SpareState) -> Result<()> {
        let unchanged = doc! { "_id": spare.id.as_str(), "state": spare.state.as_ref() };
        self.warm_pool().update_one(unchanged, doc! { "$set": { "state": to.as_ref() } }).await?;
        Ok(())
    }

    pub async fn free_spare(&self, id: &NetworkId) -> Result<()> {
        store::retry(|| async {
            let mut tx = self.db.begin().await?;
            self.take_spare(&mut tx, id).await?;
            pools::free_plan(&self.db, &mut tx, id).await?;
            tx.commit().await
        })
        .await
    }

    /// A warm VRF if one lies outside `avoid`, and otherwise new identifiers.
    pub(super) async fn obtain_plan(
        &self,
        tx: &mut Tx,
        stock: &Stock,
        (tenant_id, id): (&TenantId, &NetworkId),
        avoid: &[Ipv4Net],
    ) -> Result<Plan> {
        let usable = doc! { "state": { "$ne": SpareState::Removing.as_ref() } };
        let mut spares = self.warm_pool().find(usable).session(tx.session()).await?;
        let spares: Vec<_> = spares.stream(tx.session()).try_collect().await?;
        let fits = |it: &Spare| !avoid.iter().any(|&cidr| overlap(cidr, it.plan.layout.block()));
        let plan = match spares.into_iter().filter(fits).min_by_key(|spare| spare.state) {
            Some(spare) => {
                self.take_spare(tx, &spare.id).await?;
                pools::hand_over(&self.db, tx, &spare.id, id).await?;
                spare.plan
            }
            None => pools::draw_plan(&self.db, tx, stock, (Some(tenant_id), id), avoid).await?,
        };
        Ok(Plan {
            partition: pools::share_partition(&self.db, tx, stock, tenant_id).await?,
            ..plan
        })
    }

    async fn take_spare(&self, tx: &mut Tx, id: &NetworkId) -> Result<()> {
        self.warm_pool().delete_one(doc! { "_id": id.as_str() }).session(tx.session()).await?;
        Ok(())
    }

    fn warm_pool(&self) -> Collection<Spare> {
        self.db.collection("spares")
    }
}
