//! The outages that were credited.

use domain::page::Page;
use sqlx::{PgConnection, Row, postgres::PgRow};
use store::{Result, postgres::Tx};

use super::typed;
use crate::model::outage::Outage;
use crate::model::{ledger::Books, window::Window};

pub async fn insert(tx: &mut Tx, books: &Books, outage: &Outage) -> Result<()> {
    sqlx::query(
        "WITH new AS (INSERT INTO outages VALUES ($1, $2, $3, $4, $5))
         INSERT INTO late_news SELECT $1, $3
         WHERE EXISTS (SELECT FROM statements WHERE tenant_id = $1 AND ends_at > $3)",
    )
    .bind(books.tenant_id.as_str())
    .bind(outage.node_id.as_str())
    .bind(outage.span.from)
    .bind(outage.span.to)
    .bind(&outage.reason)
    .execute(&mut **tx)
    .await?;
    Ok(())
}

pub async fn overlapping(
    db: &mut PgConnection,
    books: &Books,
    window: Window,
) -> Result<Vec<Outage>> {
    let query = sqlx::query(
        "SELECT * FROM outages WHERE tenant_id = $1 AND ends_at > $2 AND starts_at < $3 ORDER BY starts_at",
    );
    let query = query.bind(books.tenant_id.as_str()).bind(window.from).bind(window.to);
    query.fetch_all(db).await?.iter().map(outage).collect()
}

pub async fn list(db: &mut PgConnection, books: &Books, page: &Page) -> Result<Vec<Outage>> {
    let query = sqlx::query(
        "SELECT * FROM outages, LATERAL (
             SELECT node_id || ' ' || lpad((1000 * extract(epoch FROM starts_at))::int8::text, 20, '0') AS key
         ) AS k WHERE tenant_id = $1 AND key > $2 ORDER BY key LIMIT $3",
    );
    let query = query.bind(books.tenant_id.as_str()).bind(&page.after).bind(page.fetch_limit());
    query.fetch_all(db).await?.iter().map(outage).collect()
}

fn outage(row: &PgRow) -> Result<Outage> {
    let span = Window { from: row.try_get("starts_at")?, to: row.try_get("ends_at")? };
    Ok(Outage { node_id: typed(row, "node_id")?, span, reason: row.try_get("reason")? })
}
