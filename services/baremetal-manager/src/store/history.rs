use domain::{MachineId, page::Page};
use futures::TryStreamExt;
use mongodb::{Collection, bson::doc};
use reconcile::Record;
use store::{Mongo, Result, mongo::Tx};

use super::{Store, paged};
use crate::model::{Entry, Node};

const HISTORY: &str = "machine_history";

pub(super) async fn prepare(db: &Mongo) -> Result<()> {
    db.index(HISTORY, doc! { "machine_id": 1, "_id": 1 }).await
}

impl Store {
    pub async fn note(&self, tx: &mut Tx, entries: &[Entry]) -> Result<()> {
        if !entries.is_empty() {
            self.history().insert_many(entries).session(tx.session()).await?;
        }
        Ok(())
    }

    pub async fn history_of(&self, id: &MachineId, page: &Page) -> Result<Vec<Entry>> {
        paged(self.history(), doc! { "machine_id": id.as_str() }, "_id", page).await
    }

    /// It takes a node that was read within the caller's scope.
    pub async fn erasures_of(&self, node: &Record<Node>) -> Result<Vec<Entry>> {
        let machines: Vec<String> =
            node.resource.used_machines().into_iter().map(String::from).collect();
        let filter = doc! { "machine_id": { "$in": machines }, "node_id": node.id(), "erasure": { "$ne": null } };
        Ok(self.history().find(filter).sort(doc! { "_id": 1 }).await?.try_collect().await?)
    }

    fn history(&self) -> Collection<Entry> {
        self.db.collection(HISTORY)
    }
}
