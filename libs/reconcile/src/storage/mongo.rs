use std::collections::{BTreeSet, HashSet};

use domain::{TenantId, time::Time};
use futures::TryStreamExt;
use mongodb::{
    Collection,
    bson::{
        DateTime, Document, RawDocumentBuf, deserialize_from_slice, doc, serialize_to_document,
    },
    options::{Hint, ReadConcern, UpdateOneModel},
};
use serde::Deserialize;
use store::{Mongo, Result, mongo::Tx};

use super::{Claimed, Due, Held, Rest, Storage, Write, Writer, readable};
use crate::{Record, Records, Resource};
use store::mongo::date;

impl<R: Resource> Records<R, Mongo> {
    /// For queries. The id is at `_id`, and the resource's fields are under `resource`.
    pub fn collection(&self) -> Collection<Record<R>> {
        self.db().collection(R::KIND)
    }
}

/// Not `DateTime::MIN`, which other drivers, and so operators' tools, cannot read.
const LONG_AGO: DateTime = DateTime::from_millis(0);
/// Unless told otherwise, the server sends 101 documents and waits to be asked for the rest.
const ONE_REPLY: u32 = 100_000;

fn documents<R: Resource>(db: &Mongo) -> Collection<RawDocumentBuf> {
    db.collection(R::KIND)
}

/// Spares the server from trying the other indexes first.
fn by_id() -> Hint {
    Hint::Name("_id_".to_owned())
}

fn fields<R: Resource>(record: &Record<R>) -> Result<Document> {
    let mut fields = serialize_to_document(record)?;
    fields.insert("share", record.resource.share().map(TenantId::as_str));
    Ok(fields)
}

/// Deadlines are stored as text, which sorts well enough. The first clause has an index.
fn late(now: Time) -> Document {
    doc! { "due_at": { "$gte": LONG_AGO }, "progress.deadline": { "$lt": now.to_rfc3339() } }
}

fn released(due_at: Option<Time>) -> Document {
    doc! { "claim": null, "claimed_until": LONG_AGO, "due_at": due_at.map(date) }
}

fn claimed<R: Resource>(document: &RawDocumentBuf) -> Result<Claimed<R>> {
    let nudges = document.get_i64("nudges")?;
    let failures = u32::try_from(document.get_i64("failures")?).unwrap_or(u32::MAX);
    Ok(Claimed { record: deserialize_from_slice(document.as_bytes())?, nudges, failures })
}

/// The filter and the update.
fn statement<R: Resource>(write: &Write<R>) -> Result<(Document, Document)> {
    let mut filter = doc! { "_id": &write.id, "version": write.version.cast_signed() };
    let mut set = write.record.as_deref().map(fields).transpose()?.unwrap_or_default();
    match &write.writer {
        Writer::Handler { due_at } => {
            set.extend(doc! { "due_at": due_at.map(date), "failures": 0_i64 });
        }
        Writer::Worker { token, rest } => {
            filter.insert("claim", token);
            if let &Some(Rest { due_at, failures, nudges }) = rest {
                filter.insert("nudges", nudges);
                set.extend(released(due_at));
                set.insert("failures", i64::from(failures));
            }
        }
    }
    Ok((filter, doc! { "$set": set }))
}

impl Storage for Mongo {
    async fn prepare<R: Resource>(&self) -> Result<()> {
        self.index(R::KIND, doc! { "due_at": 1 }).await
    }

    async fn load<R: Resource>(
        &self,
        tx: Option<&mut Tx>,
        ids: &[String],
    ) -> Result<Vec<Record<R>>> {
        let records = self.collection(R::KIND);
        let filter = match ids {
            // The server has a shortcut for this form.
            [id] => doc! { "_id": id },
            _ => doc! { "_id": { "$in": ids } },
        };
        let find = records.find(filter).batch_size(ONE_REPLY);
        Ok(match tx {
            Some(tx) => {
                find.session(tx.session()).await?.stream(tx.session()).try_collect().await?
            }
            None => find.await?.try_collect().await?,
        })
    }

    async fn insert<R: Resource>(&self, tx: &mut Tx, records: &[Record<R>]) -> Result<()> {
        let stored = |record: &Record<R>| {
            let mut document = doc! {
                "_id": record.id(),
                "due_at": record.due_at().map(date),
                "claim": null,
                "claimed_until": LONG_AGO,
                "nudges": 0_i64,
                "failures": 0_i64,
            };
            document.extend(fields(record)?);
            Ok(document)
        };
        let stored = records.iter().map(stored).collect::<Result<Vec<_>>>()?;
        self.collection::<Document>(R::KIND).insert_many(stored).session(tx.session()).await?;
        Ok(())
    }

    async fn write<R: Resource>(&self, tx: &mut Tx, writes: &[&Write<R>]) -> Result<Vec<bool>> {
        let records = documents::<R>(self);
        let model = |write: &&Write<R>| {
            let (filter, update) = statement(write)?;
            let model = UpdateOneModel::builder().namespace(records.namespace());
            Ok(model.filter(filter).update(update).build())
        };
        let models = writes.iter().map(model).collect::<Result<Vec<_>>>()?;
        let bulk = records.client().bulk_write(models).verbose_results();
        let results = bulk.session(tx.session()).await?.update_results;
        let matched = |index| results.get(&index).is_some_and(|result| result.matched_count == 1);
        Ok((0..writes.len()).map(matched).collect())
    }

    async fn nudge<R: Resource>(&self, ids: &[String], now: Time) -> Result<()> {
        let update = doc! { "$set": { "due_at": date(now) }, "$inc": { "nudges": 1_i64 } };
        let filter = doc! { "_id": { "$in": ids } };
        self.write_alone(documents::<R>(self).update_many(filter, update)).await?;
        Ok(())
    }

    async fn due<R: Resource>(&self, by: Time) -> Result<Vec<Due>> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(rename = "_id")]
            id: String,
            share: Option<TenantId>,
            due_at: DateTime,
            claimed_until: DateTime,
        }
        let rows = self.collection::<Row>(R::KIND);
        let rows = rows
            .find(doc! { "due_at": { "$lte": date(by) }, "claimed_until": { "$lte": date(by) } })
            .projection(doc! { "share": 1, "due_at": 1, "claimed_until": 1 })
            .batch_size(ONE_REPLY)
            .read_concern(ReadConcern::local());
        let due = |Row { id, share, due_at, claimed_until }| Due {
            id,
            tenant_id: share,
            at: due_at.max(claimed_until).to_system_time().into(),
        };
        Ok(rows.await?.map_ok(due).try_collect().await?)
    }

    async fn overdue<R: Resource>(&self, now: Time) -> Result<u64> {
        Ok(documents::<R>(self).count_documents(late(now)).await?)
    }

    async fn most_overdue<R: Resource>(&self, now: Time, limit: i64) -> Result<Vec<Record<R>>> {
        let records = self.collection(R::KIND);
        let found = records.find(late(now)).sort(doc! { "progress.deadline": 1 }).limit(limit);
        Ok(found.await?.try_collect().await?)
    }

    async fn claim<R: Resource>(
        &self,
        ids: &[String],
        token: &str,
        until: Time,
    ) -> Result<Vec<Claimed<R>>> {
        let (records, by_now) = (documents::<R>(self), doc! { "$lte": DateTime::now() });
        let free = doc! { "_id": { "$in": ids }, "due_at": &by_now, "claimed_until": &by_now };
        let take = doc! { "$set": { "claim": token, "claimed_until": date(until) } };
        if self.write_alone(records.update_many(free, take).hint(by_id())).await?.matched_count == 0
        {
            return Ok(Vec::new());
        }
        let ours = records.find(doc! { "_id": { "$in": ids }, "claim": token });
        let ours: Vec<_> = ours.batch_size(ONE_REPLY).await?.try_collect().await?;
        let read = |it: &RawDocumentBuf| readable(it.get_str("_id").ok(), claimed(it));
        Ok(ours.iter().filter_map(read).collect())
    }

    async fn reread<R: Resource>(&self, id: &str, token: &str) -> Result<Option<Claimed<R>>> {
        let found = documents::<R>(self).find_one(doc! { "_id": id, "claim": token }).await?;
        found.as_ref().map(claimed).transpose()
    }

    async fn renew<R: Resource>(&self, claims: &[Held], until: Time) -> Result<HashSet<Held>> {
        // A record that matches under another of these tokens is just as much in our hands.
        let (ids, tokens): (Vec<_>, BTreeSet<_>) =
            claims.iter().map(|it| (&it.id, &it.claim)).unzip();
        let ours = doc! { "_id": { "$in": ids }, "claim": { "$in": Vec::from_iter(tokens) } };
        let (records, update) =
            (self.collection(R::KIND), doc! { "$set": { "claimed_until": date(until) } });
        self.write_alone(records.update_many(ours.clone(), update)).await?;
        let renewed = records.find(ours).projection(doc! { "claim": 1 }).batch_size(ONE_REPLY);
        Ok(renewed.await?.try_collect().await?)
    }

    async fn release<R: Resource>(&self, id: &str, token: &str, due_at: Time) -> Result<()> {
        let update = doc! { "$set": released(Some(due_at)) };
        let filter = doc! { "_id": id, "claim": token };
        self.write_alone(documents::<R>(self).update_one(filter, update)).await?;
        Ok(())
    }
}
