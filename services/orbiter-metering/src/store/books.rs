//! A tenant's books: the lock on them, their statements, and what is left to do.
//!
//! Whoever posts or closes holds the lock alone. Whoever records usage shares it, so each record is
//! either on a statement or known to be late.

use domain::{Error, Scope, page::Page, time::Time};
use sqlx::{PgConnection, PgExecutor, Row, postgres::PgRow};
use store::{Database, Postgres, Result, postgres::Tx};

use super::{tenant, typed, typed_optional};
use crate::model::{calendar::Month, ledger::Books};

macro_rules! books_where {
    ($condition:literal) => {
        concat!(
            "SELECT tenant_id, timezone, currency,
                 (SELECT max(period) FROM statements WHERE tenant_id = a.tenant_id) AS closed_through
             FROM accounts a WHERE currency IS NOT NULL AND ",
            $condition
        )
    };
}

/// The whole tenant's, whichever part of it the scope covers.
pub async fn load(db: impl PgExecutor<'_>, scope: &Scope) -> Result<Books> {
    let tenant_id = tenant(scope)?;
    let row =
        sqlx::query(books_where!("tenant_id = $1")).bind(tenant_id).fetch_optional(db).await?;
    books(&row.ok_or_else(|| Error::conflict(format!("tenant {tenant_id} has no account yet")))?)
}

/// For several reads that must agree.
pub async fn snapshot(db: &Postgres) -> Result<Tx> {
    let mut tx = db.begin().await?;
    sqlx::query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        .execute(&mut *tx)
        .await?;
    Ok(tx)
}

/// Holds off the tenant's other postings and its new usage, and every change of a rate card.
pub async fn lock(tx: &mut Tx, scope: &Scope) -> Result<Books> {
    let query = sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))");
    query.bind(tenant(scope)?).execute(&mut **tx).await?;
    sqlx::query("LOCK TABLE rate_cards IN ROW SHARE MODE").execute(&mut **tx).await?;
    load(&mut **tx, scope).await
}

/// Holds off postings only. The tenants must be sorted, or two callers could deadlock.
pub async fn hold_open(tx: &mut Tx, tenant_ids: &[&str]) -> Result<()> {
    let query = sqlx::query(
        "SELECT pg_advisory_xact_lock_shared(hashtextextended(id, 0)) FROM unnest($1::text[]) AS id",
    );
    query.bind(tenant_ids).execute(&mut **tx).await?;
    Ok(())
}

/// Every tenant's, for the platform.
pub async fn list(db: impl PgExecutor<'_>, page: &Page) -> Result<Vec<Books>> {
    let query = sqlx::query(books_where!("tenant_id > $1 ORDER BY tenant_id LIMIT $2"));
    query
        .bind(&page.after)
        .bind(page.fetch_limit())
        .fetch_all(db)
        .await?
        .iter()
        .map(books)
        .collect()
}

fn books(row: &PgRow) -> Result<Books> {
    Ok(Books {
        tenant_id: typed(row, "tenant_id")?,
        zone: typed(row, "timezone")?,
        currency: typed(row, "currency")?,
        closed_through: typed_optional(row, "closed_through")?,
    })
}

/// The month to close next. `None` before a tenant's first activity, and after a deleted one's last.
pub async fn next_month(db: &mut PgConnection, books: &Books) -> Result<Option<Month>> {
    let tenant_id = &books.tenant_id;
    let following = books.closed_through.map(Month::next);
    if following.is_some() && super::closures::find(&mut *db, tenant_id, None).await?.is_none() {
        return Ok(following);
    }
    let query = sqlx::query(
        "SELECT least(
             (SELECT min(starts_at) FROM usage_records
              WHERE tenant_id = $1 AND coalesce(ends_at, 'infinity') > $2),
             (SELECT min(effective_from) FROM rate_cards
              WHERE tenant_id = $1 AND commitments <> '[]' AND effective_to > $2)) AS first_use,
             (SELECT min(period) FROM entries WHERE tenant_id = $1 AND period > $3) AS first_entry",
    )
    .bind(tenant_id.as_str())
    .bind(following.map_or(Time::UNIX_EPOCH, |month| month.start(books.zone)))
    .bind(books.closed_through.map(|month| month.to_string()).unwrap_or_default());
    let row = query.fetch_one(db).await?;
    let first_use = row.try_get::<Option<Time>, _>("first_use")?.map(|time| books.month_of(time));
    let first = first_use.into_iter().chain(typed_optional(&row, "first_entry")?).min();
    Ok(first.map(|first| following.unwrap_or(first)))
}

pub async fn close(tx: &mut Tx, books: &Books, month: Month, now: Time) -> Result<()> {
    sqlx::query("INSERT INTO statements VALUES ($1, $2, $3, $4, $5)")
        .bind(books.tenant_id.as_str())
        .bind(month.to_string())
        .bind(books.currency.code())
        .bind(month.window(books.zone).to)
        .bind(now)
        .execute(&mut **tx)
        .await?;
    Ok(())
}

/// `None` for a month without a statement.
pub async fn closed_at(db: &mut PgConnection, books: &Books, month: Month) -> Result<Option<Time>> {
    let query =
        sqlx::query_scalar("SELECT closed_at FROM statements WHERE tenant_id = $1 AND period = $2");
    Ok(query.bind(books.tenant_id.as_str()).bind(month.to_string()).fetch_optional(db).await?)
}

pub async fn closed_months(
    db: &mut PgConnection,
    books: &Books,
    page: &Page,
) -> Result<Vec<Month>> {
    let query = sqlx::query(
        "SELECT period FROM statements WHERE tenant_id = $1 AND period > $2 ORDER BY period LIMIT $3",
    );
    let query = query.bind(books.tenant_id.as_str()).bind(&page.after).bind(page.fetch_limit());
    query.fetch_all(db).await?.iter().map(|row| typed(row, "period")).collect()
}

/// Says since when the closed months may be wrong. The caller must amend them before it commits.
pub async fn take_late_news(tx: &mut Tx, books: &Books) -> Result<Option<Time>> {
    let query = sqlx::query_scalar(
        "WITH taken AS (DELETE FROM late_news WHERE tenant_id = $1 RETURNING since)
         SELECT min(since) FROM taken",
    );
    Ok(query.bind(books.tenant_id.as_str()).fetch_one(&mut **tx).await?)
}

pub async fn with_late_news(db: impl PgExecutor<'_>) -> Result<Vec<Scope>> {
    let rows = sqlx::query("SELECT DISTINCT tenant_id FROM late_news").fetch_all(db).await?;
    rows.iter().map(|row| typed(row, "tenant_id").map(Scope::Tenant)).collect()
}
