//! The bill as CSV.

use std::borrow::Cow;

use chrono::SecondsFormat;
use domain::{
    Error, Result,
    money::{Currency, Decimal},
    time::Time,
};

use crate::model::{
    lease::Lease,
    rates::{Meter, Rate, Schedule},
    window::Window,
};

pub const HEADER: &str =
    "tenant_id,project_id,node_id,flavor,meter,start,end,quantity,unit_price,currency,amount\r\n";

/// What a spreadsheet takes for the start of a formula.
const FORMULA_MARKS: [char; 11] = ['=', '+', '-', '@', '＝', '＋', '－', '＠', '\t', '\r', '\n'];

/// Fixed when an export begins, so that all its rows agree.
pub struct Invoice {
    pub month: Window,
    pub now: Time,
    /// `None` until the tenant's account is opened.
    pub currency: Option<Currency>,
    pub schedule: Schedule,
}

impl Invoice {
    /// One row for each lease and rate.
    pub fn rows(&self, leases: &[Lease]) -> Result<Vec<u8>> {
        let mut csv =
            csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
        for lease in leases {
            let Some(held) = lease.held_within(self.month, self.now) else { continue };
            for (span, rate) in self.schedule.split(&lease.flavor, held) {
                csv.write_record(self.row(lease, span, rate)?).map_err(Error::internal)?;
            }
        }
        csv.into_inner().map_err(|error| Error::internal(error.into_error()))
    }

    fn row(&self, lease: &Lease, span: Window, rate: Option<Rate>) -> Result<[String; 11]> {
        let meter = rate.map_or(Meter::NodeHours, |rate| rate.meter);
        let quantity = lease.quantity(meter, span);
        let (price, amount) = match rate {
            Some(Rate { price, .. }) => (price.to_string(), self.money(price.times(quantity)?)),
            // Empty cells, because a zero would pass for a free node.
            None => Default::default(),
        };
        let time = |time: Time| time.to_rfc3339_opts(SecondsFormat::Millis, true);
        // Typed ids begin with a letter or digit, which leaves the flavor as the only free text.
        Ok([
            lease.owner.tenant_id.to_string(),
            lease.owner.project_id.to_string(),
            lease.node_id.to_string(),
            inert(&lease.flavor).into_owned(),
            meter.to_string(),
            time(span.from),
            time(span.to),
            quantity.to_string(),
            price,
            self.currency.map(String::from).unwrap_or_default(),
            amount,
        ])
    }

    /// Pads to the currency's places, and never cuts to them.
    fn money(&self, mut amount: Decimal) -> String {
        amount.rescale(amount.scale().max(self.currency.map_or(0, Currency::places)));
        amount.to_string()
    }
}

fn inert(text: &str) -> Cow<'_, str> {
    if text.starts_with(FORMULA_MARKS) { format!("'{text}").into() } else { text.into() }
}
