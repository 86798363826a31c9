//! The rows of an export. It queries once for each batch, so a slow reader holds no connection.

use std::{collections::VecDeque, sync::Arc};

use domain::{ProjectId, Scope, money::Decimal, time};
use store::{Postgres, Result};

use super::Heading;
use crate::{
    accounting::billing::Billing,
    model::{
        bill::Charge,
        ledger::{Entry, EntryKind},
        meter::Kind,
    },
    store::{BATCH, charges, entries},
};

pub struct Row {
    /// `None` for usage that is not yet posted.
    pub entry: Option<Arc<Entry>>,
    /// `None` for a correction, and for the rounding of a line.
    pub charge: Option<Charge>,
    /// A charge's is its quantity as shown times its price. `None` if it has no price.
    pub amount: Option<Decimal>,
}

impl Row {
    fn of(charge: Charge, entry: Option<Arc<Entry>>) -> Result<Self> {
        let quantity = charge.item.meter.quantity(charge.count);
        let amount = charge.item.tariff.as_ref().map(|it| it.price.times(quantity)).transpose()?;
        Ok(Self { entry, charge: Some(charge), amount })
    }

    /// `None` for the rounding of a line.
    pub fn kind(&self) -> Option<EntryKind> {
        let whole_entry = self.entry.as_ref().filter(|entry| entry.basis.is_none());
        self.charge.as_ref().map(|it| it.item.kind).or(whole_entry.map(|entry| entry.kind))
    }

    pub fn project_id(&self) -> Option<&ProjectId> {
        match &self.charge {
            Some(charge) => charge.item.project_id.as_ref(),
            None => self.entry.as_ref()?.project_id.as_ref(),
        }
    }

    pub fn resource(&self) -> Option<(Kind, &str)> {
        let charge = self.charge.as_ref().filter(|charge| !charge.resource_id.is_empty())?;
        Some((charge.item.meter.kind(), &charge.resource_id))
    }

    pub fn description(&self) -> String {
        let Some(Charge { item, .. }) = &self.charge else {
            let reason = self.entry.as_ref().filter(|_| self.kind().is_some()).map(|it| &it.reason);
            return reason.map_or("Rounding of a statement line".into(), String::clone);
        };
        let what = match (item.kind, &item.tariff) {
            (EntryKind::UnusedCommitment, _) => "Unused commitment",
            (EntryKind::OutageCredit, _) => "Outage credit",
            (_, None) => "Usage without a rate",
            (_, Some(tariff)) if tariff.committed => "Committed usage",
            _ => "Usage",
        };
        format!("{what}: {} {}", item.meter, item.flavor).trim_end().to_owned()
    }
}

pub struct Rows {
    db: Postgres,
    scope: Scope,
    /// `None` for a closed month.
    billing: Option<Billing>,
    /// Each with the position of its last charge so far, and what its rows still lack of its amount.
    entries: VecDeque<(Arc<Entry>, i64, Decimal)>,
    ready: VecDeque<Row>,
}

impl Rows {
    pub async fn start(
        db: &Postgres,
        scope: Scope,
        Heading { books, period }: &Heading,
    ) -> Result<Self> {
        let connection = &mut *db.pool().acquire().await?;
        let billing = match books.is_closed(*period) {
            true => None,
            false => Some(Billing::start(connection, books, *period, time::now()).await?),
        };
        // A month that closes just now must not have its usage twice.
        let is_due = |entry: &Entry| {
            entry.is_invoiced()
                && !(billing.is_some() && entry.is_months_own_usage())
                && sees(&scope, entry.project_id.as_ref())
        };
        let entries =
            entries::of_month(connection, books, *period).await?.into_iter().filter(is_due);
        let entries = entries.map(Arc::new).map(|it| (Arc::clone(&it), 0, it.amount)).collect();
        Ok(Self { db: db.clone(), scope, billing, entries, ready: VecDeque::new() })
    }

    pub async fn next(&mut self) -> Result<Option<Row>> {
        while self.ready.is_empty() && (self.billing.is_some() || !self.entries.is_empty()) {
            self.fetch().await?;
        }
        Ok(self.ready.pop_front())
    }

    async fn fetch(&mut self) -> Result<()> {
        let connection = &mut *self.db.pool().acquire().await?;
        if let Some(billing) = &mut self.billing {
            let Some(batch) = billing.next(connection).await? else {
                self.billing = None;
                return Ok(());
            };
            for charge in
                batch.into_iter().filter(|it| sees(&self.scope, it.item.project_id.as_ref()))
            {
                self.ready.push_back(Row::of(charge, None)?);
            }
        } else if let Some((entry, position, mut lacking)) = self.entries.pop_front() {
            let batch = charges::after(connection, &entry, position, BATCH).await?;
            let last = batch.last().map(|(position, _)| *position);
            for (_, charge) in batch {
                let row = Row::of(charge, Some(Arc::clone(&entry)))?;
                lacking -= row.amount.unwrap_or_default();
                self.ready.push_back(row);
            }
            if let Some(position) = last {
                self.entries.push_front((entry, position, lacking));
            } else if !lacking.is_zero() {
                self.ready.push_back(Row {
                    entry: Some(entry),
                    charge: None,
                    amount: Some(lacking),
                });
            }
        }
        Ok(())
    }
}

/// What belongs to no project is only for those who see the whole tenant.
fn sees(scope: &Scope, project_id: Option<&ProjectId>) -> bool {
    project_id.map_or(matches!(scope, Scope::Tenant(_)), |id| scope.reaches_project(id))
}
