//! Each cluster agent's latest report. It lies beside the cluster, whose steps it must not discard.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use domain::{ClusterId, time};
use futures::TryStreamExt;
use mongodb::{
    Collection,
    bson::{Binary, Document, doc, serialize_to_bson, spec::BinarySubtype},
};
use prost::Message;
use proto::orchestrator::v1::ClusterReport;
use serde::Deserialize;
use store::{Mongo, Result};

use super::{Store, date};
use crate::model::Observation;

const OBSERVATIONS: &str = "observations";

#[derive(Deserialize)]
pub(super) struct Stored {
    #[serde(rename = "_id")]
    cluster_id: ClusterId,
    report: Binary,
    heard: bool,
    #[serde(default)]
    slurm_gpus_used: BTreeMap<String, u32>,
    #[serde(default)]
    slurm_faults: BTreeMap<String, String>,
}

pub(super) async fn prepare(db: &Mongo) -> Result<()> {
    db.index(OBSERVATIONS, doc! { "heard": 1, "heard_at": 1 }).await
}

impl Store {
    pub async fn observation(&self, id: &ClusterId) -> Result<Observation> {
        Ok(self.observations_of(&[id.as_str()]).await?.remove(id).unwrap_or_default())
    }

    pub async fn observations_of(&self, ids: &[&str]) -> Result<HashMap<ClusterId, Observation>> {
        let read = |Stored { cluster_id, report, heard, slurm_gpus_used, slurm_faults }| {
            let ClusterReport { nodes, releases } =
                ClusterReport::decode(&*report.bytes).unwrap_or_default();
            let nodes = nodes.into_iter().map(|node| (node.name.clone(), node)).collect();
            (cluster_id, Observation { nodes, releases, heard, slurm_gpus_used, slurm_faults })
        };
        Ok(self
            .observations()
            .find(doc! { "_id": { "$in": ids } })
            .await?
            .map_ok(read)
            .try_collect()
            .await?)
    }

    /// Without a report it is a heartbeat. Says whether the agent had counted as silent.
    pub async fn hear(&self, id: &ClusterId, report: Option<&ClusterReport>) -> Result<bool> {
        let mut news = doc! { "heard": true, "heard_at": date(time::now()) };
        if let Some(report) = report {
            news.insert(
                "report",
                Binary { subtype: BinarySubtype::Generic, bytes: report.encode_to_vec() },
            );
        }
        let observations = self.db.collection::<Document>(OBSERVATIONS);
        let update =
            observations.find_one_and_update(doc! { "_id": id.as_str() }, doc! { "$set": news });
        let before = self
            .db
            .write_alone(update.upsert(report.is_some()).projection(doc! { "heard": 1 }))
            .await?;
        Ok(before.is_none_or(|before| !before.get_bool("heard").unwrap_or(false)))
    }

    /// Marks the agents that have said nothing for so long, and wakes their clusters.
    pub async fn notice_silence(&self, limit: Duration) -> Result<()> {
        let mut silent = doc! { "heard": true, "heard_at": { "$lt": date(time::now() - limit) } };
        let observations = self.observations();
        let ids = observations.distinct("_id", silent.clone()).await?;
        for id in ids.iter().filter_map(|id| id.as_str()?.parse::<ClusterId>().ok()) {
            silent.insert("_id", id.as_str());
            self.db
                .write_alone(
                    observations.update_one(silent.clone(), doc! { "$set": { "heard": false } }),
                )
                .await?;
            self.clusters.nudge(&id).await?;
        }
        Ok(())
    }

    /// Both are by the names of our own members.
    pub async fn note_slurm(
        &self,
        id: &ClusterId,
        used: &BTreeMap<String, u32>,
        faults: &BTreeMap<String, String>,
    ) -> Result<()> {
        let news = doc! { "slurm_gpus_used": serialize_to_bson(used)?, "slurm_faults": serialize_to_bson(faults)? };
        let observations = self.observations();
        self.db
            .write_alone(
                observations.update_one(doc! { "_id": id.as_str() }, doc! { "$set": news }),
            )
            .await
            .map(drop)
    }

    pub(super) fn observations(&self) -> Collection<Stored> {
        self.db.collection(OBSERVATIONS)
    }
}
