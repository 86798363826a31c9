//! The difference between what a closed month was billed and what it should have been.

use std::collections::BTreeMap;

use domain::{EntryId, Result, money::Decimal};

use super::{
    bill::{Charge, Item},
    calendar::Month,
    ledger::{Amends, Books, Entry, EntryKind},
    meter::Count,
    record::Labels,
    window::Window,
};

#[derive(Default)]
pub struct Comparison(BTreeMap<Item, Line>);

#[derive(Default)]
struct Line {
    first_entry: Option<EntryId>,
    billed_amount: Decimal,
    due_count: Count,
    resources: BTreeMap<String, Difference>,
}

#[derive(Default)]
struct Difference {
    count: Count,
    labels: Labels,
    billed: Option<Window>,
    due: Option<Window>,
}

impl Comparison {
    /// Takes the month's lines and earlier amendments, oldest first.
    pub fn billed_entry(&mut self, entry: &Entry, item: &Item) {
        let line = self.0.entry(item.clone()).or_default();
        line.first_entry.get_or_insert_with(|| entry.id.clone());
        line.billed_amount += entry.amount;
    }

    pub fn billed(&mut self, Charge { item, resource_id, labels, span, count }: Charge) {
        let resource = self.0.entry(item).or_default().resources.entry(resource_id).or_default();
        resource.billed = Some(resource.billed.map_or(span, |billed| billed.hull(span)));
        (resource.count, resource.labels) = (resource.count - count, labels);
    }

    pub fn due(&mut self, Charge { item, resource_id, labels, span, count }: Charge) {
        let line = self.0.entry(item).or_default();
        line.due_count += count;
        let resource = line.resources.entry(resource_id).or_default();
        resource.due = Some(resource.due.map_or(span, |due| due.hull(span)));
        (resource.count, resource.labels) = (resource.count + count, labels);
    }

    /// One entry for each line that differs, with its charges. The amount brings the line to what
    /// it would have been rounded to in time, so a bill never depends on when its events came.
    pub fn amendments(self, books: &Books, month: Month) -> Result<Vec<(Entry, Vec<Charge>)>> {
        let first_entries: BTreeMap<_, _> = self
            .0
            .iter()
            .filter_map(|(item, it)| Some((item.clone(), it.first_entry.clone()?)))
            .collect();
        let mut amendments = Vec::new();
        for (item, line) in self.0 {
            let charge = |(resource_id, difference): (String, Difference)| {
                let span = difference.span().filter(|_| difference.count != 0)?;
                let Difference { count, labels, .. } = difference;
                Some(Charge { item: item.clone(), resource_id, labels, span, count })
            };
            let charges: Vec<_> = line.resources.into_iter().filter_map(charge).collect();
            if !charges.is_empty() {
                let amount = item.amount(line.due_count, books.currency)? - line.billed_amount;
                let count = charges.iter().map(|charge| charge.count).sum();
                // A credit amends the line that charged for the same time.
                let kind =
                    if item.kind == EntryKind::OutageCredit { EntryKind::Usage } else { item.kind };
                let entry_id = first_entries.get(&Item { kind, ..item.clone() }).cloned();
                let amends = Some(Amends { period: month, entry_id });
                let entry = Entry::line(books.open_from(month), item, count, amount);
                amendments.push((Entry { amends, ..entry }, charges));
            }
        }
        Ok(amendments)
    }
}

impl Difference {
    /// A span that holds the change. For a lease whose end came late, that is exactly the change.
    fn span(&self) -> Option<Window> {
        match (self.billed, self.due) {
            (Some(billed), Some(due)) if billed.from == due.from && billed.to != due.to => {
                Some(Window { from: billed.to.min(due.to), to: billed.to.max(due.to) })
            }
            (Some(billed), Some(due)) => Some(billed.hull(due)),
            (billed, due) => billed.or(due),
        }
    }
}
