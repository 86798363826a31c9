//! A module for each guarantee.

mod alerts;
mod apps;
mod bounded;
mod clean;
mod clusters;
mod delivered;
mod durable;
mod exact;
mod exclusive;
mod idempotent;
mod secret;
mod walled;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
};

use super::{Evidence, Guarantee};

/// Describes each violation of `guarantee`, once.
pub fn run(guarantee: Guarantee, evidence: &Evidence) -> impl Iterator<Item = String> + use<> {
    let check = match guarantee {
        Guarantee::Exclusive => exclusive::check,
        Guarantee::Clean => clean::check,
        Guarantee::Bounded => bounded::check,
        Guarantee::Idempotent => idempotent::check,
        Guarantee::Durable => durable::check,
        Guarantee::Exact => exact::check,
        Guarantee::Delivered => delivered::check,
        Guarantee::Walled => walled::check,
        Guarantee::Secret => secret::check,
    };
    let mut found = Findings::default();
    check(evidence, &mut found);
    clusters::check(guarantee, evidence, &mut found);
    apps::check(guarantee, evidence, &mut found);
    alerts::check(guarantee, evidence, &mut found);
    found.0.into_iter()
}

#[derive(Default)]
struct Findings(BTreeSet<String>);

impl Findings {
    fn add(&mut self, detail: String) {
        self.0.insert(detail);
    }

    /// Notes whatever only one side has.
    fn compare<T: Ord + Debug>(
        &mut self,
        what: &str,
        expected: impl IntoIterator<Item = T>,
        actual: impl IntoIterator<Item = T>,
    ) {
        let (expected, actual) = (BTreeSet::from_iter(expected), BTreeSet::from_iter(actual));
        for missing in expected.difference(&actual) {
            self.add(format!("{what}: {missing:?} is missing"));
        }
        for stray in actual.difference(&expected) {
            self.add(format!("{what}: {stray:?} should not be there"));
        }
    }
}

fn group<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<K, Vec<V>>::new();
    for (key, value) in pairs {
        groups.entry(key).or_default().push(value);
    }
    groups
}

/// Every two items, in the order in which they come.
fn pairs<T>(items: &[T]) -> impl Iterator<Item = (&T, &T)> {
    items
        .iter()
        .enumerate()
        .flat_map(|(at, first)| items[at + 1..].iter().map(move |it| (first, it)))
}
