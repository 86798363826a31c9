//! The service's tables and queries.

mod projects;
mod tenants;

use reconcile::Records;
use store::Postgres;

use crate::model::Tenant;

#[derive(Clone)]
pub struct Store {
    tenants: Records<Tenant, Postgres>,
}

impl Store {
    /// Waits for the database, and migrates it.
    pub async fn open(config: &store::Config) -> anyhow::Result<Self> {
        let db = Postgres::connect(config, &sqlx::migrate!()).await?;
        Ok(Self { tenants: Records::open(&db).await? })
    }

    pub fn db(&self) -> &Postgres {
        self.tenants.db()
    }

    /// Every tenant, for the control loop.
    pub fn tenants(&self) -> &Records<Tenant, Postgres> {
        &self.tenants
    }
}
