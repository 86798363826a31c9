//! Signed statements that the chain once reached a certain link.

use std::{fmt, str::FromStr};

use domain::time::{self, Time};
use hex::FromHex;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use store::Transaction;

use super::{
    Damage, Log, PublicKey,
    chain::{Encoding, Hash, Link},
    head::Head,
    signing::Signer,
};

/// Besides the periodic checkpoints, each record whose number this divides gets one. That bounds
/// the size of an exported object.
pub(super) const SPAN: i64 = 4096;

/// Written as one word, `SEQ.HASH.MILLISECONDS.SIGNATURE`, for an auditor to keep.
#[derive(Clone, Debug, Serialize, Deserialize, sqlx::FromRow)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    #[sqlx(flatten)]
    pub(super) link: Link,
    signed_at: Time,
    #[serde(with = "hex")]
    signature: Vec<u8>,
}

impl Checkpoint {
    pub(super) fn sign(signer: &Signer, link: Link) -> Self {
        let signed_at = time::now();
        Self { link, signed_at, signature: signer.sign(&statement(link, signed_at)) }
    }

    pub(super) fn check(&self, key: &PublicKey) -> Result<Link, Damage> {
        let genuine = key.signed(&statement(self.link, self.signed_at), &self.signature);
        genuine.then_some(self.link).ok_or(Damage::Checkpoint(self.link.seq))
    }

    /// Returns false if that record already has one.
    pub(super) async fn insert(&self, tx: &mut PgConnection) -> sqlx::Result<bool> {
        let query = sqlx::query(
            "INSERT INTO audit_checkpoints VALUES ($1, $2, $3, $4) ON CONFLICT (seq) DO NOTHING",
        );
        let query = query.bind(self.link.seq).bind(self.link.hash).bind(self.signed_at);
        Ok(query.bind(&self.signature).execute(tx).await?.rows_affected() > 0)
    }
}

fn statement(link: Link, signed_at: Time) -> Encoding {
    Encoding::of("gpuaas audit checkpoint 1").link(link).time(signed_at)
}

impl Log {
    /// Signs a checkpoint at the newest record, unless that has one.
    pub async fn checkpoint(&self) -> anyhow::Result<()> {
        let (mut tx, head) = Head::lock(&self.db).await?;
        let checkpoint = Checkpoint::sign(&head.signer, head.last);
        let is_new = head.last != head.pruned && checkpoint.insert(&mut tx).await?;
        tx.commit().await?;
        if is_new {
            // Whatever collects our logs thereby holds a copy outside the database.
            tracing::info!(%checkpoint, "signed an audit checkpoint");
        }
        Ok(())
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (hash, signature) = (hex::encode(self.link.hash.0), hex::encode(&self.signature));
        write!(f, "{}.{hash}.{}.{signature}", self.link.seq, self.signed_at.timestamp_millis())
    }
}

impl FromStr for Checkpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let [seq, hash, millis, signature] = Vec::from_iter(text.split('.')).try_into().ok()?;
            Some(Self {
                link: Link { seq: seq.parse().ok()?, hash: Hash(FromHex::from_hex(hash).ok()?) },
                signed_at: Time::from_timestamp_millis(millis.parse().ok()?)?,
                signature: <[u8; 64]>::from_hex(signature).ok()?.into(),
            })
        };
        read().ok_or("expected a checkpoint as `gpuaas audit verify` prints it")
    }
}
