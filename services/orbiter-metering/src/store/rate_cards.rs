//! Rate cards. They belong to the platform, so most of these queries take no scope.

use domain::{Error, RateCardName, TenantId, page::Page, time::Time};
use sqlx::{PgConnection, PgExecutor, Row, postgres::PgRow, types::Json};
use store::{Database, Postgres, Result, Transaction, postgres::Tx};

use super::{typed, typed_optional};
use crate::model::{ledger::Books, rates::RateCard, schedule::Schedule};

pub async fn put(db: &Postgres, card: &RateCard) -> Result<()> {
    let (mut tx, stored) = lock(db, &card.name).await?;
    if let Some(stored) = &stored {
        let Some(since) = card.first_change_from(stored) else { return Ok(()) };
        check_unbilled(&mut tx, stored, since).await?;
        check_still_open(&mut tx, card, since.max(card.from)).await?;
    } else {
        check_still_open(&mut tx, card, card.from).await?;
    }
    let tenant_id = card.tenant_id.as_ref().map(TenantId::as_str);
    let rivals = sqlx::query("SELECT * FROM rate_cards WHERE tenant_id IS NOT DISTINCT FROM $1");
    for rival in cards(&rivals.bind(tenant_id).fetch_all(&mut *tx).await?)? {
        card.check_beside(&rival)?;
    }
    sqlx::query(
        "INSERT INTO rate_cards VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (name) DO UPDATE
         SET (tenant_id, currency, effective_from, effective_to, rates, commitments) = ($2, $3, $4, $5, $6, $7)",
    )
    .bind(card.name.as_str())
    .bind(tenant_id)
    .bind(card.currency.code())
    .bind(card.from)
    .bind(card.to)
    .bind(Json(&card.rates))
    .bind(Json(&card.commitments))
    .execute(&mut *tx)
    .await?;
    tx.commit().await
}

pub async fn delete(db: &Postgres, name: &RateCardName) -> Result<()> {
    let (mut tx, stored) = lock(db, name).await?;
    let stored = stored.ok_or_else(|| Error::not_found("rate card", name))?;
    check_unbilled(&mut tx, &stored, stored.from).await?;
    sqlx::query("DELETE FROM rate_cards WHERE name = $1")
        .bind(name.as_str())
        .execute(&mut *tx)
        .await?;
    tx.commit().await
}

/// Writers take turns with each other and with whoever closes a month. Readers carry on.
async fn lock(db: &Postgres, name: &RateCardName) -> Result<(Tx, Option<RateCard>)> {
    let mut tx = db.begin().await?;
    sqlx::query("LOCK TABLE rate_cards IN EXCLUSIVE MODE").execute(&mut *tx).await?;
    let query = sqlx::query("SELECT * FROM rate_cards WHERE name = $1").bind(name.as_str());
    let stored = cards(&query.fetch_all(&mut *tx).await?)?.pop();
    Ok((tx, stored))
}

/// Refuses to change a stored card from `since` on, if anything was billed by it then.
async fn check_unbilled(tx: &mut Tx, card: &RateCard, since: Time) -> Result<()> {
    check_still_open(tx, card, since.max(card.from)).await?;
    // Late usage that no card priced in its time has borrowed from the start of the next one.
    let query = sqlx::query("SELECT FROM entries WHERE rate_card = $1 LIMIT 1");
    if since <= card.from
        && query.bind(card.name.as_str()).fetch_optional(&mut **tx).await?.is_some()
    {
        let detail = format!("the ledger has entries by rate card {}; add a later card", card.name);
        return Err(Error::conflict(detail).into());
    }
    Ok(())
}

async fn check_still_open(tx: &mut Tx, card: &RateCard, since: Time) -> Result<()> {
    let query = sqlx::query_as(
        "SELECT tenant_id, period, ends_at FROM statements
         WHERE ($1::text IS NULL OR tenant_id = $1) AND currency = $2 AND ends_at > $3
         ORDER BY ends_at DESC, tenant_id LIMIT 1",
    );
    let query =
        query.bind(card.tenant_id.as_ref().map(TenantId::as_str)).bind(card.currency.code());
    let closed: Option<(String, String, Time)> =
        query.bind(since).fetch_optional(&mut **tx).await?;
    let Some((tenant_id, period, ends_at)) = closed else { return Ok(()) };
    Err(Error::conflict(format!(
        "{period} is closed for tenant {tenant_id}, so no rate can change before {ends_at:?}; \
         begin a new card then, or post a correction"
    ))
    .into())
}

pub async fn list(
    db: impl PgExecutor<'_>,
    tenant_id: Option<&TenantId>,
    page: &Page,
) -> Result<Vec<RateCard>> {
    let query = sqlx::query(
        "SELECT * FROM rate_cards WHERE ($1::text IS NULL OR tenant_id = $1) AND name > $2
         ORDER BY name LIMIT $3",
    );
    let query =
        query.bind(tenant_id.map(TenantId::as_str)).bind(&page.after).bind(page.fetch_limit());
    cards(&query.fetch_all(db).await?)
}

pub async fn schedule(db: &mut PgConnection, books: &Books) -> Result<Schedule> {
    let query = sqlx::query(
        "SELECT * FROM rate_cards WHERE currency = $1 AND (tenant_id IS NULL OR tenant_id = $2)",
    );
    let query = query.bind(books.currency.code()).bind(books.tenant_id.as_str());
    cards(&query.fetch_all(db).await?).map(Schedule::new)
}

fn cards(rows: &[PgRow]) -> Result<Vec<RateCard>> {
    let card = |row: &PgRow| {
        Ok(RateCard {
            name: typed(row, "name")?,
            tenant_id: typed_optional(row, "tenant_id")?,
            currency: typed(row, "currency")?,
            from: row.try_get("effective_from")?,
            to: row.try_get("effective_to")?,
            rates: row.try_get::<Json<_>, _>("rates")?.0,
            commitments: row.try_get::<Json<_>, _>("commitments")?.0,
        })
    };
    rows.iter().map(card).collect()
}
