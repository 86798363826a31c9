//! How the ledger is shown.

use domain::{
    Result,
    money::{Currency, Decimal},
};
use proto::{metering::v1 as api, time::encode};

use crate::model::{
    bill::Item,
    ledger::{Account, Books, Entry, EntryKind, Statement},
    meter::Count,
    money::show,
};

/// Empty for `None`.
pub fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn pricing(item: &Item, count: Count) -> Result<api::Pricing> {
    let tariff = item.tariff.as_ref();
    Ok(api::Pricing {
        meter: item.meter.wire().into(),
        flavor: item.flavor.clone(),
        quantity: item.meter.quantity(count).to_string(),
        unit_price: text(tariff.map(|tariff| tariff.price)),
        list_unit_price: text(tariff.map(|tariff| tariff.list_price)),
        rate_card: text(tariff.map(|tariff| &tariff.card)),
        committed: tariff.is_some_and(|tariff| tariff.committed),
        unrounded_amount: text(item.cost(count)?),
    })
}

pub fn posting((account, amount): (Account, Decimal), currency: Currency) -> api::Posting {
    let account = match account {
        Account::Receivable => api::Account::Receivable,
        Account::Revenue => api::Account::Revenue,
        Account::Credits => api::Account::Credits,
        Account::Cash => api::Account::Cash,
    };
    api::Posting { account: account.into(), amount: show(amount, currency) }
}

pub fn entry(entry: &Entry, currency: Currency) -> Result<api::Entry> {
    let kind = match entry.kind {
        EntryKind::Usage => api::EntryKind::Usage,
        EntryKind::UnusedCommitment => api::EntryKind::UnusedCommitment,
        EntryKind::OutageCredit => api::EntryKind::OutageCredit,
        EntryKind::Correction => api::EntryKind::Correction,
        EntryKind::TopUp => api::EntryKind::TopUp,
    };
    let (amends, posted) = (entry.amends.as_ref(), entry.posted_at.map(|_| entry));
    let is_priced = entry.basis.as_ref().is_none_or(|(item, _)| item.tariff.is_some());
    Ok(api::Entry {
        entry_id: text(posted.map(|entry| &entry.id)),
        period: entry.period.to_string(),
        kind: kind.into(),
        project_id: text(entry.project_id.as_ref()),
        amount: text(is_priced.then(|| show(entry.amount, currency))),
        currency: currency.into(),
        pricing: entry.basis.as_ref().map(|(item, count)| pricing(item, *count)).transpose()?,
        amends_period: text(amends.map(|amends| amends.period)),
        amends_entry_id: text(amends.and_then(|amends| amends.entry_id.as_ref())),
        reference: text(entry.reference.as_ref()),
        reason: entry.reason.clone(),
        postings: posted
            .into_iter()
            .flat_map(Entry::postings)
            .map(|it| posting(it, currency))
            .collect(),
        posted_at: entry.posted_at.map(encode),
        posted_by: text(entry.posted_by.as_ref()),
    })
}

pub fn statement(books: &Books, statement: &Statement) -> Result<api::Statement> {
    let lines = statement.lines.iter().map(|line| entry(line, books.currency));
    Ok(api::Statement { lines: lines.collect::<Result<_>>()?, ..summary(books, statement) })
}

/// A statement without its lines.
pub fn summary(books: &Books, statement: &Statement) -> api::Statement {
    let (period, money) = (statement.period, |amount| show(amount, books.currency));
    let window = period.window(books.zone);
    let state = match books.is_closed(period) {
        true => api::StatementState::Closed,
        false => api::StatementState::Open,
    };
    api::Statement {
        statement_id: text(statement.closed_at.map(|_| books.statement_id(period))),
        tenant_id: books.tenant_id.to_string(),
        period: period.to_string(),
        state: state.into(),
        from: Some(encode(window.from)),
        to: Some(encode(window.to)),
        currency: books.currency.into(),
        lines: Vec::new(),
        total: money(statement.total()),
        paid: money(statement.paid()),
        opening_balance: money(statement.opening_balance),
        closing_balance: money(statement.closing_balance()),
        closed_at: statement.closed_at.map(encode),
    }
}
