//! The service's queries.

mod apps;
mod clusters;
mod jobs;
mod observations;
mod snapshots;
mod token_orders;

use reconcile::Records;
use store::{
    Mongo,
    mongo::{date, paged},
};

pub use self::{apps::Apps, token_orders::TokenOrder};
use crate::model::{Chore, Cluster};

#[derive(Clone)]
pub struct Store {
    pub db: Mongo,
    pub clusters: Records<Cluster, Mongo>,
    pub chores: Records<Chore, Mongo>,
    pub apps: Apps,
}

impl Store {
    pub async fn open(config: &store::Config) -> anyhow::Result<Self> {
        let db = Mongo::connect_at(config, crate::SCHEMA).await?;
        clusters::prepare(&db).await?;
        observations::prepare(&db).await?;
        snapshots::prepare(&db).await?;
        db.expiring(jobs::JOBS).await?;
        db.expiring(token_orders::TOKEN_ORDERS).await?;
        Ok(Self {
            clusters: Records::open(&db).await?,
            chores: Records::open(&db).await?,
            apps: Apps::open(&db).await?,
            db,
        })
    }
}
