//! Rate cards. They belong to the platform, so these queries take no scope.

use domain::{money::Currency, page::Page, time};
use sqlx::{PgExecutor, Row, postgres::PgRow, types::Json};
use store::{Database, Postgres, Result, Transaction};

use super::typed;
use crate::model::rates::{RateCard, Schedule};

pub async fn put(db: &Postgres, card: &RateCard) -> Result<()> {
    let mut tx = db.begin().await?;
    // Writers take turns, because the check spans rows that may not exist yet. Readers carry on.
    sqlx::query("LOCK TABLE rate_cards IN EXCLUSIVE MODE").execute(&mut *tx).await?;
    let rivals = sqlx::query("SELECT * FROM rate_cards WHERE name = $1 OR effective_from = $2")
        .bind(card.name.as_str())
        .bind(card.effective_from);
    card.check_against(&cards(&rivals.fetch_all(&mut *tx).await?)?, time::now())?;

    sqlx::query(
        "INSERT INTO rate_cards (name, currency, effective_from, rates) VALUES ($1, $2, $3, $4)
         ON CONFLICT (name) DO UPDATE SET currency = $2, effective_from = $3, rates = $4",
    )
    .bind(card.name.as_str())
    .bind(card.currency.code())
    .bind(card.effective_from)
    .bind(Json(&card.rates))
    .execute(&mut *tx)
    .await?;
    tx.commit().await
}

pub async fn list(db: impl PgExecutor<'_>, page: &Page) -> Result<Vec<RateCard>> {
    let query = sqlx::query("SELECT * FROM rate_cards WHERE name > $1 ORDER BY name LIMIT $2");
    cards(&query.bind(&page.after).bind(page.fetch_limit()).fetch_all(db).await?)
}

pub async fn schedule(db: impl PgExecutor<'_>, currency: Currency) -> Result<Schedule> {
    let query = sqlx::query("SELECT * FROM rate_cards WHERE currency = $1");
    cards(&query.bind(currency.code()).fetch_all(db).await?).map(Schedule::new)
}

fn cards(rows: &[PgRow]) -> Result<Vec<RateCard>> {
    let card = |row: &PgRow| {
        Ok(RateCard {
            name: typed(row, "name")?,
            currency: typed(row, "currency")?,
            effective_from: row.try_get("effective_from")?,
            rates: row.try_get::<Json<_>, _>("rates")?.0,
        })
    };
    rows.iter().map(card).collect()
}
