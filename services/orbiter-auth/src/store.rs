//! The service's tables and queries.
//!
//! Tenants' data is reached only through a [`Walled`] transaction, which cannot be had without a
//! scope. Its queries filter by that scope, and PostgreSQL's row-level security does so again.

mod accounts;
mod epochs;
mod keys;
mod logins;
mod memberships;
mod organizations;
mod principals;
mod projects;
mod removals;
mod tenants;
mod turns;
mod walled;

use std::sync::Arc;

use reconcile::Records;
use store::Postgres;
use tokio::sync::watch;

use self::turns::Turns;
pub use self::{logins::Login, memberships::Holding, walled::Walled};
use crate::model::{Removal, Tenant};

pub static MIGRATIONS: sqlx::migrate::Migrator = sqlx::migrate!();

#[derive(Clone)]
pub struct Store {
    pub(crate) tenants: Records<Tenant, Postgres>,
    pub(crate) removals: Records<Removal, Postgres>,
    turns: Arc<Turns>,
    /// Marked whenever this process begins an epoch.
    revoked: watch::Sender<()>,
}

impl Store {
    /// Waits for the database, and migrates it.
    pub async fn open(config: &store::Config) -> anyhow::Result<Self> {
        let db = Postgres::connect(config, &MIGRATIONS).await?;
        let walled = sqlx::query_scalar::<_, bool>("SELECT row_security_active('projects')");
        if !walled.fetch_one(db.pool()).await? {
            tracing::warn!("the database role bypasses row-level security; use an ordinary one");
        }
        let (tenants, removals) = (Records::open(&db).await?, Records::open(&db).await?);
        Ok(Self { tenants, removals, turns: Arc::default(), revoked: watch::Sender::new(()) })
    }

    pub fn db(&self) -> &Postgres {
        self.tenants.db()
    }

    /// Every tenant, for the control loop.
    pub fn tenants(&self) -> &Records<Tenant, Postgres> {
        &self.tenants
    }

    pub(crate) fn removals(&self) -> &Records<Removal, Postgres> {
        &self.removals
    }
}
