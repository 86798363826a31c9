//! Months, days and hours, as a tenant's clock has them.

use std::{fmt, iter, str::FromStr};

use chrono::{Datelike, Months, NaiveDate, NaiveTime, TimeDelta};
use domain::{
    Error, Result, quoted,
    time::{self, Time, Tz},
};

use super::window::{Partition, Window};

/// More than the hours of a year.
const MAX_BUCKETS: usize = 9_000;

/// Held as its first day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Month(NaiveDate);

#[derive(Debug, thiserror::Error)]
#[error("{0} is not a month, such as 2026-03")]
pub struct BadMonth(String);

impl Month {
    pub fn of(time: Time, zone: Tz) -> Self {
        let day = time.with_timezone(&zone).date_naive();
        Self(day.with_day(1).unwrap_or(day))
    }

    pub fn next(self) -> Self {
        Self(self.0.checked_add_months(Months::new(1)).unwrap_or(NaiveDate::MAX))
    }

    pub fn through(self, last: Self) -> impl Iterator<Item = Self> + Send {
        iter::successors(Some(self), |month| Some(month.next())).take_while(move |it| *it <= last)
    }

    pub fn start(self, zone: Tz) -> Time {
        midnight(self.0, zone)
    }

    pub fn window(self, zone: Tz) -> Window {
        Window { from: self.start(zone), to: self.next().start(zone) }
    }
}

impl FromStr for Month {
    type Err = BadMonth;

    fn from_str(text: &str) -> Result<Self, BadMonth> {
        let day = NaiveDate::parse_from_str(&format!("{text}-01"), "%Y-%m-%d").ok();
        let month = day.filter(|day| (1..=9999).contains(&day.year())).map(Self);
        month.filter(|month| month.to_string() == text).ok_or_else(|| BadMonth(quoted(text)))
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:02}", self.0.year(), self.0.month())
    }
}

fn midnight(day: NaiveDate, zone: Tz) -> Time {
    // No zone has skipped more than a day, which is as far as `start_of_day` looks.
    time::start_of_day(day, zone).unwrap_or(day.and_time(NaiveTime::MIN).and_utc())
}

#[derive(Clone, Copy, Debug)]
pub enum Granularity {
    Hour,
    Day,
    Month,
}

impl Granularity {
    /// The first and the last bucket are cut to the window.
    pub fn buckets(self, window: Window, zone: Tz) -> Result<Partition> {
        let first = window.from.with_timezone(&zone).date_naive();
        let days = first.iter_days().map(|day| midnight(day, zone));
        let starts: Box<dyn Iterator<Item = Time>> = match self {
            Self::Month => {
                let months = Month::of(window.from, zone).through(Month::of(window.to, zone));
                Box::new(months.map(|month| month.start(zone)))
            }
            Self::Day => Box::new(days),
            // Counted from each midnight, since a day has 23 to 25 hours, and not always whole ones.
            Self::Hour => Box::new(days.clone().zip(days.skip(1)).flat_map(|(start, end)| {
                (0..).map(move |n| start + TimeDelta::hours(n)).take_while(move |hour| *hour < end)
            })),
        };
        let cuts = starts.skip_while(|it| *it <= window.from).take_while(|it| *it < window.to);
        let buckets = Partition::new(window, cuts.take(MAX_BUCKETS));
        if buckets.parts().len() > MAX_BUCKETS {
            let problem = format!("cuts the window into more than {MAX_BUCKETS} buckets");
            return Err(Error::invalid("granularity", problem));
        }
        Ok(buckets)
    }
}
