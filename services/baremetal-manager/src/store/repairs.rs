//! The faults that were heard of, and the automatic actions that were taken.

use std::time::Duration;

use domain::{FlavorName, MachineId, NodeId, TenantId};
use mongodb::bson::{DateTime, Document, doc};
use serde::Deserialize;
use store::{Error, Mongo, Result, mongo::Tx};

use super::{Store, Tally, aggregate, name};
use crate::{
    config::HealingConfig,
    model::{NodePhase, Repairs, Response},
};

const HEARD: &str = "heard_faults";
const REPAIRS: &str = "repairs";
/// Far longer than an event is repeated for.
const RETENTION: Duration = Duration::from_hours(7 * 24);

/// A node that is switched on and at rest, and so should be heard from.
#[derive(Deserialize)]
pub struct Running {
    #[serde(rename = "_id")]
    pub id: NodeId,
    pub machine_id: MachineId,
    pub gpus: u32,
}

pub(super) async fn prepare(db: &Mongo) -> Result<()> {
    db.expiring(HEARD).await?;
    db.index(REPAIRS, doc! { "recent.at": 1 }).await
}

impl Store {
    /// True once for each event.
    pub async fn is_news(&self, tx: &mut Tx, event_id: &str) -> Result<bool> {
        let heard = self.db.collection::<Document>(HEARD);
        let expiry = doc! { "$setOnInsert": { "expires_at": DateTime::now().saturating_add_duration(RETENTION) } };
        let written = heard
            .update_one(doc! { "_id": event_id }, expiry)
            .upsert(true)
            .session(tx.session())
            .await;
        Ok(written.map_err(|error| Error::from(error).lost_race())?.upserted_id.is_some())
    }

    /// Counts an action against the caps, if they have room. All share one document, so that two
    /// cannot both take the last place.
    pub async fn admit_repair(
        &self,
        tx: &mut Tx,
        tenant_id: Option<&TenantId>,
        caps: HealingConfig,
    ) -> Result<bool> {
        let (collection, only) = (self.db.collection::<Repairs>(REPAIRS), doc! { "_id": REPAIRS });
        let mut repairs =
            collection.find_one(only.clone()).session(tx.session()).await?.unwrap_or_default();
        if !repairs.admit(tenant_id, caps) {
            metrics::counter!("gpuaas_repairs_withheld_total").increment(1);
            return Ok(false);
        }
        let written =
            collection.replace_one(only, &repairs).upsert(true).session(tx.session()).await;
        written.map(|_| true).map_err(|error| Error::from(error).lost_race())
    }

    /// The nodes that were promised a machine, and have not taken it yet.
    pub async fn count_being_replaced(&self, tx: &mut Tx, flavor: &FlavorName) -> Result<usize> {
        let phases =
            [NodePhase::Active, NodePhase::Draining, NodePhase::Evicting].map(name).to_vec();
        let filter = doc! {
            "resource.phase": { "$in": phases },
            "resource.flavor.name": flavor.as_str(),
            "resource.incident.response": name(Response::Replacing),
            "resource.replaced_by": null,
        };
        Ok(self.nodes.collection().count_documents(filter).session(tx.session()).await? as usize)
    }

    /// Among the nodes at rest.
    pub async fn count_incidents(&self) -> Result<Vec<(Response, u32)>> {
        let pipeline = [
            doc! { "$match": { "resource.phase": name(NodePhase::Active), "resource.incident": { "$ne": null } } },
            doc! { "$group": { "_id": "$resource.incident.response", "count": { "$sum": 1 } } },
        ];
        let tallies = aggregate(self.nodes.collection(), None, pipeline).await?;
        Ok(tallies.into_iter().map(|Tally { key, count }| (key, count)).collect())
    }

    pub async fn nodes_at_work(&self) -> Result<Vec<Running>> {
        let filter =
            doc! { "resource.phase": name(NodePhase::Active), "resource.powered_off": false };
        let pipeline = [
            doc! { "$match": filter },
            doc! { "$project": { "machine_id": "$resource.hold.machine_id", "gpus": "$resource.flavor.gpu_count" } },
        ];
        aggregate(self.nodes.collection(), None, pipeline).await
    }
}
