//! The one control loop.
//!
//! Handlers record what is wanted through [`Records`]. A [`Workflow`] supplies a function for each
//! phase, and [`run`] does the rest: it claims a due record, runs the function outside any
//! transaction, and commits the result with its events only if the claim still holds.
//!
//! A step may run again at any time, after a crash or because a handler changed the record
//! meanwhile. So it must be safe to repeat, and must use only identifiers that are already stored.

mod agenda;
mod batches;
mod change;
pub mod checkup;
mod claim;
mod dispatch;
mod overdue;
pub mod patrol;
pub mod readings;
mod record;
mod records;
pub mod recovery;
pub mod sabotage;
mod signals;
pub mod storage;
mod table;
mod worker;
mod workflow;

use std::{num::NonZeroUsize, time::Duration};

use serde::Deserialize;

pub use change::Change;
pub use claim::Claim;
pub use dispatch::{run, start};
pub use overdue::Overdue;
pub use record::{Announcement, Progress, Record, Resource};
pub use records::Records;
pub use workflow::{Outcome, Step, Workflow};

/// The `[reconcile]` section.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// How many records of one kind a replica works on at once.
    pub workers: NonZeroUsize,
    /// And how many while it [gives way](Records::give_way).
    pub workers_in_a_rush: NonZeroUsize,
    /// How long a dead worker's record waits to be taken over. A live worker renews its claim.
    #[serde(with = "humantime_serde")]
    pub claim: Duration,
    /// How often to look for work that another replica left or scheduled.
    #[serde(with = "humantime_serde")]
    pub sweep: Duration,
    /// A test that is asked about every step: see [`sabotage`].
    #[cfg(feature = "sabotage")]
    pub saboteur: Option<std::net::SocketAddr>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            workers: const { NonZeroUsize::new(256).unwrap() },
            workers_in_a_rush: const { NonZeroUsize::new(16).unwrap() },
            claim: Duration::from_secs(20),
            sweep: Duration::from_secs(2),
            #[cfg(feature = "sabotage")]
            saboteur: None,
        }
    }
}
