use std::collections::HashMap;

use domain::page::Page;
use futures::TryStreamExt;
use mongodb::{
    Collection,
    bson::{Document, doc},
};
use store::{Result, mongo::Tx};

use super::{Store, paged};
use crate::model::Sighting;

impl Store {
    pub async fn list_discovered(&self, page: &Page) -> Result<Vec<Sighting>> {
        paged(self.sightings(), Document::new(), "_id", page).await
    }

    pub async fn all_discovered(&self) -> Result<Vec<Sighting>> {
        Ok(self.sightings().find(Document::new()).await?.try_collect().await?)
    }

    /// Writes only what differs.
    pub async fn replace_discovered(&self, present: &[Sighting]) -> Result<()> {
        let stored = self.all_discovered().await?;
        let mut stale: HashMap<_, _> = stored.iter().map(|it| (it.id.as_str(), it)).collect();
        let mut fresh = Vec::new();
        for sighting in present {
            match stale.get(sighting.id.as_str()) {
                Some(&same) if same == sighting => drop(stale.remove(sighting.id.as_str())),
                _ => fresh.push(sighting),
            }
        }
        let stale: Vec<_> = stale.into_keys().collect();
        self.db.write_alone(self.sightings().delete_many(doc! { "_id": { "$in": stale } })).await?;
        if !fresh.is_empty() {
            self.sightings().insert_many(fresh).await?;
        }
        Ok(())
    }

    pub async fn forget_discovered_in(&self, tx: &mut Tx, ids: &[String]) -> Result<()> {
        self.sightings().delete_many(doc! { "_id": { "$in": ids } }).session(tx.session()).await?;
        Ok(())
    }

    fn sightings(&self) -> Collection<Sighting> {
        self.db.collection("sightings")
    }
}
