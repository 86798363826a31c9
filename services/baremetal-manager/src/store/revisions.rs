//! How the replica that hears of a change to a tenant's storage tells those that hold its agents.

use std::collections::HashMap;

use domain::{TenantId, time::Time};
use futures::TryStreamExt;
use mongodb::{
    Collection,
    bson::{DateTime, doc},
};
use serde::Deserialize;
use store::{Error, Mongo, Result};

use super::Store;

const REVISIONS: &str = "storage_revisions";

#[derive(Deserialize)]
struct Revision {
    #[serde(rename = "_id")]
    tenant_id: TenantId,
    number: i64,
}

pub(super) async fn prepare(db: &Mongo) -> Result<()> {
    db.index(REVISIONS, doc! { "changed_at": 1 }).await
}

impl Store {
    pub async fn note_storage_change(&self, tenant_id: &TenantId) -> Result<()> {
        let revisions = self.revisions();
        store::retry(|| async {
            let change =
                doc! { "$inc": { "number": 1_i64 }, "$max": { "changed_at": DateTime::now() } };
            let write =
                revisions.update_one(doc! { "_id": tenant_id.as_str() }, change).upsert(true);
            self.db.write_alone(write).await.map(drop).map_err(Error::lost_race)
        })
        .await
    }

    pub async fn storage_revisions(&self, since: Time) -> Result<HashMap<TenantId, i64>> {
        let since = store::mongo::date(since);
        let found = self.revisions().find(doc! { "changed_at": { "$gte": since } }).await?;
        Ok(found.map_ok(|it| (it.tenant_id, it.number)).try_collect().await?)
    }

    fn revisions(&self) -> Collection<Revision> {
        self.db.collection(REVISIONS)
    }
}
