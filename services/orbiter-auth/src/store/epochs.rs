//! The counters that make passports stale.

use std::time::Duration;

use domain::{Epochs, TenantId};
use store::{Result, Transaction, postgres::Tx};
use tokio::sync::watch;

use super::{Store, Walled};
use crate::signing::SigningKeys;

impl Walled {
    /// Voids the passports of the scope's tenant, or of the platform's own callers. Another
    /// transaction that does the same waits for this one.
    pub async fn begin_epoch(&mut self) -> Result<()> {
        self.store.begin_epoch(&mut self.tx, self.scope.tenant_id()).await
    }

    /// Read these before what a passport is to say: a change in between then makes it stale.
    pub(crate) async fn epochs(&mut self, tenants: &[Option<&TenantId>]) -> Result<Epochs> {
        let query = sqlx::query_as(
            "SELECT tenant, coalesce(epoch, 0)
             FROM unnest($1::text[]) AS wanted (tenant) LEFT JOIN epochs USING (tenant)",
        );
        let keys: Vec<_> = tenants.iter().copied().map(key).collect();
        Ok(query.bind(keys).fetch_all(&mut *self.tx).await?.into_iter().collect())
    }

    /// For after a rotation: whatever an earlier key signed counts no more, nor does any login.
    pub(crate) async fn revoke_every_token(&mut self) -> Result<()> {
        SigningKeys::destroy_retired(&mut self.tx, Duration::ZERO).await?;
        self.delete_every_login().await?;
        self.begin_every_epoch().await
    }

    /// Voids every passport there is.
    async fn begin_every_epoch(&mut self) -> Result<()> {
        let statement = sqlx::query(
            "INSERT INTO epochs SELECT id, 1, clock_timestamp() FROM tenants ORDER BY id
             ON CONFLICT (tenant) DO UPDATE SET epoch = epochs.epoch + 1, began_at = excluded.began_at",
        );
        statement.execute(&mut *self.tx).await?;
        self.store.begin_epoch(&mut self.tx, None).await
    }
}

impl Store {
    pub(super) async fn begin_epoch(
        &self,
        tx: &mut Tx,
        tenant_id: Option<&TenantId>,
    ) -> Result<()> {
        let statement = sqlx::query(
            "INSERT INTO epochs VALUES ($1, 1, clock_timestamp())
             ON CONFLICT (tenant) DO UPDATE SET epoch = epochs.epoch + 1, began_at = excluded.began_at",
        );
        statement.bind(key(tenant_id)).execute(&mut **tx).await?;
        let revoked = self.revoked.clone();
        tx.after_commit(move || revoked.send_replace(()));
        Ok(())
    }

    /// The epochs that are younger than any passport can be old, with time to spare.
    pub(crate) async fn recent_epochs(&self) -> Result<Epochs> {
        let query = sqlx::query_as(
            "SELECT tenant, epoch FROM epochs WHERE began_at > now() - interval '3 minutes'",
        );
        Ok(query.fetch_all(self.db().pool()).await?.into_iter().collect())
    }

    pub(crate) fn own_revocations(&self) -> watch::Receiver<()> {
        self.revoked.subscribe()
    }
}

fn key(tenant_id: Option<&TenantId>) -> &str {
    tenant_id.map_or("", TenantId::as_str)
}
