//! The table of records.

use domain::time;
use sqlx::{PgConnection, PgExecutor, types::Json};
use store::{Sealer, postgres::column};

use super::{
    Checkpoint,
    chain::{Link, Record},
    checkpoint::SPAN,
    entry::Entry,
    head::Head,
    personal::{self, Details, KeyRow},
};

/// Chains the entries to a locked head, and signs the new one.
pub(super) async fn append(
    tx: &mut PgConnection,
    head: &mut Head,
    entries: Vec<Entry>,
) -> sqlx::Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let now = time::now();
    let records: Vec<_> = entries.into_iter().map(|entry| head.last.extend(entry, now)).collect();
    store(tx, head, &records).await
}

/// Puts back records that were chained before, if they lead from a locked head to the checkpoint.
pub(super) async fn rejoin(
    tx: &mut PgConnection,
    head: &mut Head,
    records: &[Record],
    end: &Checkpoint,
) -> anyhow::Result<()> {
    head.last.leads_to(end.link, records)?;
    (head.last, head.exported) = (end.link, end.link.seq);
    end.insert(tx).await?;
    let forget = sqlx::query(
        "DELETE FROM audit_pending WHERE (entry_id, service) IN (SELECT * FROM unnest($1, $2))",
    );
    let forget = forget.bind(column(records, |it| &*it.entry.entry_id));
    forget.bind(column(records, |it| &*it.entry.service)).execute(&mut *tx).await?;
    Ok(store(tx, head, records).await?)
}

async fn store(tx: &mut PgConnection, head: &Head, records: &[Record]) -> sqlx::Result<()> {
    insert(tx, records).await?;
    for record in records.iter().filter(|record| record.seq % SPAN == 0) {
        Checkpoint::sign(&head.signer, record.link()).insert(tx).await?;
    }
    head.save(tx).await
}

async fn insert(tx: &mut PgConnection, records: &[Record]) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO audit_records SELECT * FROM unnest(
             $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11,
             $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22)",
    )
    .bind(column(records, |it| it.seq))
    .bind(column(records, |it| it.version))
    .bind(column(records, |it| it.recorded_at))
    .bind(column(records, |it| &*it.entry.entry_id))
    .bind(column(records, |it| &*it.entry.service))
    .bind(column(records, |it| it.entry.ended))
    .bind(column(records, |it| it.entry.time))
    .bind(column(records, |it| &*it.entry.kind))
    .bind(column(records, |it| &*it.entry.action))
    .bind(column(records, |it| &*it.entry.tenant_id))
    .bind(column(records, |it| &*it.entry.actor_id))
    .bind(column(records, |it| &*it.entry.actor_tenant_id))
    .bind(column(records, |it| &*it.entry.peer))
    .bind(column(records, |it| it.entry.emergency))
    .bind(column(records, |it| Json(&it.entry.target)))
    .bind(column(records, |it| Json(&it.entry.details)))
    .bind(column(records, |it| &*it.entry.result))
    .bind(column(records, |it| &*it.entry.reason))
    .bind(column(records, |it| &*it.entry.correlation_id))
    .bind(column(records, |it| it.entry.key_id))
    .bind(column(records, |it| &*it.entry.personal))
    .bind(column(records, |it| it.hash))
    .execute(tx)
    .await
    .map(drop)
}

/// The records after one number, up to and including another.
pub(super) async fn between(
    tx: impl PgExecutor<'_>,
    after: i64,
    last: i64,
) -> sqlx::Result<Vec<Record>> {
    let query =
        sqlx::query_as("SELECT * FROM audit_records WHERE seq > $1 AND seq <= $2 ORDER BY seq");
    query.bind(after).bind(last).fetch_all(tx).await
}

pub(super) async fn link(tx: impl PgExecutor<'_>, seq: i64) -> sqlx::Result<Option<Link>> {
    let query = sqlx::query_as("SELECT seq, hash FROM audit_records WHERE seq = $1");
    query.bind(seq).fetch_optional(tx).await
}

/// A record with the key to its personal details, as [`Keyed::SELECT`] finds them.
#[derive(sqlx::FromRow)]
pub(super) struct Keyed {
    #[sqlx(flatten)]
    pub record: Record,
    #[sqlx(json(nullable))]
    key: Option<KeyRow>,
}

impl Keyed {
    pub const SELECT: &str = "
        SELECT *, (SELECT to_jsonb(k) FROM audit_keys AS k WHERE k.key_id = r.key_id) AS key
        FROM audit_records AS r";

    pub fn details(&self, sealer: &Sealer) -> Details {
        personal::decrypt(sealer, &self.record.entry, self.key.as_ref())
    }
}
