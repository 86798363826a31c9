//! The signed row that says where the chain begins and ends.
//!
//! It commits with each change, so no record is ever outside a signature. It is signed for another
//! purpose than a checkpoint, so an old checkpoint cannot pose as the head of a shortened log.

use sqlx::{PgConnection, Row, postgres::PgRow};
use store::{Database, Postgres, Result, Sealer, Transaction, postgres::Tx};

use super::{
    Damage, EVERY_TENANT, begin,
    chain::{Encoding, Link},
    signing::Signer,
};

pub(super) struct Head {
    /// The last record that retention removed.
    pub pruned: Link,
    pub last: Link,
    /// The number of the last record that needs no further export.
    pub exported: i64,
    pub signer: Signer,
}

impl Head {
    /// Gives a new log its key and its first head.
    pub async fn found(db: &Postgres) -> Result<()> {
        let key = Signer::generate(db.sealer())?;
        let mut tx = db.begin().await?;
        let query = sqlx::query("UPDATE audit_head SET signing_key = $1 WHERE signing_key IS NULL");
        if query.bind(&key).execute(&mut *tx).await?.rows_affected() > 0 {
            let (start, signer) = (Link::default(), Signer::open(db.sealer(), &key)?);
            Self { pruned: start, last: start, exported: 0, signer }.save(&mut tx).await?;
        }
        tx.commit().await
    }

    /// Starts a transaction as the log's only writer. A damaged head is refused, since signing its
    /// successor would hide the damage.
    pub async fn lock(db: &Postgres) -> Result<(Tx, Self)> {
        let mut tx = begin(db, EVERY_TENANT).await?;
        let row =
            sqlx::query("SELECT * FROM audit_head FOR UPDATE").fetch_optional(&mut *tx).await?;
        Ok((tx, Self::check(row, db.sealer())?))
    }

    /// Keeps writers waiting until the transaction ends.
    pub async fn hold(tx: &mut PgConnection) -> sqlx::Result<()> {
        sqlx::query("SELECT FROM audit_head FOR UPDATE").execute(tx).await.map(drop)
    }

    pub async fn read(connection: &mut PgConnection, sealer: &Sealer) -> anyhow::Result<Self> {
        let row = sqlx::query("SELECT * FROM audit_head").fetch_optional(connection).await?;
        Ok(Self::check(row, sealer)?)
    }

    pub async fn save(&self, tx: &mut PgConnection) -> sqlx::Result<()> {
        sqlx::query(
            "UPDATE audit_head SET pruned_seq = $1, pruned_hash = $2, last_seq = $3, last_hash = $4,
                 exported_seq = $5, signature = $6",
        )
        .bind(self.pruned.seq)
        .bind(self.pruned.hash)
        .bind(self.last.seq)
        .bind(self.last.hash)
        .bind(self.exported)
        .bind(self.signer.sign(&self.statement()))
        .execute(tx)
        .await
        .map(drop)
    }

    fn check(row: Option<PgRow>, sealer: &Sealer) -> Result<Self, Damage> {
        let row = &row.ok_or(Damage::Head)?;
        let link = |seq, hash| Ok(Link { seq: field(row, seq)?, hash: field(row, hash)? });
        let head = Self {
            pruned: link("pruned_seq", "pruned_hash")?,
            last: link("last_seq", "last_hash")?,
            exported: field(row, "exported_seq")?,
            signer: Signer::open(sealer, &field(row, "signing_key")?)?,
        };
        let genuine = head.signer.public_key().signed(&head.statement(), field(row, "signature")?);
        genuine.then_some(head).ok_or(Damage::Head)
    }

    fn statement(&self) -> Encoding {
        Encoding::of("gpuaas audit head 1").link(self.pruned).link(self.last).number(self.exported)
    }
}

fn field<'r, T>(row: &'r PgRow, name: &str) -> Result<T, Damage>
where
    T: sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres>,
{
    row.try_get(name).map_err(|_| Damage::Head)
}
