//! The columns of FinOps FOCUS 1.2. An empty cell is a null.

use chrono::{SecondsFormat, TimeDelta};
use domain::{Error, Result, money::Decimal, time::Time};

use super::{Cell, Heading, rows::Row};
use crate::model::{
    ledger::EntryKind,
    meter::{Kind, Meter},
    money::show,
};

pub const COLUMNS: [&str; 48] = [
    "BilledCost",
    "BillingAccountId",
    "BillingAccountName",
    "BillingCurrency",
    "BillingPeriodEnd",
    "BillingPeriodStart",
    "ChargeCategory",
    "ChargeClass",
    "ChargeDescription",
    "ChargeFrequency",
    "ChargePeriodEnd",
    "ChargePeriodStart",
    "CommitmentDiscountStatus",
    "ConsumedQuantity",
    "ConsumedUnit",
    "ContractedCost",
    "ContractedUnitPrice",
    "EffectiveCost",
    "InvoiceId",
    "InvoiceIssuerName",
    "ListCost",
    "ListUnitPrice",
    "PricingCategory",
    "PricingCurrency",
    "PricingCurrencyContractedUnitPrice",
    "PricingCurrencyEffectiveCost",
    "PricingCurrencyListUnitPrice",
    "PricingQuantity",
    "PricingUnit",
    "ProviderName",
    "PublisherName",
    "ResourceId",
    "ResourceName",
    "ResourceType",
    "ServiceCategory",
    "ServiceName",
    "ServiceSubcategory",
    "SkuId",
    "SkuMeter",
    "SkuPriceDetails",
    "SkuPriceId",
    "SubAccountId",
    "SubAccountName",
    "Tags",
    "x_AmendsEntryId",
    "x_AmendsPeriod",
    "x_EntryId",
    "x_Kind",
];

pub fn cells<'a>(
    Heading { books, period }: &Heading,
    issuer: &'a str,
    row: &'a Row,
) -> Result<[Cell<'a>; COLUMNS.len()]> {
    let (entry, month) = (row.entry.as_deref(), period.window(books.zone));
    let amends = entry.and_then(|entry| entry.amends.as_ref());
    let whole_month = amends.map_or(month, |amends| amends.period.window(books.zone));
    let span = row.charge.as_ref().map_or(whole_month, |charge| charge.span);
    let (category, frequency) = match row.kind() {
        Some(EntryKind::Usage) => ("Usage", "Usage-Based"),
        // To FOCUS a purchase pays for later use, and this pays for none.
        Some(EntryKind::UnusedCommitment) => ("Adjustment", "Recurring"),
        Some(EntryKind::OutageCredit) => ("Credit", "One-Time"),
        _ => ("Adjustment", "One-Time"),
    };
    let own_item = row.charge.as_ref().map(|charge| &charge.item);
    let item = own_item.or(entry.and_then(|entry| entry.basis.as_ref()).map(|(item, _)| item));
    let (service_category, service, subcategory) = service(item.map(|item| item.meter.kind()));

    // A credit has no SKU. FOCUS has no null cost, so time without a rate costs 0.
    let sold = row.charge.as_ref().filter(|it| it.item.kind != EntryKind::OutageCredit);
    let quantity = sold.map(|charge| charge.item.meter.quantity(charge.count));
    let (meter, tariff) =
        (sold.map(|it| it.item.meter), sold.and_then(|it| it.item.tariff.as_ref()));
    let prices =
        sold.map(|_| tariff.map_or([Decimal::ZERO; 2], |it| [it.price.0, it.list_price.0]));
    let cost = row.amount.unwrap_or_default();
    let list_cost =
        tariff.zip(quantity).map(|(it, quantity)| it.list_price.times(quantity)).transpose()?;
    let sku = sold
        .map(|it| format!("{}/{}", it.item.meter, it.item.flavor).trim_end_matches('/').to_owned());
    let is_committed = tariff.is_some_and(|tariff| tariff.committed);
    let price_id = sku.as_ref().map(|sku| {
        let card = tariff.map_or("no-rate", |tariff| tariff.card.as_str());
        format!("{sku}/{card}{}", if is_committed { "/committed" } else { "" })
    });
    let labels = row.charge.as_ref().map(|charge| &charge.labels).filter(|it| !it.is_empty());
    let tags = labels.map(serde_json::to_string).transpose().map_err(Error::internal)?;

    let money = |amount: Decimal| decimal(show(amount, books.currency));
    let (is_usage, resource) = (category == "Usage", row.resource());
    Ok([
        Cell::Plain(money(cost)),
        Cell::plain(&books.tenant_id),
        Cell::plain(&books.tenant_id),
        Cell::plain(books.currency),
        Cell::Plain(time(month.to)),
        Cell::Plain(time(month.from)),
        Cell::plain(category),
        Cell::optional(amends.filter(|amends| amends.period < *period).map(|_| "Correction")),
        Cell::text(row.description()),
        Cell::plain(frequency),
        // FOCUS has no fractions of a second, so the span is widened to whole ones.
        Cell::Plain(time(span.to + TimeDelta::milliseconds(999))),
        Cell::Plain(time(span.from)),
        Cell::NULL,
        Cell::optional(quantity.filter(|_| is_usage)),
        Cell::optional(meter.filter(|_| is_usage).map(unit)),
        Cell::Plain(money(cost)),
        Cell::optional(prices.map(|[price, _]| money(price))),
        Cell::Plain(money(cost)),
        Cell::optional(books.is_closed(*period).then(|| books.statement_id(*period))),
        Cell::text(issuer),
        Cell::Plain(money(list_cost.unwrap_or(cost))),
        Cell::optional(prices.map(|[_, list_price]| money(list_price))),
        Cell::optional(sold.map(|_| if is_committed { "Other" } else { "Standard" })),
        Cell::plain(books.currency),
        Cell::optional(prices.map(|[price, _]| money(price))),
        Cell::Plain(money(cost)),
        Cell::optional(prices.map(|[_, list_price]| money(list_price))),
        Cell::optional(quantity),
        Cell::optional(meter.map(unit)),
        Cell::text(issuer),
        Cell::text(issuer),
        Cell::text(resource.map_or("", |(_, id)| id)),
        Cell::text(resource.map_or("", |(_, id)| id)),
        Cell::optional(resource.map(|(kind, _)| kind)),
        Cell::plain(service_category),
        Cell::plain(service),
        Cell::plain(subcategory),
        Cell::optional(sku),
        Cell::optional(meter),
        Cell::NULL,
        Cell::optional(price_id),
        Cell::optional(row.project_id()),
        Cell::optional(row.project_id()),
        Cell::optional(tags),
        Cell::optional(amends.and_then(|amends| amends.entry_id.as_ref())),
        Cell::optional(amends.map(|amends| amends.period)),
        Cell::optional(entry.map(|entry| &entry.id)),
        Cell::plain(row.kind().map_or("ROUNDING", Into::into)),
    ])
}

/// Its category, name and subcategory.
fn service(kind: Option<Kind>) -> (&'static str, &'static str, &'static str) {
    match kind {
        Some(Kind::Node | Kind::SlurmJob) => ("Compute", "Bare-metal nodes", "Other (Compute)"),
        Some(Kind::Cluster) => ("Compute", "Clusters", "Containers"),
        Some(Kind::Storage) => ("Storage", "Lustre storage", "File Storage"),
        Some(Kind::Infiniband) => ("Networking", "InfiniBand", "Network Connectivity"),
        None => ("Other", "Billing", "Other (Other)"),
    }
}

fn unit(meter: Meter) -> &'static str {
    match meter {
        Meter::GpuHours | Meter::SlurmGpuHours => "GPU-Hours",
        Meter::CpuHours => "vCPU-Hours",
        Meter::NodeHours => "Node-Hours",
        Meter::ClusterHours => "Cluster-Hours",
        Meter::StorageGbHours => "GiB-Hours",
        Meter::IbTb => "TB",
    }
}

/// Readers that guess a column's type would take whole yen for integers.
fn decimal(number: String) -> String {
    if number.contains('.') { number } else { number + ".0" }
}

fn time(time: Time) -> String {
    proto::time::writable(time).to_rfc3339_opts(SecondsFormat::Secs, true)
}
