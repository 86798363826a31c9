//! Counts in this replica's memory, for a minute from each key's first.

use std::{collections::HashMap, hash::Hash, num::NonZeroU32, time::Duration};

use domain::{Code, Error, Result};
use parking_lot::Mutex;
use tokio::time::Instant;

const WINDOW: Duration = Duration::from_mins(1);
const MAX_KEYS: usize = 100_000;

pub(crate) struct Attempts<K> {
    what: &'static str,
    limit: NonZeroU32,
    /// When each key's window ends, and its count.
    counts: Mutex<HashMap<K, (Instant, u32)>>,
}

impl<K: Eq + Hash> Attempts<K> {
    pub(crate) fn new(what: &'static str, limit: NonZeroU32) -> Self {
        Self { what, limit, counts: Mutex::default() }
    }

    pub(crate) fn check(&self, key: &K) -> Result<()> {
        match self.counts.lock().get(key) {
            Some(&(end, count)) if count >= self.limit.get() && Instant::now() < end => {
                let detail =
                    format!("too many {}: the limit is {} a minute", self.what, self.limit);
                Err(Error::new(Code::RateLimited, detail).retry_after(end - Instant::now()))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn count(&self, key: K) {
        let (mut counts, now) = (self.counts.lock(), Instant::now());
        if counts.len() >= MAX_KEYS {
            // Making room for many at once keeps this sweep rare.
            let mut room = 0..MAX_KEYS / 2;
            counts.retain(|_, (end, _)| now < *end && room.next().is_some());
        }
        let (end, count) = counts.entry(key).or_insert((now, 0));
        if *end <= now {
            (*end, *count) = (now + WINDOW, 0);
        }
        *count = count.saturating_add(1);
    }

    pub(crate) fn admit(&self, key: K) -> Result<()> {
        self.check(&key).map(|()| self.count(key))
    }
}
