//! Checks the nine guarantees on a site that has come to rest.
//!
//! [`Evidence`] is gathered from every side, and then one function for each [`Guarantee`] compares
//! it. The checks do no I/O.
//!
//! ```ignore
//! let evidence = Evidence::gather(&site, Journal::default(), patience).await?;
//! assert_eq!(evidence.violations(), []);
//! ```

pub mod apps;
mod checks;
pub mod clusters;
pub mod devices;
mod evidence;
pub mod ids;
pub mod journal;
pub mod ledger;
mod needles;
pub mod records;
pub mod secrets;
pub mod stores;
pub mod trail;
pub mod views;

use std::fmt;

use strum::IntoEnumIterator;

pub use self::{evidence::Evidence, journal::Journal, needles::Needles};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Guarantee {
    Exclusive,
    Clean,
    Bounded,
    Idempotent,
    Durable,
    Exact,
    Delivered,
    Walled,
    Secret,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    pub guarantee: Guarantee,
    pub detail: String,
}

impl Evidence {
    pub fn violations(&self) -> Vec<Violation> {
        let of = |guarantee| {
            checks::run(guarantee, self).map(move |detail| Violation { guarantee, detail })
        };
        Guarantee::iter().flat_map(of).collect()
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.guarantee, self.detail)
    }
}
