//! What an order would add to a tenant's bill.

use std::collections::BTreeMap;

use domain::money::Decimal;
use proto::{
    baremetal::v1::EstimateOrderRequest,
    metering::v1::{Estimate, GetPricesRequest, Meter, Prices},
    orchestrator::v1::{ClusterKind, CreateClusterRequest},
};

use crate::{Client, Result};

/// A day, since a currency's smallest unit may be more than an hour's storage costs.
const HOURS: u32 = 24;

/// Things that are ordered together. They are priced together, since they share a commitment.
#[derive(Default)]
pub struct Basket {
    /// By flavor.
    nodes: BTreeMap<String, u32>,
    /// What else is charged by the hour: its meter, flavor and amount.
    others: Vec<(Meter, &'static str, u64)>,
}

#[derive(Default)]
pub struct Price {
    pub currency: String,
    /// What it is for, such as `2 × h100-8`.
    pub parts: Vec<String>,
    /// Some node time has no rate yet, so the price is too low.
    pub is_partial: bool,
    /// A commitment covers some of it, which is left out.
    pub is_discounted: bool,
    daily: Decimal,
}

impl Price {
    pub fn hourly(&self) -> String {
        money(self.daily / Decimal::from(HOURS))
    }

    pub fn daily(&self) -> String {
        money(self.daily)
    }
}

impl Basket {
    pub fn nodes(&mut self, flavor: &str, count: u32) -> &mut Self {
        if count > 0 {
            let total = self.nodes.entry(flavor.to_lowercase()).or_default();
            *total = total.saturating_add(count);
        }
        self
    }

    pub fn storage(&mut self, gb: u64) -> &mut Self {
        self.others.push((Meter::StorageGbHours, "", gb));
        self
    }

    pub fn cluster(&mut self, cluster: &CreateClusterRequest) -> &mut Self {
        let count = |given: Option<i64>| given.and_then(|it| it.try_into().ok()).unwrap_or(1);
        let control_plane = Some(&cluster.control_plane_flavor).filter(|it| !it.is_empty());
        let kind = if cluster.kind() == ClusterKind::Slurm { "slurm" } else { "kubernetes" };
        self.others.push((Meter::ClusterHours, kind, 1));
        self.nodes(&cluster.flavor, count(cluster.worker_count))
            .nodes(control_plane.unwrap_or(&cluster.flavor), count(cluster.control_plane_count))
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.others.is_empty()
    }

    pub async fn price(&self, api: &Client, tenant: &str) -> Result<Price> {
        let mut price = Price::default();
        for (flavor, &count) in &self.nodes {
            let request = EstimateOrderRequest {
                tenant_id: tenant.to_owned(),
                flavor: flavor.clone(),
                count: Some(count),
                hours: Some(HOURS),
                ..Default::default()
            };
            let estimate: Estimate = api.call(&request).await?;
            price.is_partial |= estimate.lines.iter().any(|line| line.amount.is_empty());
            price.is_discounted |= estimate.additional != estimate.total;
            price.daily = price.daily.saturating_add(decimal(&estimate.additional));
            price.currency = estimate.currency;
            price.parts.push(format!("{count} × {flavor}"));
        }
        if !self.others.is_empty() {
            let request = GetPricesRequest { tenant_id: tenant.to_owned(), ..Default::default() };
            let prices: Prices = api.call(&request).await?;
            for &(meter, flavor, amount) in &self.others {
                let hourly = rate(&prices, meter, flavor).saturating_mul(amount.into());
                price.daily = price.daily.saturating_add(hourly.saturating_mul(HOURS.into()));
                price.parts.push(match meter {
                    Meter::ClusterHours => format!("a {flavor} cluster"),
                    _ => format!("{amount} GB when full"),
                });
            }
            if let Some(card) = prices.cards.into_iter().next() {
                price.currency = card.currency;
            }
        }
        Ok(price)
    }
}

/// The tenant's own before the list's, and the flavor's before the general. Without any it is free.
fn rate(prices: &Prices, meter: Meter, flavor: &str) -> Decimal {
    let rates =
        prices.cards.iter().flat_map(|card| card.rates.iter().map(move |rate| (card, rate)));
    let fitting =
        rates.filter(|(_, it)| it.meter() == meter && [flavor, ""].contains(&&*it.flavor));
    let best =
        fitting.min_by_key(|(card, rate)| (card.tenant_id.is_empty(), rate.flavor.is_empty()));
    best.map(|(_, rate)| decimal(&rate.price)).unwrap_or_default()
}

fn decimal(text: &str) -> Decimal {
    text.parse().unwrap_or_default()
}

/// To two places, or to two digits where that would show too little.
fn money(amount: Decimal) -> String {
    match amount.round_sf(2) {
        Some(small) if amount < Decimal::new(1, 1) && !amount.is_zero() => small.to_string(),
        _ => format!("{:.2}", amount.round_dp(2)),
    }
}
