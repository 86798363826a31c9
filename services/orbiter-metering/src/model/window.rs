//! Spans of time, to the millisecond.

use chrono::SubsecRound;
use domain::{
    Error, Result,
    time::{self, Time, Tz},
};

use super::calendar::Month;

/// Includes `from` and excludes `to`, so that adjacent windows share no instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub from: Time,
    pub to: Time,
}

impl Window {
    /// Reads a request's `from` and `to`. By default, the present month so far.
    pub fn parse(from: &str, to: &str, zone: Tz, now: Time) -> Result<Self> {
        let from = parse_instant("from", from, zone)?.unwrap_or(Month::of(now, zone).start(zone));
        let to = parse_instant("to", to, zone)?.unwrap_or(now);
        if to < from {
            return Err(Error::invalid("to", format!("{to:?} must not be before from, {from:?}")));
        }
        Ok(Self { from, to })
    }

    /// The part that also lies between `from` and `to`, unless that is nothing.
    pub fn clip(self, from: Time, to: Time) -> Option<Self> {
        let (from, to) = (self.from.max(from), self.to.min(to));
        (from < to).then_some(Self { from, to })
    }

    pub fn overlap(self, other: Self) -> Option<Self> {
        self.clip(other.from, other.to)
    }

    /// The shortest window that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    pub fn millis(self) -> i64 {
        (self.to - self.from).num_milliseconds()
    }
}

/// `None` for a field that was left empty.
pub fn parse_instant(field: &str, text: &str, zone: Tz) -> Result<Option<Time>> {
    (!text.is_empty()).then(|| Ok(time::parse(field, text, zone)?.trunc_subsecs(3))).transpose()
}

/// A window cut into adjacent parts.
#[derive(Clone, Debug)]
pub struct Partition(Vec<Time>);

impl Partition {
    /// Cuts that lie outside the window are passed over.
    pub fn new(window: Window, cuts: impl IntoIterator<Item = Time>) -> Self {
        let inside = cuts.into_iter().filter(|cut| (window.from..window.to).contains(cut));
        let mut bounds: Vec<_> = inside.chain([window.from, window.to]).collect();
        bounds.sort_unstable();
        bounds.dedup();
        Self(bounds)
    }

    pub fn bounds(&self) -> &[Time] {
        &self.0
    }

    pub fn parts(&self) -> impl ExactSizeIterator<Item = Window> {
        self.0.array_windows().map(|&[from, to]| Window { from, to })
    }

    /// What lies of `span` in each part that it reaches, with the part's number.
    pub fn split(&self, span: Window) -> impl Iterator<Item = (usize, Window)> {
        let first = self.0.partition_point(|bound| *bound <= span.from).saturating_sub(1);
        let reached = self.0.get(first..).unwrap_or_default().array_windows();
        (first..).zip(reached.map_while(move |&[from, to]| span.clip(from, to)))
    }
}
