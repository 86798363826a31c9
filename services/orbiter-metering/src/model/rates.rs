//! Prices, and which one applies when.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    str::FromStr,
};

use domain::{
    Error, FlavorName, RateCardName, Result,
    money::{Currency, Decimal},
    quoted,
    time::Time,
};
use serde::{Deserialize, Serialize};

use super::window::Window;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
#[expect(clippy::enum_variant_names, reason = "these are the names in the API")]
pub enum Meter {
    GpuHours,
    CpuHours,
    NodeHours,
}

/// Bounded in size and places, so that no charge overflows a decimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Price(Decimal);

#[derive(Debug)]
pub struct BadPrice(String);

impl Price {
    const CEILING: i64 = 1_000_000_000;
    const PLACES: u32 = 9;

    /// Not rounded, so that a bill's row can be checked by multiplying.
    pub fn times(self, quantity: Decimal) -> Result<Decimal> {
        let amount = self.0.normalize().checked_mul(quantity.normalize());
        amount
            .map(|amount| amount.normalize())
            .ok_or_else(|| Error::internal("a charge overflowed"))
    }
}

impl FromStr for Price {
    type Err = BadPrice;

    fn from_str(text: &str) -> Result<Self, BadPrice> {
        // Decimal would also take signs and underscores.
        let plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let price = Decimal::from_str_exact(text).ok().filter(|price| {
            plain && price.scale() <= Self::PLACES && *price < Self::CEILING.into()
        });
        price.map(Self).ok_or_else(|| BadPrice(quoted(text)))
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for BadPrice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (text, ceiling, places) = (&self.0, Price::CEILING, Price::PLACES);
        write!(
            f,
            "{text} is not a decimal of 0 or more, below {ceiling}, to at most {places} places"
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub meter: Meter,
    pub price: Price,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RateCard {
    pub name: RateCardName,
    pub currency: Currency,
    pub effective_from: Time,
    /// One for each flavor, so that a node is charged once.
    pub rates: BTreeMap<FlavorName, Rate>,
}

impl RateCard {
    /// Refuses to change a card that has taken effect, or to give a flavor two prices at once.
    pub fn check_against(&self, stored: &[Self], now: Time) -> Result<()> {
        stored.iter().try_for_each(|other| {
            let name = &other.name;
            if *name == self.name {
                if other != self && other.effective_from <= now {
                    return Err(Error::conflict(format!(
                        "rate card {name} has taken effect and cannot be changed; add a later one"
                    )));
                }
            } else if let Some(flavor) = self.clash_with(other) {
                return Err(Error::conflict(format!(
                    "rate card {name} already prices {flavor} in {} from the same instant",
                    self.currency
                )));
            }
            Ok(())
        })
    }

    fn clash_with(&self, other: &Self) -> Option<&FlavorName> {
        let together =
            (self.currency, self.effective_from) == (other.currency, other.effective_from);
        self.rates.keys().find(|flavor| together && other.rates.contains_key(flavor))
    }
}

/// Each flavor's rates in one currency, by when they begin.
#[derive(Debug, Default)]
pub struct Schedule(HashMap<String, BTreeMap<Time, Rate>>);

impl Schedule {
    pub fn new(cards: Vec<RateCard>) -> Self {
        let mut schedule = Self::default();
        for card in cards {
            for (flavor, rate) in card.rates {
                schedule.0.entry(flavor.into()).or_default().insert(card.effective_from, rate);
            }
        }
        schedule
    }

    /// Cuts `span` wherever the flavor's rate changes. The time before its first rate has none.
    pub fn split(&self, flavor: &str, span: Window) -> Vec<(Window, Option<Rate>)> {
        let mut parts = Vec::new();
        let (mut since, mut current) = (span.from, None);
        for (&from, &rate) in self.0.get(flavor).into_iter().flatten() {
            if current != Some(rate) {
                parts.extend(span.clip(since, from).map(|part| (part, current)));
                (since, current) = (from, Some(rate));
            }
        }
        parts.extend(span.clip(since, span.to).map(|part| (part, current)));
        parts
    }
}
