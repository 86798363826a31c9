//! Reads a month: from the ledger once it is closed, and until then also from its usage.

use domain::{
    money::Decimal,
    time::{self, Time},
};
use sqlx::PgConnection;
use store::Result;

use super::billing::Billing;
use crate::{
    model::{
        budget::Funds,
        calendar::Month,
        ledger::{Account, Books, Entry, Statement},
        money::round,
    },
    store::{books, entries},
};

pub async fn read(
    db: &mut PgConnection,
    books: &Books,
    period: Month,
    now: Time,
) -> Result<Statement> {
    let mut lines = entries::of_month(db, books, period).await?;
    if !books.is_closed(period) {
        for (item, count) in Billing::start(db, books, period, now).await?.tally(db).await?.0 {
            let amount = round(item.cost(count)?.unwrap_or_default(), books.currency);
            lines.push(Entry { posted_at: None, ..Entry::line(period, item, count, amount) });
        }
    }
    // The month's own usage first. What was posted on request stays in the order it came in.
    lines.sort_by_cached_key(|line| {
        let item = line.basis.as_ref().map(|(item, _)| item.clone());
        (!line.is_invoiced(), line.amends.as_ref().map(|it| it.period), line.kind, item)
    });
    Ok(Statement {
        period,
        closed_at: books::closed_at(db, books, period).await?,
        opening_balance: -entries::sum(db, books, Account::Receivable, Some(period)).await?,
        lines,
    })
}

/// Like [`read`], but an open month opens with what the open ones before it have run up.
pub async fn read_in_sequence(
    db: &mut PgConnection,
    books: &Books,
    period: Month,
    now: Time,
) -> Result<Statement> {
    let mut statement = read(db, books, period, now).await?;
    let earlier = open_before(db, books, period, now).await?;
    statement.opening_balance -= earlier.iter().map(Statement::unposted).sum::<Decimal>();
    Ok(statement)
}

pub async fn funds(db: &mut PgConnection, books: &Books) -> Result<Funds> {
    let at = time::now();
    let earlier = open_before(db, books, books.month_of(at), at).await?;
    let present_month = read(db, books, books.month_of(at), at).await?;
    let open = || earlier.iter().chain([&present_month]);
    let unbilled = open().map(Statement::unposted).sum();
    let has_unpriced = open().any(Statement::has_unpriced);
    let balance = -entries::sum(db, books, Account::Receivable, None).await?;
    Ok(Funds { at, balance, unbilled, has_unpriced, present_month })
}

async fn open_before(
    db: &mut PgConnection,
    books: &Books,
    end: Month,
    now: Time,
) -> Result<Vec<Statement>> {
    let (first, mut statements) = (books::next_month(db, books).await?.unwrap_or(end), Vec::new());
    for month in first.through(books.month_of(now)).take_while(|month| *month < end) {
        statements.push(read(db, books, month, now).await?);
    }
    Ok(statements)
}
