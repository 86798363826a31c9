//! Measured use, set beside held time.

use domain::{money::Decimal, time::Time};

use super::{
    HOUR,
    attribution::{Measured, Run},
    floor,
    holder::Lease,
};
use crate::model::window::Window;

/// A lease is reported once its measured GPU time is further than this from its held time.
pub const TOLERANCE_PERCENT: i64 = 1;

/// A lease, and the part of a request's window for which its hours are rolled up.
#[derive(Debug)]
pub struct RolledUp {
    pub lease: Lease,
    pub span: Window,
}

impl RolledUp {
    pub fn hours(&self) -> impl Iterator<Item = Time> {
        let hours = std::iter::successors(Some(floor(self.span.from, HOUR)), |&at| Some(at + HOUR));
        hours.take_while(|&hour| hour < self.span.to)
    }
}

/// Each time is summed over the devices.
#[derive(Debug)]
pub struct Comparison {
    pub held_millis: i64,
    pub measured_millis: i64,
    pub busy_millis: i64,
    /// Each counts the devices that gave no reading.
    pub gaps: Vec<Run>,
}

impl Comparison {
    /// For `devices` that were held throughout `span`.
    pub fn new(span: Window, devices: i64, measured: &Measured) -> Self {
        let mut gaps = Vec::new();
        let mut miss = |from, to, devices| {
            gaps.extend(
                span.clip(from, to).filter(|_| devices > 0).map(|span| Run { span, devices }),
            );
        };
        let mut reached = span.from;
        for run in &measured.seen {
            miss(reached, run.span.from, devices);
            miss(run.span.from, run.span.to, devices - run.devices);
            reached = run.span.to;
        }
        miss(reached, span.to, devices);

        let held_millis = span.millis() * devices;
        let missed: i64 = gaps.iter().map(|gap| gap.span.millis() * gap.devices).sum();
        let measured_millis = held_millis - missed;
        let busy_millis = measured.busy_millis.min(measured_millis);
        Self { held_millis, measured_millis, busy_millis, gaps }
    }
}

#[derive(Debug)]
pub struct Discrepancy {
    pub of: RolledUp,
    pub measured_millis: i64,
}

impl Discrepancy {
    pub fn held_millis(&self) -> i64 {
        self.of.span.millis() * self.of.lease.gpus
    }

    pub fn percent(&self) -> Decimal {
        let difference = Decimal::from((self.held_millis() - self.measured_millis).abs());
        let share = difference.checked_div(self.held_millis().into()).unwrap_or_default();
        to_places(share * Decimal::ONE_HUNDRED, 2)
    }
}

pub fn hours(millis: i64) -> Decimal {
    to_places(Decimal::from(millis) / Decimal::from(HOUR.num_milliseconds()), 9)
}

fn to_places(mut number: Decimal, places: u32) -> Decimal {
    number.rescale(places);
    number
}
