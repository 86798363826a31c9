//! The record of what the authority has signed.

use domain::Identity;
use mesh::context::Origin;
use pki::Leaf;
use store::{Postgres, Result};

#[derive(Clone)]
pub struct Inventory {
    pub(crate) db: Postgres,
}

impl Inventory {
    /// Waits for the database, and migrates it.
    pub async fn open(config: &store::Config) -> anyhow::Result<Self> {
        Ok(Self { db: Postgres::connect(config, &sqlx::migrate!()).await? })
    }

    pub(crate) async fn record(&self, leaf: &Leaf, requested_by: &Identity) -> Result<()> {
        sqlx::query(
            "INSERT INTO certificates (serial, identity, requested_by, correlation_id, not_after)
             VALUES ($1, $2, $3, $4, $5)",
        )
        .bind(&leaf.serial)
        .bind(leaf.identity.as_ref().map(Identity::to_string))
        .bind(requested_by.to_string())
        .bind(Origin::current().correlation_id.as_str())
        .bind(leaf.not_after)
        .execute(self.db.pool())
        .await?;
        Ok(())
    }
}
