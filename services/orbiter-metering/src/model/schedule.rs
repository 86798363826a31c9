//! Which price applies to a tenant's resource, and when.

use domain::{FlavorName, RateCardName, money::Decimal, time::Time};

use super::{
    meter::{Kind, Meter},
    money::Price,
    rates::{Commitment, Rate, RateCard},
    record::Resource,
};

/// A price, and where it comes from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tariff {
    pub card: RateCardName,
    pub committed: bool,
    pub price: Price,
    /// What anyone would pay for the same unit. The price itself where the list has no such.
    pub list_price: Price,
}

/// The list prices in a tenant's currency, and its own cards.
#[derive(Debug, Default)]
pub struct Schedule {
    /// Latest first.
    cards: Vec<RateCard>,
}

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Own,
    List,
}

impl Schedule {
    pub fn new(mut cards: Vec<RateCard>) -> Self {
        cards.sort_by(|a, b| (b.from, &b.name).cmp(&(a.from, &a.name)));
        Self { cards }
    }

    /// Every instant at which some price may change.
    pub fn changes(&self) -> impl Iterator<Item = Time> {
        self.cards.iter().flat_map(|card| [Some(card.from), card.to]).flatten()
    }

    /// The one meter that the resource is charged on, if any card prices it.
    pub fn tariff(&self, resource: &Resource, at: Time) -> Option<(Meter, Tariff)> {
        let listed = self.rate(Layer::List, resource, at);
        let (card, rate) = self.rate(Layer::Own, resource, at).or(listed)?;
        let list_price = listed.and_then(|(_, it)| restated(it, rate.meter, resource));
        let (card, price) = (card.name.clone(), rate.price);
        let list_price = list_price.unwrap_or(price);
        Some((rate.meter, Tariff { card, committed: false, price, list_price }))
    }

    /// The first tariff that begins after `at`.
    pub fn next_tariff(&self, resource: &Resource, at: Time) -> Option<(Meter, Tariff)> {
        let starts = self.cards.iter().rev().map(|card| card.from);
        starts.filter(|start| *start > at).find_map(|start| self.tariff(resource, start))
    }

    pub fn list_price_of_node_hour(&self, node: &Resource, at: Time) -> Option<Price> {
        restated(self.rate(Layer::List, node, at)?.1, Meter::NodeHours, node)
    }

    /// Oldest first.
    pub fn commitments(&self, at: Time) -> impl Iterator<Item = (&RateCardName, &Commitment)> {
        let cards = self.cards.iter().rev().filter(move |card| card.is_in_term(at));
        cards.flat_map(|card| card.commitments.iter().map(|it| (&card.name, it)))
    }

    /// Whether a node that is ordered now would have a price.
    pub fn prices(&self, node: &Resource, at: Time) -> bool {
        self.tariff(node, at).is_some()
            || self.commitments(at).any(|(_, it)| it.flavor.as_str() == node.flavor)
    }

    /// The cards in the order in which they are tried, without the rates that cannot be reached.
    pub fn in_force(&self, at: Time) -> Vec<RateCard> {
        let mut in_force = Vec::<RateCard>::new();
        for card in self.in_term(Layer::Own, at).chain(self.in_term(Layer::List, at)) {
            let is_hidden = |rate: &Rate| {
                in_force.iter().any(|before| {
                    let overrides = before.tenant_id != card.tenant_id;
                    before.rates.iter().any(|it| {
                        it.covers(rate)
                            && (it.flavor == rate.flavor || (overrides && it.flavor.is_none()))
                    })
                })
            };
            let rates: Vec<_> = card.rates.iter().filter(|it| !is_hidden(it)).cloned().collect();
            if rates.len() + card.commitments.len() > 0 {
                in_force.push(RateCard { rates, ..card.clone() });
            }
        }
        in_force
    }

    fn in_term(&self, layer: Layer, at: Time) -> impl Iterator<Item = &RateCard> {
        let is_in_layer = move |card: &RateCard| card.tenant_id.is_some() == (layer == Layer::Own);
        self.cards.iter().filter(move |card| card.is_in_term(at) && is_in_layer(card))
    }

    /// From the latest card that prices the flavor, or else from the latest that prices any.
    fn rate(&self, layer: Layer, resource: &Resource, at: Time) -> Option<(&RateCard, &Rate)> {
        [Some(resource.flavor.as_str()), None].into_iter().find_map(|flavor| {
            let fits = |rate: &&Rate| {
                resource.is_sold_by(rate.meter)
                    && rate.flavor.as_ref().map(FlavorName::as_str) == flavor
            };
            self.in_term(layer, at).find_map(|card| {
                Some((card, card.rates.iter().filter(fits).min_by_key(|it| precedence(it.meter))?))
            })
        })
    }
}

/// A node is charged once, on the first of its meters that has a rate.
fn precedence(meter: Meter) -> u8 {
    match meter {
        Meter::GpuHours => 0,
        Meter::NodeHours => 1,
        _ => 2,
    }
}

/// A rate as the price of another meter's unit, where that needs no division.
fn restated(rate: &Rate, meter: Meter, resource: &Resource) -> Option<Price> {
    if rate.meter == meter {
        return Some(rate.price);
    }
    let is_per_node = (resource.kind, meter) == (Kind::Node, Meter::NodeHours);
    let units = is_per_node.then(|| Decimal::from(resource.units(rate.meter)))?;
    rate.price.0.checked_mul(units).map(Price)
}
