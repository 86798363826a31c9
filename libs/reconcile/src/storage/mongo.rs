use domain::time::Time;
use mongodb::{
    Collection,
    bson::{DateTime, Document, deserialize_from_document, doc, serialize_to_document},
    options::ReadConcern,
};
use store::{Mongo, Result, mongo::Tx};

use super::{Claimed, Release, Storage, Writer};
use crate::{Record, Records, Resource};

impl<R: Resource> Records<R, Mongo> {
    /// For queries. The id is at `_id`, and the resource's fields are under `resource`.
    pub fn collection(&self) -> Collection<Record<R>> {
        self.db().collection(R::KIND)
    }
}

/// Not `DateTime::MIN`, which other drivers, and so operators' tools, cannot read.
const LONG_AGO: DateTime = DateTime::from_millis(0);

fn documents<R: Resource>(db: &Mongo) -> Collection<Document> {
    db.collection(R::KIND)
}

fn date(time: Time) -> DateTime {
    DateTime::from_millis(time.timestamp_millis())
}

fn claimed<R: Resource>(document: Document) -> Result<Claimed<R>> {
    let nudges = document.get_i64("nudges")?;
    let failures = u32::try_from(document.get_i64("failures")?).unwrap_or(u32::MAX);
    Ok(Claimed { record: deserialize_from_document(document)?, nudges, failures })
}

impl Storage for Mongo {
    async fn prepare<R: Resource>(&self) -> Result<()> {
        self.index(R::KIND, doc! { "due_at": 1 }).await
    }

    async fn load<R: Resource>(&self, tx: Option<&mut Tx>, id: &str) -> Result<Option<Record<R>>> {
        let records = self.collection(R::KIND);
        let find = records.find_one(doc! { "_id": id });
        Ok(match tx {
            Some(tx) => find.session(tx.session()).await?,
            None => find.await?,
        })
    }

    async fn insert<R: Resource>(&self, tx: &mut Tx, records: &[Record<R>]) -> Result<()> {
        let stored = |record: &Record<R>| {
            let mut document = doc! {
                "_id": record.id(),
                "due_at": DateTime::now(),
                "claimed_until": LONG_AGO,
                "nudges": 0_i64,
                "failures": 0_i64,
            };
            document.extend(serialize_to_document(record)?);
            Ok(document)
        };
        let stored = records.iter().map(stored).collect::<Result<Vec<_>>>()?;
        documents::<R>(self).insert_many(stored).session(tx.session()).await?;
        Ok(())
    }

    async fn replace<R: Resource>(
        &self,
        tx: &mut Tx,
        version: u64,
        with: &Record<R>,
        writer: Writer<'_>,
    ) -> Result<bool> {
        let mut filter = doc! { "_id": with.id(), "version": version.cast_signed() };
        let mut fields = serialize_to_document(with)?;
        match writer {
            Writer::Handler => fields.extend(doc! { "due_at": DateTime::now(), "failures": 0_i64 }),
            Writer::Worker(token) => filter.extend(doc! { "claim": token }),
        }
        let records = documents::<R>(self);
        let update = records.update_one(filter, doc! { "$set": fields });
        Ok(update.session(tx.session()).await?.matched_count == 1)
    }

    async fn nudge<R: Resource>(&self, id: &str) -> Result<()> {
        let update = doc! { "$set": { "due_at": DateTime::now() }, "$inc": { "nudges": 1_i64 } };
        documents::<R>(self).update_one(doc! { "_id": id }, update).await?;
        Ok(())
    }

    async fn next_due<R: Resource>(&self) -> Result<Option<Time>> {
        let next = documents::<R>(self)
            .find_one(doc! {
                "due_at": { "$gte": LONG_AGO },
                "claimed_until": { "$lt": DateTime::now() },
            })
            .sort(doc! { "due_at": 1 })
            .projection(doc! { "due_at": 1 })
            .read_concern(ReadConcern::local())
            .await?;
        let due_at = |next: Document| Ok(next.get_datetime("due_at")?.to_system_time().into());
        next.map(due_at).transpose()
    }

    async fn claim<R: Resource>(&self, token: &str, until: Time) -> Result<Option<Claimed<R>>> {
        let now = DateTime::now();
        let found = documents::<R>(self)
            .find_one_and_update(
                doc! { "due_at": { "$lte": now }, "claimed_until": { "$lt": now } },
                doc! { "$set": { "claim": token, "claimed_until": date(until) } },
            )
            .sort(doc! { "due_at": 1 })
            .await?;
        found.map(claimed).transpose()
    }

    async fn reread<R: Resource>(&self, id: &str, token: &str) -> Result<Option<Claimed<R>>> {
        let found = documents::<R>(self).find_one(doc! { "_id": id, "claim": token }).await?;
        found.map(claimed).transpose()
    }

    async fn renew<R: Resource>(&self, id: &str, token: &str, until: Time) -> Result<bool> {
        let filter = doc! { "_id": id, "claim": token };
        let update = doc! { "$set": { "claimed_until": date(until) } };
        Ok(documents::<R>(self).update_one(filter, update).await?.matched_count == 1)
    }

    async fn release<R: Resource>(&self, id: &str, token: &str, release: Release) -> Result<bool> {
        let mut filter = doc! { "_id": id, "claim": token };
        if let Some((version, nudges)) = release.seen {
            filter.extend(doc! { "version": version.cast_signed(), "nudges": nudges });
        }
        let update = doc! { "$set": {
            "claim": null,
            "claimed_until": LONG_AGO,
            "due_at": release.due_at.map(date),
            "failures": i64::from(release.failures),
        } };
        Ok(documents::<R>(self).update_one(filter, update).await?.matched_count == 1)
    }
}
