//! Rate cards, and the rules for changing them.

use domain::{Error, FlavorName, RateCardName, Result, TenantId, money::Currency, time::Time};
use serde::{Deserialize, Serialize};

use super::{
    meter::{Kind, Meter},
    money::Price,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    /// `None` prices every flavor that has no rate of its own.
    pub flavor: Option<FlavorName>,
    pub meter: Meter,
    pub price: Price,
}

impl Rate {
    /// Whether it could price everything that `other` could, leaving their flavors aside.
    pub fn covers(&self, other: &Self) -> bool {
        self.meter == other.meter
            || (self.meter, other.meter.kind()) == (Meter::NodeHours, Kind::Node)
    }

    fn rivals(&self, other: &Self) -> bool {
        self.flavor == other.flavor && (self.covers(other) || other.covers(self))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commitment {
    pub flavor: FlavorName,
    pub nodes: u32,
    /// For a node-hour.
    pub price: Price,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RateCard {
    pub name: RateCardName,
    /// `None` for list prices.
    pub tenant_id: Option<TenantId>,
    pub currency: Currency,
    pub from: Time,
    pub to: Option<Time>,
    pub rates: Vec<Rate>,
    pub commitments: Vec<Commitment>,
}

impl RateCard {
    pub fn is_in_term(&self, at: Time) -> bool {
        self.from <= at && self.to.is_none_or(|to| at < to)
    }

    /// The first instant whose price may change when it replaces `stored`.
    pub fn first_change_from(&self, stored: &Self) -> Option<Time> {
        if self == stored {
            None
        } else if *self == (Self { to: self.to, ..stored.clone() }) {
            [self.to, stored.to].into_iter().flatten().min()
        } else {
            Some(self.from.min(stored.from))
        }
    }

    /// Refuses to give anything two prices at once. A card without an end gives way to the next.
    pub fn check_beside(&self, other: &Self) -> Result<()> {
        let (first, second) = if self.from <= other.from { (self, other) } else { (other, self) };
        let rivals = self.name != other.name
            && (self.currency, &self.tenant_id) == (other.currency, &other.tenant_id)
            && (first.from == second.from || first.to.is_some_and(|to| second.from < to));
        let shared = |rate: &&Rate| other.rates.iter().any(|it| it.rivals(rate));
        match self.rates.iter().filter(|_| rivals).find(shared) {
            None => Ok(()),
            Some(Rate { flavor, meter, .. }) => Err(Error::conflict(format!(
                "it overlaps rate card {}, which also prices {} in {} at {:?}",
                other.name,
                flavor.as_ref().map_or(meter.to_string(), FlavorName::to_string),
                self.currency,
                second.from,
            ))),
        }
    }
}
