//! One holder's AES-256-GCM key in one tenant's log.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use domain::time::Time;
use prost::Message;
use serde::Deserialize;
use sqlx::PgConnection;
use store::{Error, Result, Sealed, Sealer, postgres::column};
use uuid::Uuid;

use super::{Details, Personal};

/// Its seal covers every column, so only the service can make a key, or an erasure, that opens.
#[derive(Deserialize, sqlx::FromRow)]
pub struct KeyRow {
    key_id: Uuid,
    pub tenant_id: String,
    pub holder: String,
    pub erased_at: Option<Time>,
    secret: Sealed,
}

pub(super) struct Key {
    pub id: Uuid,
    pub tenant_id: String,
    pub secret: Secret,
}

pub(super) enum Secret {
    Live(RandomizedNonceKey),
    Erased(Time),
}

impl Key {
    pub fn generate(sealer: &Sealer, tenant_id: &str, holder: String) -> Result<(Self, KeyRow)> {
        let (key_id, mut bytes) = (Uuid::now_v7(), [0; 32]);
        aws_lc_rs::rand::fill(&mut bytes).map_err(Error::broken)?;
        let secret = sealer.seal(&place(key_id, tenant_id, &holder, None), &bytes)?;
        let row =
            KeyRow { key_id, tenant_id: tenant_id.to_owned(), holder, erased_at: None, secret };
        let key = row.open(sealer).ok_or_else(|| Error::broken("a new key does not open"))?;
        Ok((key, row))
    }

    /// A nonce and a ciphertext, or nothing once the key is erased.
    pub fn encrypt(&self, personal: &Personal) -> Result<Vec<u8>> {
        let Secret::Live(key) = &self.secret else { return Ok(Vec::new()) };
        let mut text = personal.encode_to_vec();
        let nonce = key.seal_in_place_append_tag(Aad::empty(), &mut text).map_err(Error::broken)?;
        Ok([nonce.as_ref(), &text[..]].concat())
    }

    pub fn decrypt(&self, encrypted: &[u8]) -> Details {
        let Secret::Live(key) = &self.secret else { return Details::Erased };
        let read = || {
            let (nonce, text) = encrypted.split_first_chunk::<NONCE_LEN>()?;
            let (nonce, mut text) = (Nonce::assume_unique_for_key(*nonce), text.to_vec());
            Personal::decode(&*key.open_in_place(nonce, Aad::empty(), &mut text).ok()?).ok()
        };
        read().map_or(Details::Damaged, Details::Kept)
    }
}

impl KeyRow {
    pub(super) fn lost(
        sealer: &Sealer,
        key_id: Uuid,
        tenant_id: &str,
        holder: String,
    ) -> Result<Self> {
        let erased_at = Some(domain::time::now());
        let secret = sealer.seal(&place(key_id, tenant_id, &holder, erased_at), &[])?;
        Ok(Self { key_id, tenant_id: tenant_id.to_owned(), holder, erased_at, secret })
    }

    pub(super) fn open(&self, sealer: &Sealer) -> Option<Key> {
        let bytes = sealer.open(&self.place(), &self.secret).ok()?;
        let secret = match self.erased_at {
            Some(at) => Secret::Erased(at),
            None => Secret::Live(RandomizedNonceKey::new(&AES_256_GCM, &bytes).ok()?),
        };
        Some(Key { id: self.key_id, tenant_id: self.tenant_id.clone(), secret })
    }

    pub(super) fn erase(&mut self, sealer: &Sealer, now: Time) -> Result<()> {
        self.erased_at = Some(now);
        self.secret = sealer.seal(&self.place(), &[])?;
        Ok(())
    }

    fn place(&self) -> String {
        place(self.key_id, &self.tenant_id, &self.holder, self.erased_at)
    }

    pub(super) async fn of_holders(
        tx: &mut PgConnection,
        holders: &[String],
    ) -> sqlx::Result<Vec<Self>> {
        let query = sqlx::query_as("SELECT * FROM audit_keys WHERE holder = ANY($1)");
        query.bind(holders).fetch_all(tx).await
    }

    /// The keys of the holders that sort from `first` up to `end`.
    pub(super) async fn live_between(
        tx: &mut PgConnection,
        first: &str,
        end: &str,
    ) -> sqlx::Result<Vec<Self>> {
        let query = sqlx::query_as(
            "SELECT * FROM audit_keys WHERE holder >= $1 AND holder < $2 AND erased_at IS NULL",
        );
        query.bind(first).bind(end).fetch_all(tx).await
    }

    pub(super) async fn save(tx: &mut PgConnection, rows: &[Self]) -> sqlx::Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        sqlx::query(
            "INSERT INTO audit_keys SELECT * FROM unnest($1, $2, $3, $4, $5)
             ON CONFLICT (key_id) DO UPDATE
             SET erased_at = excluded.erased_at, secret = excluded.secret",
        )
        .bind(column(rows, |row| row.key_id))
        .bind(column(rows, |row| &*row.tenant_id))
        .bind(column(rows, |row| &*row.holder))
        .bind(column(rows, |row| row.erased_at))
        .bind(column(rows, |row| &row.secret))
        .execute(tx)
        .await
        .map(drop)
    }
}

fn place(key_id: Uuid, tenant_id: &str, holder: &str, erased_at: Option<Time>) -> String {
    // Entries hold no control characters, so the parts cannot run into each other.
    let erased_at = erased_at.map(|at| at.timestamp_micros().to_string()).unwrap_or_default();
    format!("audit key\n{key_id}\n{tenant_id}\n{holder}\n{erased_at}")
}
