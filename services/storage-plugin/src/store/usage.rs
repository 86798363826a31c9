//! Each directory's and volume's latest reading. It moves together with the usage event.

use std::{collections::HashMap, time::Duration};

use domain::{ProjectId, Service, TenantId};
use futures::TryStreamExt;
use mesh::context::Origin;
use mongodb::{
    Collection,
    bson::{DateTime, doc},
};
use proto::events::v1::{Measurement, measurement::Amount};
use reconcile::Announcement;
use serde::{Deserialize, Serialize};
use store::{Database, Error, Mongo, Result, Transaction, outbox};

use super::Store;
use crate::model::Reading;

const USAGE: &str = "usage";
/// Clears away the readings of what was deleted.
const RETENTION: Duration = Duration::from_hours(30 * 24);

/// A directory or a volume, and whose usage it is.
pub struct Metered<'a> {
    pub id: &'a str,
    pub tenant_id: &'a TenantId,
    pub project_id: Option<&'a ProjectId>,
}

#[derive(Serialize, Deserialize)]
struct Latest {
    #[serde(rename = "_id")]
    id: String,
    version: u64,
    reading: Reading,
    /// A later reading was unreliable, so the time since this one is not billed.
    interrupted: bool,
    expires_at: DateTime,
}

pub(super) async fn prepare(db: &Mongo) -> Result<()> {
    db.expiring(USAGE).await
}

impl Store {
    pub(crate) async fn readings(&self, ids: &[&str]) -> Result<HashMap<String, Reading>> {
        let found = self.usage().find(doc! { "_id": { "$in": ids } }).await?;
        Ok(found.map_ok(|latest| (latest.id, latest.reading)).try_collect().await?)
    }

    /// Safe on several replicas at once: each counts from what the last one committed.
    pub(crate) async fn count_usage(
        &self,
        of: &Metered<'_>,
        reading: Reading,
        every: Duration,
    ) -> Result<()> {
        store::retry(|| async {
            let (usage, mut tx) = (self.usage(), self.db.begin().await?);
            let last = usage.find_one(doc! { "_id": of.id }).session(tx.session()).await?;
            if last.as_ref().is_some_and(|last| last.reading.at >= reading.at) {
                return Ok(());
            }
            let version = last.as_ref().map_or(1, |last| last.version + 1);
            if let Some(Latest { reading: earlier, interrupted: false, .. }) = last
                && let bytes @ 1.. = reading.held_since(&earlier, every)
            {
                let [from, to] = [earlier, reading].map(|it| Some(proto::time::encode(it.at)));
                let held = Measurement { from, to, amount: Some(Amount::StoredBytes(bytes)) };
                let news =
                    Announcement::new("usage.measured", &held).about(of.tenant_id, of.project_id);
                let event =
                    news.into_event(Service::StoragePlugin, of.id, version, &Origin::current());
                outbox::append(&self.db, &mut tx, &[Service::OrbiterMetering], &[event]).await?;
            }
            let expires_at = DateTime::now().saturating_add_duration(RETENTION);
            let latest =
                Latest { id: of.id.to_owned(), version, reading, interrupted: false, expires_at };
            let stored = usage.replace_one(doc! { "_id": of.id }, &latest).upsert(true);
            stored.session(tx.session()).await.map_err(|error| Error::from(error).lost_race())?;
            tx.commit().await
        })
        .await
    }

    pub(crate) async fn interrupt_usage(&self, of: &Metered<'_>) -> Result<()> {
        let (usage, update) = (self.usage(), doc! { "$set": { "interrupted": true } });
        self.db.write_alone(usage.update_one(doc! { "_id": of.id }, update)).await.map(drop)
    }

    fn usage(&self) -> Collection<Latest> {
        self.db.collection(USAGE)
    }
}
