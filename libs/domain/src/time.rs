//! Instants, and the ways that callers write them.

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, SubsecRound, TimeDelta, TimeZone, Utc};
pub use chrono_tz::Tz;

use crate::{Error, Result, quoted};

pub type Time = DateTime<Utc>;

/// The present, to the millisecond: every store and wire format then holds it exactly.
pub fn now() -> Time {
    Utc::now().trunc_subsecs(3)
}

/// Reads RFC 3339 with any offset, a date (its first instant in `zone`), or Unix seconds.
pub fn parse(field: &str, text: &str, zone: Tz) -> Result<Time> {
    let text = text.trim();
    let time = if let Ok(seconds) = text.parse() {
        Time::from_timestamp(seconds, 0)
    } else if let Ok(date) = NaiveDate::parse_from_str(text, "%Y-%m-%d") {
        start_of_day(date, zone)
    } else {
        rfc3339(text)
    };
    time.filter(|time| (1..=9999).contains(&time.year())).ok_or_else(|| {
        let text = quoted(text);
        Error::invalid(field, format!("{text} is not an RFC 3339 time, a date or Unix seconds"))
    })
}

fn rfc3339(text: &str) -> Option<Time> {
    let read = |text: &str| DateTime::parse_from_rfc3339(text).ok().map(|time| time.to_utc());
    // A query string turns an unescaped "+05:30" into " 05:30".
    read(text).or_else(|| {
        let (local, offset) = text.rsplit_once(' ')?;
        read(&format!("{local}+{offset}"))
    })
}

/// Midnight, or the first instant after it where a clock change skips midnight.
pub fn start_of_day(date: NaiveDate, zone: Tz) -> Option<Time> {
    let midnight = date.and_time(NaiveTime::MIN);
    (0..=96)
        .filter_map(|quarters| midnight.checked_add_signed(TimeDelta::minutes(15 * quarters)))
        .find_map(|local| zone.from_local_datetime(&local).earliest())
        .map(|time| time.to_utc())
}

pub fn parse_zone(field: &str, text: &str) -> Result<Tz> {
    text.parse().map_err(|_| {
        let text = quoted(text);
        Error::invalid(field, format!("{text} is not an IANA time zone, such as Asia/Kolkata"))
    })
}
