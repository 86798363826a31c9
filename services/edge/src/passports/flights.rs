//! Lets a burst of callers wait for the first one's work, in place of each doing it.

use std::{collections::HashMap, hash::Hash};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub(super) struct Flights<K>(Mutex<HashMap<K, CancellationToken>>);

/// Keeps the others waiting until it is dropped.
pub(super) struct Lead<'a, K: Eq + Hash> {
    flights: &'a Flights<K>,
    key: K,
}

impl<K: Clone + Eq + Hash> Flights<K> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// The first caller leads. The others get `None` once it has ended, however it ends, and all at
    /// once: a leader that hangs costs them one wait, and not one each.
    pub(super) async fn lead_or_wait(&self, key: &K) -> Option<Lead<'_, K>> {
        let ended = {
            let mut flights = self.0.lock();
            let Some(ended) = flights.get(key) else {
                flights.insert(key.clone(), CancellationToken::new());
                return Some(Lead { flights: self, key: key.clone() });
            };
            ended.clone()
        };
        ended.cancelled().await;
        None
    }
}

impl<K: Eq + Hash> Drop for Lead<'_, K> {
    fn drop(&mut self) {
        if let Some(ended) = self.flights.0.lock().remove(&self.key) {
            ended.cancel();
        }
    }
}
