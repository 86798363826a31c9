//! Turns usage into charges. The statement, its exports, budgets and estimates all come from here.

use std::collections::{BTreeMap, HashMap};

use domain::{
    Error, ProjectId, Result,
    money::{Currency, Decimal},
};

use super::{
    commitment::Pool,
    ledger::EntryKind,
    meter::{Count, Kind, Meter},
    money::round,
    record::{Labels, Resource, Stretch},
    schedule::{Schedule, Tariff},
    window::{Partition, Window},
};

/// What a line of a statement is for. Charges with the same item share a line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item {
    pub kind: EntryKind,
    pub project_id: Option<ProjectId>,
    pub meter: Meter,
    pub flavor: String,
    /// `None` for node time that no card prices. Anything else without a price is free.
    pub tariff: Option<Tariff>,
}

impl Item {
    /// What `count` of it adds to the tenant's debt, before the rounding.
    pub fn cost(&self, count: Count) -> Result<Option<Decimal>> {
        self.tariff.as_ref().map(|tariff| tariff.price.of(self.meter, count)).transpose()
    }

    /// Like [`Self::cost`], rounded, for what must not go on without a price.
    pub fn amount(&self, count: Count, currency: Currency) -> Result<Decimal> {
        let cost = self.cost(count)?.ok_or_else(|| {
            let flavor = &self.flavor;
            Error::conflict(format!("no rate card prices {flavor} in {currency} for all that time"))
        })?;
        Ok(round(cost, currency))
    }
}

/// One resource's part in a line.
#[derive(Clone, Debug)]
pub struct Charge {
    pub item: Item,
    /// Empty for an unused commitment.
    pub resource_id: String,
    pub labels: Labels,
    pub span: Window,
    /// Negative for what is given back.
    pub count: Count,
}

/// Charges, added up by line.
#[derive(Default)]
pub struct Tally(pub BTreeMap<Item, Count>);

impl Extend<Charge> for Tally {
    fn extend<I: IntoIterator<Item = Charge>>(&mut self, charges: I) {
        for Charge { item, count, .. } in charges {
            *self.0.entry(item).or_default() += count;
        }
    }
}

/// What becomes of node time that no card prices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unpriced {
    Shown,
    /// For a closed month, to which no card can be added any more.
    TakesNextRate,
}

/// Prices one tenant's usage within one window.
pub struct Biller {
    schedule: Schedule,
    /// Within each, no price changes.
    eras: Partition,
    /// For each era.
    pools: Vec<Vec<Pool>>,
    /// By node.
    outages: HashMap<String, Vec<Window>>,
    unpriced: Unpriced,
}

impl Biller {
    pub fn new(
        window: Window,
        schedule: Schedule,
        outages: HashMap<String, Vec<Window>>,
        unpriced: Unpriced,
    ) -> Self {
        let eras = Partition::new(window, schedule.changes());
        let pools_of = |era: Window| {
            let commitments = schedule.commitments(era.from);
            commitments.map(|(card, commitment)| Pool::new(era, card, commitment)).collect()
        };
        Self { pools: eras.parts().map(pools_of).collect(), eras, schedule, outages, unpriced }
    }

    pub fn eras(&self) -> &Partition {
        &self.eras
    }

    /// Charges a node or a cluster. Nodes must come in the order in which they became ACTIVE.
    pub fn hold(&mut self, resource: &Resource, held: Window) -> Vec<Charge> {
        let mut charges = Vec::new();
        let pieces: Vec<_> = self.eras.split(held).collect();
        for (era, span) in pieces {
            for (span, meter, tariff) in self.tariffs(era, resource, span).into_iter().rev() {
                let count = Count::from(resource.units(meter)) * Count::from(span.millis());
                append(&mut charges, usage(resource, span, meter, tariff, count));
            }
        }
        let outages = self.outages.get(&resource.id).into_iter().flatten();
        let credits: Vec<_> = outages
            .flat_map(|outage| charges.iter().filter_map(|it| credit(it, resource, *outage)))
            .collect();
        charges.extend(credits);
        charges
    }

    /// Cuts one era's part of a holding by what pays for it, latest first.
    fn tariffs(
        &mut self,
        era: usize,
        resource: &Resource,
        mut rest: Window,
    ) -> Vec<(Window, Meter, Option<Tariff>)> {
        let (mut parts, schedule, at) = (Vec::new(), &self.schedule, rest.from);
        for pool in self.pools.get_mut(era).into_iter().flatten().filter(|it| it.takes(resource)) {
            if let Some(covered) = pool.cover(rest) {
                let tariff = pool.tariff(schedule.list_price_of_node_hour(resource, at));
                parts.push((covered, Meter::NodeHours, Some(tariff)));
                rest.to = covered.from;
            }
        }
        let is_node = resource.kind == Kind::Node;
        let may_borrow = is_node && self.unpriced == Unpriced::TakesNextRate;
        let borrowed = || may_borrow.then(|| schedule.next_tariff(resource, at)).flatten();
        match schedule.tariff(resource, at).or_else(borrowed) {
            _ if rest.millis() == 0 => {}
            Some((meter, tariff)) => parts.push((rest, meter, Some(tariff))),
            None => parts.extend(is_node.then_some((rest, Meter::NodeHours, None))),
        }
        parts
    }

    /// Charges all of one resource's storage or traffic, with one charge for each tariff.
    pub fn measure(&self, resource: &Resource, stretches: &[Stretch]) -> Vec<Charge> {
        let mut by_tariff = BTreeMap::<Tariff, (Window, Count)>::new();
        let meter = resource.kind.meter();
        for stretch in stretches {
            for (_, span) in self.eras.split(stretch.span) {
                if let Some((_, tariff)) = self.schedule.tariff(resource, span.from) {
                    let (hull, count) = by_tariff.entry(tariff).or_insert((span, 0));
                    (*hull, *count) = (hull.hull(span), *count + stretch.within(span)[meter]);
                }
            }
        }
        let used = by_tariff.into_iter().filter(|(_, (_, count))| *count > 0);
        used.map(|(tariff, (span, count))| usage(resource, span, meter, Some(tariff), count))
            .collect()
    }

    /// What the nodes so far have left of the commitments.
    pub fn unused_commitments(&self) -> Vec<Charge> {
        let mut unused: Vec<_> = self.pools.iter().flatten().filter_map(Pool::unused).collect();
        unused.sort_by(|a, b| a.item.cmp(&b.item));
        unused.into_iter().fold(Vec::new(), |mut charges, charge| {
            append(&mut charges, charge);
            charges
        })
    }
}

fn usage(
    of: &Resource,
    span: Window,
    meter: Meter,
    tariff: Option<Tariff>,
    count: Count,
) -> Charge {
    let (project_id, flavor) = (of.project_id.clone(), of.flavor.clone());
    let item = Item { kind: EntryKind::Usage, project_id, meter, flavor, tariff };
    Charge { item, resource_id: of.id.clone(), labels: of.labels.clone(), span, count }
}

/// Gives back what `charge` took during the outage, at the same price.
fn credit(charge: &Charge, node: &Resource, outage: Window) -> Option<Charge> {
    let span = charge.span.overlap(outage)?;
    let mut credit = charge.clone();
    credit.item.kind = EntryKind::OutageCredit;
    credit.count = -Count::from(node.units(charge.item.meter)) * Count::from(span.millis());
    Some(Charge { span, ..credit })
}

/// Another flavor's change of price ends an era too, and must not cut a charge in two.
fn append(charges: &mut Vec<Charge>, next: Charge) {
    match charges.last_mut() {
        Some(last) if last.item == next.item && last.span.to == next.span.from => {
            last.span.to = next.span.to;
            last.count += next.count;
        }
        _ => charges.push(next),
    }
}
