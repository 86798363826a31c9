//! Spans of time, to the millisecond.

use chrono::{Datelike, Months, NaiveDate, SubsecRound};
use domain::{
    Error, Result, quoted,
    time::{self, Time, Tz},
};

/// Includes `from` and excludes `to`, so that adjacent windows share no instant.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub from: Time,
    pub to: Time,
}

impl Window {
    /// Reads a request's `from` and `to`. By default, the present month so far.
    pub fn parse(from: &str, to: &str, zone: Tz, now: Time) -> Result<Self> {
        let bound = |field, text: &str, default| match text {
            "" => Ok(default),
            _ => time::parse(field, text, zone).map(|time| time.trunc_subsecs(3)),
        };
        let from = bound("from", from, Self::month("", zone, now)?.from)?;
        let to = bound("to", to, now)?;
        if to < from {
            return Err(Error::invalid("to", format!("{to:?} must not be before from, {from:?}")));
        }
        Ok(Self { from, to })
    }

    /// Reads a request's `period`, a calendar month in `zone`. By default, the present one.
    pub fn month(period: &str, zone: Tz, now: Time) -> Result<Self> {
        let first_day = match period {
            "" => now.with_timezone(&zone).date_naive().with_day(1),
            _ if period.len() == "2026-03".len() => {
                NaiveDate::parse_from_str(&format!("{period}-01"), "%Y-%m-%d").ok()
            }
            _ => None,
        };
        let month = first_day.filter(|day| day.year() >= 1).and_then(|day| {
            let next = day.checked_add_months(Months::new(1))?;
            Some(Self { from: time::start_of_day(day, zone)?, to: time::start_of_day(next, zone)? })
        });
        month.ok_or_else(|| {
            Error::invalid("period", format!("{} is not a month, such as 2026-03", quoted(period)))
        })
    }

    /// The part that also lies between `from` and `to`, unless that is nothing.
    pub fn clip(self, from: Time, to: Time) -> Option<Self> {
        let (from, to) = (self.from.max(from), self.to.min(to));
        (from < to).then_some(Self { from, to })
    }

    pub fn millis(self) -> i64 {
        (self.to - self.from).num_milliseconds()
    }
}
