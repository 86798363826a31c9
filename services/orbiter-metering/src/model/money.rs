//! Prices, amounts, and the one rounding.

use std::{fmt, str::FromStr};

use domain::{
    Error, Result,
    money::{Currency, Decimal},
    quoted,
};
use rust_decimal::RoundingStrategy;
use serde::{Deserialize, Serialize};

use super::meter::{Count, Meter, PLACES};

/// For one unit of a meter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Price(pub Decimal);

#[derive(Debug)]
pub struct BadPrice(String);

impl Price {
    const CEILING: i64 = 1_000_000_000;

    /// What `count` costs, cut after nine places. No coin is that small, so the cut cannot change
    /// how [`round`] decides.
    pub fn of(self, meter: Meter, count: Count) -> Result<Decimal> {
        let (mut price, unit) = (self.0, meter.unit());
        price.rescale(PLACES);
        let billionths = || {
            let whole = (count / unit).checked_mul(price.mantissa())?;
            whole.checked_add((count % unit).checked_mul(price.mantissa())? / unit)
        };
        let cost = billionths().and_then(|it| Decimal::try_from_i128_with_scale(it, PLACES).ok());
        cost.map(|cost| cost.normalize()).ok_or_else(overflow)
    }

    /// For an export's row, which a reader must be able to check by multiplying.
    pub fn times(self, quantity: Decimal) -> Result<Decimal> {
        let amount = self.0.normalize().checked_mul(quantity.normalize());
        amount.map(|amount| amount.normalize()).ok_or_else(overflow)
    }
}

fn overflow() -> Error {
    Error::internal("a charge overflowed")
}

impl FromStr for Price {
    type Err = BadPrice;

    fn from_str(text: &str) -> Result<Self, BadPrice> {
        let fits = |price: &Decimal| price.scale() <= PLACES && *price < Self::CEILING.into();
        plain(text).filter(fits).map(Self).ok_or_else(|| BadPrice(quoted(text)))
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for BadPrice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (text, ceiling) = (&self.0, Price::CEILING);
        write!(
            f,
            "{text} is not a decimal of 0 or more, below {ceiling}, to at most {PLACES} places"
        )
    }
}

/// Decimal alone would also take signs and underscores.
fn plain(text: &str) -> Option<Decimal> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    Decimal::from_str_exact(text).ok().filter(|_| is_plain)
}

/// The only rounding of money: to the smallest coin, with halves away from zero.
pub fn round(exact: Decimal, currency: Currency) -> Decimal {
    exact.round_dp_with_strategy(currency.places(), RoundingStrategy::MidpointAwayFromZero)
}

/// Pads to the currency's places, and never cuts to them.
pub fn show(amount: Decimal, currency: Currency) -> String {
    let mut shown = amount.normalize();
    shown.rescale(shown.scale().max(currency.places()));
    shown.to_string()
}

/// Reads a request's sum of money, which must be in whole coins.
pub fn parse_amount(field: &str, text: &str, currency: Currency) -> Result<Decimal> {
    const CEILING: i64 = 1_000_000_000_000_000;
    let places = currency.places();
    let signed = match text.strip_prefix('-') {
        Some(size) => plain(size).map(|size| -size),
        None => plain(text),
    };
    let fits = |amount: &Decimal| amount.scale() <= places && amount.abs() < CEILING.into();
    signed.map(|amount| amount.normalize()).filter(fits).ok_or_else(|| {
        let problem = format!("is not a decimal below {CEILING} with at most {places} places");
        Error::invalid(field, format!("{} {problem}, as {currency} has", quoted(text)))
    })
}

pub fn parse_positive(field: &str, text: &str, currency: Currency) -> Result<Decimal> {
    let amount = Some(parse_amount(field, text, currency)?).filter(|it| *it > Decimal::ZERO);
    amount.ok_or_else(|| Error::invalid(field, "must be above 0"))
}
