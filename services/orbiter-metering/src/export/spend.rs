//! A month's rows, added up by project and day.

use std::collections::BTreeMap;

use domain::{Error, ProjectId, Result, Scope, money::Decimal};
use proto::metering::v1 as api;
use store::Postgres;

use super::{Heading, rows::Rows};
use crate::model::{
    calendar::Granularity,
    money::{round, show},
    window::{Partition, Window},
};

struct Sums {
    total: Decimal,
    by_day: Vec<Decimal>,
    undated: Decimal,
}

impl Sums {
    fn new(days: &Partition) -> Self {
        let by_day = vec![Decimal::ZERO; days.parts().len()];
        Self { total: Decimal::ZERO, by_day, undated: Decimal::ZERO }
    }

    /// `None` if it overflows.
    fn add(&mut self, amount: Decimal, span: Option<Window>, days: &Partition) -> Option<()> {
        let mut rest = amount;
        if let Some(span) = span {
            for (day, part) in days.split(span) {
                let share = Decimal::from(part.millis()).checked_div(span.millis().into())?;
                let (share, sum) = (amount.checked_mul(share)?, self.by_day.get_mut(day)?);
                (*sum, rest) = (sum.checked_add(share)?, rest.checked_sub(share)?);
            }
        }
        self.total = self.total.checked_add(amount)?;
        self.undated = self.undated.checked_add(rest)?;
        Some(())
    }
}

pub async fn spend(db: &Postgres, scope: Scope, heading: &Heading) -> Result<api::Spend> {
    let Heading { books, period } = heading;
    let days = Granularity::Day.buckets(period.window(books.zone), books.zone)?;
    let too_large = || Error::internal("a month's spend overflows");
    let mut projects = BTreeMap::<Option<ProjectId>, Sums>::new();
    let (mut total, mut has_unpriced_usage) = (Decimal::ZERO, false);

    let mut rows = Rows::start(db, scope, heading).await?;
    while let Some(row) = rows.next().await? {
        let Some(amount) = row.amount else {
            has_unpriced_usage = true;
            continue;
        };
        let sums = projects.entry(row.project_id().cloned()).or_insert_with(|| Sums::new(&days));
        sums.add(amount, row.charge.map(|charge| charge.span), &days).ok_or_else(too_large)?;
        total = total.checked_add(amount).ok_or_else(too_large)?;
    }

    let money = |amount| show(round(amount, books.currency), books.currency);
    let project = |(project_id, sums): (Option<ProjectId>, Sums)| api::ProjectSpend {
        project_id: project_id.map(String::from).unwrap_or_default(),
        total: money(sums.total),
        amounts: sums.by_day.into_iter().map(money).collect(),
        undated: money(sums.undated),
    };
    let date = |day: Window| day.from.with_timezone(&books.zone).date_naive().to_string();
    Ok(api::Spend {
        tenant_id: books.tenant_id.to_string(),
        period: period.to_string(),
        currency: books.currency.to_string(),
        total: money(total),
        days: days.parts().map(date).collect(),
        projects: projects.into_iter().map(project).collect(),
        has_unpriced_usage,
    })
}
