//! Shares a commitment's nodes out among leases.

use std::{cmp::Reverse, collections::BinaryHeap};

use domain::{RateCardName, time::Time};

use super::{
    bill::{Charge, Item},
    ledger::EntryKind,
    meter::{Count, Kind, Meter},
    money::Price,
    rates::Commitment,
    record::{Labels, Resource},
    schedule::Tariff,
    window::Window,
};

/// A commitment as so many seats, for which leases queue in the order in which they began. No seat
/// is empty while a lease waits, so at each instant as many nodes are covered as can be.
pub struct Pool {
    era: Window,
    card: RateCardName,
    commitment: Commitment,
    /// When each seat that was ever taken falls free.
    free_at: BinaryHeap<Reverse<Time>>,
    covered_millis: Count,
}

impl Pool {
    pub fn new(era: Window, card: &RateCardName, commitment: &Commitment) -> Self {
        let (card, commitment) = (card.clone(), commitment.clone());
        Self { era, card, commitment, free_at: BinaryHeap::new(), covered_millis: 0 }
    }

    pub fn takes(&self, resource: &Resource) -> bool {
        resource.kind == Kind::Node && resource.flavor == self.commitment.flavor.as_str()
    }

    /// The end of `span` that gets a seat, if any does.
    pub fn cover(&mut self, span: Window) -> Option<Window> {
        let is_full = self.free_at.len() >= self.commitment.nodes as usize;
        let free_at = self.free_at.peek().filter(|_| is_full).map_or(span.from, |it| it.0);
        let covered = span.clip(free_at, span.to)?;
        if is_full {
            self.free_at.pop();
        }
        self.free_at.push(Reverse(covered.to));
        self.covered_millis += Count::from(covered.millis());
        Some(covered)
    }

    pub fn tariff(&self, list_price: Option<Price>) -> Tariff {
        let (card, price) = (self.card.clone(), self.commitment.price);
        Tariff { card, committed: true, price, list_price: list_price.unwrap_or(price) }
    }

    pub fn unused(&self) -> Option<Charge> {
        let bought = Count::from(self.commitment.nodes) * Count::from(self.era.millis());
        let item = Item {
            kind: EntryKind::UnusedCommitment,
            project_id: None,
            meter: Meter::NodeHours,
            flavor: self.commitment.flavor.to_string(),
            tariff: Some(self.tariff(None)),
        };
        let (span, count) = (self.era, bought - self.covered_millis);
        let charge =
            Charge { item, resource_id: String::new(), labels: Labels::new(), span, count };
        (count > 0).then_some(charge)
    }
}
