//! The snapshots that lie in the bucket. They outlast their cluster.

use domain::{SnapshotId, page::Page};
use mongodb::{Collection, bson::doc};
use store::{Mongo, Result};

use super::Store;
use crate::model::{Cluster, Snapshot};

const SNAPSHOTS: &str = "snapshots";

pub(super) async fn prepare(db: &Mongo) -> Result<()> {
    db.index(SNAPSHOTS, doc! { "cluster_id": 1, "_id": 1 }).await
}

impl Store {
    pub async fn add_snapshot(&self, snapshot: &Snapshot) -> Result<()> {
        Ok(self.snapshots().insert_one(snapshot).await.map(drop)?)
    }

    pub async fn snapshot(&self, of: &Cluster, id: &SnapshotId) -> Result<Option<Snapshot>> {
        Ok(self
            .snapshots()
            .find_one(doc! { "_id": id.as_str(), "cluster_id": of.id.as_str() })
            .await?)
    }

    pub async fn list_snapshots(&self, of: &Cluster, page: &Page) -> Result<Vec<Snapshot>> {
        super::paged(self.snapshots(), doc! { "cluster_id": of.id.as_str() }, "_id", page).await
    }

    fn snapshots(&self) -> Collection<Snapshot> {
        self.db.collection(SNAPSHOTS)
    }
}
