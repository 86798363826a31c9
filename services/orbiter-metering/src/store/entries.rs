//! The ledger. The database checks each entry, and refuses to change or remove any.

use domain::{EntryId, money::Decimal, page::Page};
use sqlx::{PgConnection, Row, postgres::PgRow};
use store::{
    Result,
    postgres::{Tx, column},
};

use super::{typed, typed_optional};
use crate::model::{
    bill::Item,
    calendar::Month,
    ledger::{Account, Amends, Books, Entry, EntryKind},
    money::Price,
    schedule::Tariff,
};

/// Their charges must have been written.
pub async fn post(tx: &mut Tx, books: &Books, entries: &[Entry]) -> Result<()> {
    let postings: Vec<_> =
        entries.iter().flat_map(|entry| entry.postings().map(|it| (&entry.id, it))).collect();
    sqlx::query("INSERT INTO postings SELECT * FROM unnest($1::text[], $2::text[], $3::numeric[])")
        .bind(column(&postings, |(id, _)| id.as_str()))
        .bind(column(&postings, |(_, (account, _))| <&str>::from(account)))
        .bind(column(&postings, |(_, (_, amount))| *amount))
        .execute(&mut **tx)
        .await?;

    fn item(entry: &Entry) -> Option<&Item> {
        entry.basis.as_ref().map(|(item, _)| item)
    }
    fn tariff(entry: &Entry) -> Option<&Tariff> {
        item(entry)?.tariff.as_ref()
    }
    sqlx::query(
        "INSERT INTO entries (tenant_id, currency, entry_id, period, kind, project_id, amount, meter,
             flavor, rate_card, committed, price, list_price, count, amends_period, amends_entry,
             reference, reason, posted_at, posted_by)
         SELECT $1, $2, * FROM unnest($3::text[], $4::text[], $5::text[], $6::text[], $7::numeric[],
             $8::text[], $9::text[], $10::text[], $11::bool[], $12::numeric[], $13::numeric[],
             $14::text[]::numeric[], $15::text[], $16::text[], $17::text[], $18::text[],
             $19::timestamptz[], $20::text[])",
    )
    .bind(books.tenant_id.as_str())
    .bind(books.currency.code())
    .bind(column(entries, |it| it.id.as_str()))
    .bind(column(entries, |it| it.period.to_string()))
    .bind(column(entries, |it| <&str>::from(it.kind)))
    .bind(column(entries, |it| Some(it.project_id.as_ref()?.as_str())))
    .bind(column(entries, |it| it.amount))
    .bind(column(entries, |it| Some(<&str>::from(item(it)?.meter))))
    .bind(column(entries, |it| Some(item(it)?.flavor.as_str())))
    .bind(column(entries, |it| Some(tariff(it)?.card.as_str())))
    .bind(column(entries, |it| Some(tariff(it)?.committed)))
    .bind(column(entries, |it| Some(tariff(it)?.price.0)))
    .bind(column(entries, |it| Some(tariff(it)?.list_price.0)))
    .bind(column(entries, |it| it.basis.as_ref().map_or(0, |(_, count)| *count).to_string()))
    .bind(column(entries, |it| Some(it.amends.as_ref()?.period.to_string())))
    .bind(column(entries, |it| Some(it.amends.as_ref()?.entry_id.as_ref()?.as_str())))
    .bind(column(entries, |it| it.reference.as_deref()))
    .bind(column(entries, |it| it.reason.as_str()))
    .bind(column(entries, |it| it.posted_at))
    .bind(column(entries, |it| Some(it.posted_by.as_ref()?.as_str())))
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// A query for those of a tenant's entries that meet a condition, oldest first.
macro_rules! select {
    ($books:expr, $condition:literal $(, $tail:literal)?) => {
        sqlx::query(concat!(
            "SELECT *, count::text AS exact_count, (
                 SELECT account FROM postings WHERE entry_id = e.entry_id AND account <> 'RECEIVABLE'
             ) AS against
             FROM entries e WHERE tenant_id = $1 AND (", $condition, ") ORDER BY entry_id " $(, $tail)?
        ))
        .bind($books.tenant_id.as_str())
    };
}

pub async fn get(db: &mut PgConnection, books: &Books, id: &EntryId) -> Result<Option<Entry>> {
    let row = select!(books, "entry_id = $2").bind(id.as_str()).fetch_optional(db).await?;
    row.as_ref().map(entry).transpose()
}

pub async fn by_reference(
    db: &mut PgConnection,
    books: &Books,
    kind: EntryKind,
    reference: Option<&str>,
) -> Result<Option<Entry>> {
    let query =
        select!(books, "kind = $2 AND reference = $3").bind(<&str>::from(kind)).bind(reference);
    query.fetch_optional(db).await?.as_ref().map(entry).transpose()
}

pub async fn of_month(db: &mut PgConnection, books: &Books, month: Month) -> Result<Vec<Entry>> {
    select!(books, "period = $2")
        .bind(month.to_string())
        .fetch_all(db)
        .await?
        .iter()
        .map(entry)
        .collect()
}

/// All that a month's usage has been billed, in time or since.
pub async fn for_usage_of(
    db: &mut PgConnection,
    books: &Books,
    month: Month,
) -> Result<Vec<Entry>> {
    let query = select!(books, "meter IS NOT NULL AND coalesce(amends_period, period) = $2");
    query.bind(month.to_string()).fetch_all(db).await?.iter().map(entry).collect()
}

pub async fn list(
    db: &mut PgConnection,
    books: &Books,
    month: Option<Month>,
    page: &Page,
) -> Result<Vec<Entry>> {
    let query = select!(books, "($2::text IS NULL OR period = $2) AND entry_id > $3", "LIMIT $4");
    let query =
        query.bind(month.map(|it| it.to_string())).bind(&page.after).bind(page.fetch_limit());
    query.fetch_all(db).await?.iter().map(entry).collect()
}

/// The sum of an account's postings, debits positive, in the months before `end` or in all.
pub async fn sum(
    db: &mut PgConnection,
    books: &Books,
    account: Account,
    end: Option<Month>,
) -> Result<Decimal> {
    let query = sqlx::query_scalar(
        "SELECT coalesce(sum(p.amount), 0) FROM entries JOIN postings p USING (entry_id)
         WHERE tenant_id = $1 AND account = $2 AND ($3::text IS NULL OR period < $3)",
    );
    let query = query.bind(books.tenant_id.as_str()).bind(<&str>::from(account));
    Ok(query.bind(end.map(|month| month.to_string())).fetch_one(db).await?)
}

fn entry(row: &PgRow) -> Result<Entry> {
    let (kind, project_id) = (typed(row, "kind")?, typed_optional(row, "project_id")?);
    let basis = |meter| -> Result<_> {
        let tariff = Some(Tariff {
            card: typed(row, "rate_card")?,
            committed: row.try_get("committed")?,
            price: Price(row.try_get("price")?),
            list_price: Price(row.try_get("list_price")?),
        });
        let (project_id, flavor) = (project_id.clone(), row.try_get("flavor")?);
        Ok((Item { kind, project_id, meter, flavor, tariff }, typed(row, "exact_count")?))
    };
    let entry_id = typed_optional(row, "amends_entry")?;
    Ok(Entry {
        id: typed(row, "entry_id")?,
        period: typed(row, "period")?,
        basis: typed_optional(row, "meter")?.map(basis).transpose()?,
        kind,
        project_id,
        amount: row.try_get("amount")?,
        against: typed(row, "against")?,
        amends: typed_optional(row, "amends_period")?.map(|period| Amends { period, entry_id }),
        reference: row.try_get("reference")?,
        reason: row.try_get("reason")?,
        posted_at: row.try_get("posted_at")?,
        posted_by: typed_optional(row, "posted_by")?,
    })
}
