//! Walks through a month's usage and prices it, a batch at a time.

use std::collections::{BTreeMap, HashMap};

use domain::{Scope, time::Time};
use sqlx::PgConnection;
use store::Result;

use crate::{
    model::{
        bill::{Biller, Charge, Tally, Unpriced},
        calendar::Month,
        ledger::Books,
        meter::Kind,
        record::{Labels, Resource},
        report::Sum,
        window::Window,
    },
    store::{
        outages, rate_cards,
        records::{self, Holding},
        usage::{GroupBy, Selection},
    },
};

/// Always covers the whole tenant, since its projects share its commitments.
pub struct Billing {
    books: Books,
    /// The month, as far as it has passed.
    window: Window,
    biller: Biller,
    next: Stage,
}

enum Stage {
    HeldBefore,
    BegunAfter((Time, String)),
    Rest,
    Done,
}

impl Billing {
    pub async fn start(
        db: &mut PgConnection,
        books: &Books,
        month: Month,
        now: Time,
    ) -> Result<Self> {
        let Window { from, to } = month.window(books.zone);
        let window = Window { from, to: now.clamp(from, to) };
        let mut credited = HashMap::<String, Vec<_>>::new();
        for outage in outages::overlapping(db, books, window).await? {
            credited.entry(outage.node_id.into()).or_default().push(outage.span);
        }
        let unpriced =
            if books.is_closed(month) { Unpriced::TakesNextRate } else { Unpriced::Shown };
        let biller =
            Biller::new(window, rate_cards::schedule(db, books).await?, credited, unpriced);
        Ok(Self { books: books.clone(), window, biller, next: Stage::HeldBefore })
    }

    /// `None` after the last batch. A batch may be empty.
    pub async fn next(&mut self, db: &mut PgConnection) -> Result<Option<Vec<Charge>>> {
        let Self { books, window, .. } = &*self;
        let holdings = match &self.next {
            Stage::HeldBefore => {
                let holdings = records::held_across(db, books, window.from).await?;
                self.next = Stage::BegunAfter((window.from, String::new()));
                holdings
            }
            Stage::BegunAfter(last) => {
                let holdings = records::begun_after(db, books, last, window.to).await?;
                let after = |it: &Holding| Stage::BegunAfter((it.from, it.resource.id.clone()));
                self.next = holdings.last().map_or(Stage::Rest, after);
                holdings
            }
            Stage::Rest => {
                self.next = Stage::Done;
                return Ok(Some(
                    [self.biller.unused_commitments(), self.measured(db).await?].concat(),
                ));
            }
            Stage::Done => return Ok(None),
        };
        let held = holdings.iter().filter_map(|it| Some((&it.resource, it.within(self.window)?)));
        Ok(Some(held.flat_map(|(resource, span)| self.biller.hold(resource, span)).collect()))
    }

    pub async fn tally(mut self, db: &mut PgConnection) -> Result<Tally> {
        let mut tally = Tally::default();
        while let Some(charges) = self.next(db).await? {
            tally.extend(charges);
        }
        Ok(tally)
    }

    async fn measured(&self, db: &mut PgConnection) -> Result<Vec<Charge>> {
        let selection = Selection {
            scope: &Scope::Tenant(self.books.tenant_id.clone()),
            window: self.window,
            now: self.window.to,
            kinds: &[Kind::Storage, Kind::Infiniband],
            resource: None,
            labels: &Labels::new(),
            group_by: Some(GroupBy::Resource),
        };
        let mut resources = BTreeMap::<_, Vec<_>>::new();
        let sort = |Sum { kind, project_id, group, stretch }| {
            resources
                .entry((kind, group.unwrap_or_default(), project_id))
                .or_default()
                .push(stretch);
        };
        selection.sums(db, self.biller.eras(), None, sort).await?;
        let charges = resources.into_iter().flat_map(|((kind, id, project_id), stretches)| {
            self.biller.measure(&Resource::new(kind, id, project_id), &stretches)
        });
        Ok(charges.collect())
    }
}
