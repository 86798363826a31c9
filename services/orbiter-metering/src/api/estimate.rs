//! Bills nodes that do not exist yet, behind those that do.

use std::collections::HashMap;

use chrono::{Datelike, TimeDelta};
use domain::{Error, Result, Scope, money::Decimal, parse, time};
use proto::{metering::v1 as api, time::encode};

use super::{Api, view::pricing};
use crate::{
    model::{
        bill::{Biller, Tally, Unpriced},
        money::show,
        record::Resource,
        window::{Window, parse_instant},
    },
    store::{rate_cards, records},
};

const MAX_NODES: u32 = 1024;
const MAX_HOURS: u32 = 100_000;

impl Api {
    pub(super) async fn estimate(&self, request: &api::QuoteNodesRequest) -> Result<api::Estimate> {
        for (field, value, most) in
            [("count", request.count, MAX_NODES), ("hours", request.hours, MAX_HOURS)]
        {
            if !(1..=most).contains(&value) {
                return Err(Error::invalid(field, format!("must be from 1 to {most}")));
            }
        }
        let (mut tx, books) =
            self.read_books(&Scope::Tenant(parse("tenant_id", &request.tenant_id)?)).await?;
        let now = time::now();
        let from = parse_instant("from", &request.from, books.zone)?.unwrap_or(now);
        let window = Window { from, to: from + TimeDelta::hours(request.hours.into()) };
        if window.to.year() > 9999 {
            return Err(Error::invalid("hours", "would end after the year 9999"));
        }
        let schedule = rate_cards::schedule(&mut tx, &books).await?;
        let mut biller = Biller::new(window, schedule, HashMap::new(), Unpriced::Shown);
        // What the tenant holds takes its part of the commitments first.
        for held in records::held_across(&mut tx, &books, now).await? {
            biller.hold(&held.resource, window);
        }

        let node = Resource::unordered_node(
            &request.flavor,
            request.gpus_per_node,
            request.vcpus_per_node,
        );
        let mut tally = Tally::default();
        (0..request.count).for_each(|_| tally.extend(biller.hold(&node, window)));
        let (mut lines, mut total, mut additional) = (Vec::new(), Decimal::ZERO, Decimal::ZERO);
        for (item, count) in tally.0 {
            let amount = item.amount(count, books.currency)?;
            total += amount;
            if item.tariff.as_ref().is_some_and(|tariff| !tariff.committed) {
                additional += amount;
            }
            let (pricing, amount) = (Some(pricing(&item, count)?), show(amount, books.currency));
            lines.push(api::EstimateLine { pricing, amount });
        }
        Ok(api::Estimate {
            currency: books.currency.into(),
            from: Some(encode(window.from)),
            to: Some(encode(window.to)),
            lines,
            total: show(total, books.currency),
            additional: show(additional, books.currency),
        })
    }
}
