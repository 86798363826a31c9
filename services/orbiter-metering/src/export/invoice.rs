//! The invoice's columns.

use chrono::SecondsFormat;
use domain::time::Time;

use super::{Cell, Heading, rows::Row};
use crate::model::{meter::Kind, money::show};

pub const COLUMNS: [&str; 18] = [
    "tenant_id",
    "project_id",
    "node_id",
    "flavor",
    "meter",
    "start",
    "end",
    "quantity",
    "unit_price",
    "currency",
    "amount",
    "kind",
    "resource_id",
    "rate_card",
    "entry_id",
    "amends_period",
    "amends_entry_id",
    "description",
];

pub fn cells<'a>(Heading { books, .. }: &'a Heading, row: &'a Row) -> [Cell<'a>; COLUMNS.len()] {
    let (charge, entry, resource) = (row.charge.as_ref(), row.entry.as_deref(), row.resource());
    let tariff = charge.and_then(|charge| charge.item.tariff.as_ref());
    let amends = entry.and_then(|entry| entry.amends.as_ref());
    [
        Cell::plain(&books.tenant_id),
        Cell::optional(row.project_id()),
        Cell::text(resource.filter(|(kind, _)| *kind == Kind::Node).map_or("", |(_, id)| id)),
        Cell::text(charge.map_or("", |charge| &charge.item.flavor)),
        Cell::optional(charge.map(|charge| charge.item.meter)),
        Cell::optional(charge.map(|charge| time(charge.span.from))),
        Cell::optional(charge.map(|charge| time(charge.span.to))),
        Cell::optional(charge.map(|charge| charge.item.meter.quantity(charge.count))),
        // Empty without a rate, because a zero would pass for a free node.
        Cell::optional(tariff.map(|tariff| tariff.price)),
        Cell::plain(books.currency),
        Cell::optional(row.amount.map(|amount| show(amount, books.currency))),
        Cell::plain(row.kind().map_or("ROUNDING", Into::into)),
        Cell::text(resource.map_or("", |(_, id)| id)),
        Cell::optional(tariff.map(|tariff| &tariff.card)),
        Cell::optional(entry.map(|entry| &entry.id)),
        Cell::optional(amends.map(|amends| amends.period)),
        Cell::optional(amends.and_then(|amends| amends.entry_id.as_ref())),
        Cell::text(row.description()),
    ]
}

pub fn time(time: Time) -> String {
    proto::time::writable(time).to_rfc3339_opts(SecondsFormat::Millis, true)
}
