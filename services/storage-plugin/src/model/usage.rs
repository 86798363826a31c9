//! Turns readings into storage held over time. In doubt, it counts too little.

use std::time::Duration;

use domain::time::Time;
use serde::{Deserialize, Serialize};

/// A reliable reading of one directory or volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub at: Time,
    pub kib: u64,
    /// Within it.
    pub files: u64,
}

impl Reading {
    /// The bytes that were held from `earlier` until this reading: the lower of the two, and
    /// nothing if they lie too far apart to tell. Whole MiB, so that an empty directory is free.
    pub fn held_since(&self, earlier: &Self, every: Duration) -> u64 {
        let is_near = (self.at - earlier.at).to_std().is_ok_and(|gap| gap <= every * 3);
        if is_near { (self.kib.min(earlier.kib) >> 10).saturating_mul(1 << 20) } else { 0 }
    }
}
