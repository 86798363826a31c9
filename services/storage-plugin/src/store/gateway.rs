//! How the gateway's one writer hears of changes, and says how far it has come.
//!
//! Whoever changes what should be exported commits that, and then draws a ticket. The writer reads
//! the latest ticket before it reads the records.

use domain::{Scope, TenantId};
use mongodb::{
    Collection,
    bson::{doc, serialize_to_bson},
    options::ReturnDocument,
};
use serde::Deserialize;
use store::{Error, Result};

use super::Store;
use crate::model::{Duty, Served, Ticket};

const ID: &str = "exports";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Queue {
    pub drawn: Ticket,
    pub served: Served,
    /// Why the last attempt to serve failed, if it did.
    pub trouble: Option<String>,
}

impl Store {
    pub(crate) async fn draw_ticket(&self) -> Result<Ticket> {
        let queues = self.queues();
        let draw = || {
            let draw =
                queues.find_one_and_update(doc! { "_id": ID }, doc! { "$inc": { "drawn": 1_i64 } });
            self.db.write_alone(draw.upsert(true).return_document(ReturnDocument::After))
        };
        let queue = store::retry(|| async { draw().await.map_err(Error::lost_race) }).await?;
        self.duties.nudge(&Duty::Gateway).await?;
        Ok(queue.ok_or_else(|| Error::broken("an upsert returned nothing"))?.drawn)
    }

    pub(crate) async fn gateway_queue(&self) -> Result<Queue> {
        Ok(self.queues().find_one(doc! { "_id": ID }).await?.unwrap_or_default())
    }

    pub(crate) async fn note_served(&self, outcome: Result<&Served, &str>) -> Result<()> {
        let set = match outcome {
            Ok(served) => doc! { "served": serialize_to_bson(served)?, "trouble": null },
            Err(trouble) => doc! { "trouble": trouble },
        };
        self.db
            .write_alone(self.queues().update_one(doc! { "_id": ID }, doc! { "$set": set }))
            .await
            .map(drop)
    }

    /// If not, no export has ever named one of the tenant's nodes, and the first will see the
    /// records as they are now.
    pub(crate) async fn uses_gateway(&self, tenant_id: &TenantId) -> Result<bool> {
        let found = self.directory_of(&Scope::Platform, tenant_id).await?;
        Ok(found.is_some_and(|directory| directory.resource.uses_gateway))
    }

    fn queues(&self) -> Collection<Queue> {
        self.db.collection("gateway")
    }
}
