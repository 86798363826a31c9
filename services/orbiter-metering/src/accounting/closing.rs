//! Closes a month, and amends the closed ones when news of them comes late.

use std::collections::BTreeMap;

use domain::{
    EntryId, Error, PrincipalId, Scope,
    time::{self, Time},
};
use proto::events::v1::Severity;
use store::{Postgres, Result, postgres::Tx};

use super::{billing::Billing, statements};
use crate::{
    model::{
        alert::{Topic, alert},
        amendment::Comparison,
        bill::{Charge, Item},
        calendar::Month,
        ledger::{Books, Entry, Statement},
        meter::Count,
        money::show,
    },
    store::{BATCH, books, charges, entries, events},
};

/// Returns the month's one statement, whether this call made it or an earlier one.
pub async fn close(
    db: &Postgres,
    tx: &mut Tx,
    scope: &Scope,
    month: Month,
    by: Option<&PrincipalId>,
) -> Result<(Books, Statement)> {
    let mut books = books::lock(tx, scope).await?;
    let now = time::now();
    if books::closed_at(tx, &books, month).await?.is_some() {
        let statement = statements::read(tx, &books, month, now).await?;
        return Ok((books, statement));
    }
    check_turn(tx, &books, month, now).await?;
    amend(tx, &books).await?;
    post_usage(tx, &books, month, by).await?;
    books::close(tx, &books, month, now).await?;
    books.closed_through = Some(month);

    let statement = statements::read(tx, &books, month, now).await?;
    let details = [
        ("statement_id", books.statement_id(month)),
        ("period", month.to_string()),
        ("total", show(statement.total(), books.currency)),
        ("currency", books.currency.to_string()),
    ];
    let alert =
        alert("StatementClosed", Severity::Info, None, format!("{month} is closed"), details);
    events::notify(db, tx, &books.tenant_id, Topic::Billing, "statement.closed", alert).await?;
    Ok((books, statement))
}

async fn check_turn(tx: &mut Tx, books: &Books, month: Month, now: Time) -> Result<()> {
    let end = month.window(books.zone).to;
    let next = books.closed_through.map(Month::next).or(books::next_month(tx, books).await?);
    let problem = if now < end {
        format!("{month} is not over until {end:?}")
    } else if books.is_closed(month) {
        format!("{month} lies before the tenant's first statement")
    } else if let Some(next) = next.filter(|next| *next < month) {
        format!("{next} is still open, and months are closed in order")
    } else if next != Some(month) && month.next() < books.month_of(now) {
        // Every month since would get a statement too, and none can be taken back.
        format!("the tenant has no activity in or before {month}")
    } else {
        return Ok(());
    };
    Err(Error::conflict(problem).into())
}

async fn post_usage(
    tx: &mut Tx,
    books: &Books,
    month: Month,
    by: Option<&PrincipalId>,
) -> Result<()> {
    let mut billing = Billing::start(tx, books, month, month.window(books.zone).to).await?;
    let (mut lines, mut writer) =
        (BTreeMap::<Item, (EntryId, Count)>::new(), charges::Writer::default());
    while let Some(batch) = billing.next(tx).await? {
        let file = |charge: Charge| {
            let (id, count) =
                lines.entry(charge.item.clone()).or_insert_with(|| (EntryId::generate(), 0));
            *count += charge.count;
            (id.clone(), charge)
        };
        writer.write(tx, &batch.into_iter().map(file).collect::<Vec<_>>()).await?;
    }
    let entry = |(item, (id, count)): (Item, _)| {
        let amount = item.amount(count, books.currency)?;
        Ok(Entry { id, posted_by: by.cloned(), ..Entry::line(month, item, count, amount) })
    };
    entries::post(tx, books, &lines.into_iter().map(entry).collect::<Result<Vec<_>>>()?).await
}

/// Bills each closed month that late news reaches once more, and posts only the difference. The
/// caller has locked the books.
pub async fn amend(tx: &mut Tx, books: &Books) -> Result<()> {
    let since = books::take_late_news(tx, books).await?;
    let Some((since, last)) = since.zip(books.closed_through) else { return Ok(()) };
    for month in books.month_of(since).through(last) {
        for (entry, charges) in compare(tx, books, month).await?.amendments(books, month)? {
            let charges: Vec<_> = charges.into_iter().map(|it| (entry.id.clone(), it)).collect();
            charges::Writer::default().write(tx, &charges).await?;
            entries::post(tx, books, &[entry]).await?;
        }
    }
    Ok(())
}

async fn compare(tx: &mut Tx, books: &Books, month: Month) -> Result<Comparison> {
    let mut comparison = Comparison::default();
    for entry in entries::for_usage_of(tx, books, month).await? {
        entry.basis.iter().for_each(|(item, _)| comparison.billed_entry(&entry, item));
        let mut position = 0;
        while let batch = charges::after(tx, &entry, position, BATCH).await?
            && let Some(&(last, _)) = batch.last()
        {
            position = last;
            batch.into_iter().for_each(|(_, charge)| comparison.billed(charge));
        }
    }
    let mut billing = Billing::start(tx, books, month, month.window(books.zone).to).await?;
    while let Some(batch) = billing.next(tx).await? {
        batch.into_iter().for_each(|charge| comparison.due(charge));
    }
    Ok(comparison)
}
