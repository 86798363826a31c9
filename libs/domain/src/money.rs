//! Currencies. Amounts are [`Decimal`]s, never floats.

use std::{fmt, str::FromStr};

pub use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Currency(iso_currency::Currency);

#[derive(Debug, thiserror::Error)]
#[error("{0} is not an ISO 4217 currency code, such as USD")]
pub struct UnknownCurrency(String);

impl Currency {
    pub const USD: Self = Self(iso_currency::Currency::USD);

    pub fn code(self) -> &'static str {
        self.0.code()
    }

    /// The decimal places of the smallest coin: 2 for USD, 0 for JPY.
    pub fn places(self) -> u32 {
        self.0.exponent().map_or(0, u32::from)
    }
}

impl FromStr for Currency {
    type Err = UnknownCurrency;

    fn from_str(text: &str) -> Result<Self, UnknownCurrency> {
        let currency = iso_currency::Currency::from_code(&text.to_ascii_uppercase());
        currency.map(Self).ok_or_else(|| UnknownCurrency(quoted(text)))
    }
}

impl TryFrom<String> for Currency {
    type Error = UnknownCurrency;

    fn try_from(text: String) -> Result<Self, UnknownCurrency> {
        text.parse()
    }
}

impl From<Currency> for String {
    fn from(currency: Currency) -> Self {
        currency.code().to_owned()
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code())
    }
}
