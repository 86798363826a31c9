//! What each entry is made of.

use domain::EntryId;
use sqlx::{PgConnection, Row, postgres::PgRow, types::Json};
use store::{
    Result,
    postgres::{Tx, column},
};

use super::typed;
use crate::model::{bill::Charge, ledger::Entry, window::Window};

/// Numbers the charges as it writes them, so that they are read back in the same order.
#[derive(Default)]
pub struct Writer {
    written: i64,
}

impl Writer {
    /// Before their entries are posted.
    pub async fn write(&mut self, tx: &mut Tx, charges: &[(EntryId, Charge)]) -> Result<()> {
        let insert = sqlx::query(
            "INSERT INTO charges
             SELECT entry_id, $1 + n, resource_id, labels, starts_at, ends_at, count
             FROM unnest($2::text[], $3::text[], $4::jsonb[], $5::timestamptz[], $6::timestamptz[],
                 $7::text[]::numeric[])
                 WITH ORDINALITY AS c (entry_id, resource_id, labels, starts_at, ends_at, count, n)",
        )
        .bind(self.written)
        .bind(column(charges, |(id, _)| id.as_str()))
        .bind(column(charges, |(_, it)| it.resource_id.as_str()))
        .bind(column(charges, |(_, it)| Json(&it.labels)))
        .bind(column(charges, |(_, it)| it.span.from))
        .bind(column(charges, |(_, it)| it.span.to))
        .bind(column(charges, |(_, it)| it.count.to_string()));
        self.written += insert.execute(&mut **tx).await?.rows_affected().cast_signed();
        Ok(())
    }
}

/// An entry's next charges, each with its position. Having the entry proves the right to them.
pub async fn after(
    db: &mut PgConnection,
    entry: &Entry,
    position: i64,
    limit: i64,
) -> Result<Vec<(i64, Charge)>> {
    let Some((item, _)) = &entry.basis else { return Ok(Vec::new()) };
    let query = sqlx::query(
        "SELECT position, resource_id, labels, starts_at, ends_at, count::text FROM charges
         WHERE entry_id = $1 AND position > $2 ORDER BY position LIMIT $3",
    );
    let read = |row: &PgRow| {
        let charge = Charge {
            item: item.clone(),
            resource_id: row.try_get("resource_id")?,
            labels: row.try_get::<Json<_>, _>("labels")?.0,
            span: Window { from: row.try_get("starts_at")?, to: row.try_get("ends_at")? },
            count: typed(row, "count")?,
        };
        Ok((row.try_get("position")?, charge))
    };
    query
        .bind(entry.id.as_str())
        .bind(position)
        .bind(limit)
        .fetch_all(db)
        .await?
        .iter()
        .map(read)
        .collect()
}
