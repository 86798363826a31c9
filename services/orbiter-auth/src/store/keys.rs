//! Service accounts' keys. Only a secret's digest is stored.

use chrono::TimeDelta;
use domain::{
    Error, KeyId,
    page::Page,
    time::{self, Time},
};
use store::Result;

use super::Walled;
use crate::model::{Digest, Key, KeyKind, ServiceAccount};

impl Walled {
    pub async fn create_key(
        &mut self,
        account: &ServiceAccount,
        kind: KeyKind,
        digest: Digest,
        expires_at: Time,
    ) -> Result<Key> {
        self.ensure_project_stays(&account.project_id).await?;
        let query = self.select(
            "INSERT INTO account_keys
                 (tenant_id, key_id, account_id, kind, digest, created_at, expires_at, lifetime_seconds)
             VALUES ($1, $3, $4, $5, $6, $7, $8, $9) RETURNING *",
        );
        let now = time::now();
        let lifetime = (expires_at - now).max(TimeDelta::seconds(1)).num_seconds();
        let query = query.bind(KeyId::generate()).bind(&account.account_id).bind(kind).bind(digest);
        Ok(query.bind(now).bind(expires_at).bind(lifetime).fetch_one(&mut *self.tx).await?)
    }

    pub async fn keys(&mut self, account: &ServiceAccount, page: &Page) -> Result<Vec<Key>> {
        let query = self.select(
            "SELECT * FROM account_keys WHERE tenant_id = $1 AND account_id = $3
             AND key_id > $4 ORDER BY key_id LIMIT $5",
        );
        let query = query.bind(&account.account_id).bind(&page.after).bind(page.fetch_limit());
        Ok(query.fetch_all(&mut *self.tx).await?)
    }

    /// Returns the key. One that ends sooner anyway is left as it is.
    pub async fn end_key(&mut self, account: &ServiceAccount, id: &KeyId, at: Time) -> Result<Key> {
        let query = self.select(
            "UPDATE account_keys SET expires_at = least(expires_at, $5)
             WHERE tenant_id = $1 AND account_id = $3 AND key_id = $4 RETURNING *",
        );
        let query = query.bind(&account.account_id).bind(id).bind(at);
        let found = query.fetch_optional(&mut *self.tx).await?;
        Ok(found.ok_or_else(|| Error::not_found("key", id))?)
    }

    pub(crate) async fn key(&mut self, id: &KeyId) -> Result<Option<Key>> {
        let query = self.select("SELECT * FROM account_keys WHERE tenant_id = $1 AND key_id = $3");
        Ok(query.bind(id).fetch_optional(&mut *self.tx).await?)
    }

    pub(crate) async fn key_with(&mut self, digest: &Digest) -> Result<Option<Key>> {
        let query = self.select(
            "SELECT * FROM account_keys WHERE ($1 IS NULL OR tenant_id = $1) AND digest = $3",
        );
        Ok(query.bind(digest).fetch_optional(&mut *self.tx).await?)
    }
}
