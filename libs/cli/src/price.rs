//! What an order will cost, told before it is placed.

use std::collections::BTreeMap;

use anyhow::Result;
use proto::{
    baremetal::v1::EstimateOrderRequest,
    metering::v1::{Estimate, GetPricesRequest, Meter, Prices},
    orchestrator::v1::{ClusterKind, CreateClusterRequest},
};
use rust_decimal::Decimal;

use crate::{
    output::{self, Tone},
    session::{Risk, Session, permitted},
};

#[derive(Default)]
pub struct Basket {
    /// By flavor.
    nodes: BTreeMap<String, u32>,
    /// What else is charged by the hour: its meter, flavor and amount.
    others: Vec<(Meter, &'static str, u64)>,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Quote {
    /// Show the price, and order nothing
    #[arg(long)]
    dry_run: bool,
}

impl Quote {
    /// Shows the price, and says whether to go on.
    pub async fn accepted(self, session: &Session, tenant: &str, basket: &Basket) -> Result<bool> {
        basket.tell_price(session, tenant).await?;
        if !self.dry_run && !basket.is_empty() {
            session.confirm(Risk::Cost, "Place the order?")?;
        }
        Ok(!self.dry_run)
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

    fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.others.is_empty()
    }

    pub async fn tell_price(&self, session: &Session, tenant: &str) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let price = match permitted(self.price(session, tenant).await)? {
            Some(price) => price,
            None => "not known, since you may not read it".to_owned(),
        };
        output::tell(Tone::Strong, "Price:", price);
        Ok(())
    }

    async fn price(&self, session: &Session, tenant: &str) -> client::Result<String> {
        // A day, since a currency's smallest unit may be more than an hour's storage costs.
        const HOURS: u32 = 24;
        let (mut daily, mut currency) = (Decimal::ZERO, String::new());
        let (mut parts, mut remark) = (Vec::new(), "");
        for (flavor, &count) in &self.nodes {
            let request = EstimateOrderRequest {
                tenant_id: tenant.to_owned(),
                flavor: flavor.clone(),
                count: Some(count),
                hours: Some(HOURS),
                ..Default::default()
            };
            let estimate: Estimate = session.api.call(&request).await?;
            if estimate.lines.iter().any(|line| line.amount.is_empty()) {
                remark = ". Some of it has no rate yet, and will cost more";
            } else if estimate.additional != estimate.total && remark.is_empty() {
                remark = ", beyond what is committed";
            }
            daily += decimal(&estimate.additional);
            currency = estimate.currency;
            parts.push(format!("{count} × {flavor}"));
        }
        if !self.others.is_empty() {
            let request = GetPricesRequest { tenant_id: tenant.to_owned(), ..Default::default() };
            let prices: Prices = session.api.call(&request).await?;
            for &(meter, flavor, amount) in &self.others {
                let hourly = rate(&prices, meter, flavor).saturating_mul(amount.into());
                daily = daily.saturating_add(hourly.saturating_mul(HOURS.into()));
                parts.push(match meter {
                    Meter::ClusterHours => format!("a {flavor} cluster"),
                    _ => format!("{amount} GB when full"),
                });
            }
            currency = prices.cards.into_iter().next().map_or(currency, |card| card.currency);
        }
        let [hourly, daily] = [daily / Decimal::from(HOURS), daily].map(money);
        Ok(format!("{hourly} {currency} an hour, {daily} a day, for {}{remark}.", parts.join(", ")))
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
