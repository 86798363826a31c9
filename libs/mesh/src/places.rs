//! A limit on how many of something each key may have at once, on this replica.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use parking_lot::Mutex;

#[derive(Clone)]
pub struct Places<K> {
    limit: usize,
    taken: Arc<Mutex<HashMap<K, usize>>>,
}

/// Dropping it frees the place.
pub struct Place<K: Eq + Hash>(Places<K>, K);

impl<K: Clone + Eq + Hash> Places<K> {
    pub fn new(limit: usize) -> Self {
        Self { limit, taken: Arc::default() }
    }

    pub fn take(&self, key: &K) -> Option<Place<K>> {
        let mut taken = self.taken.lock();
        let count = taken.entry(key.clone()).or_default();
        (*count < self.limit).then(|| {
            *count += 1;
            Place(self.clone(), key.clone())
        })
    }
}

impl<K: Eq + Hash> Drop for Place<K> {
    fn drop(&mut self) {
        let mut taken = self.0.taken.lock();
        match taken.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(taken.remove(&self.1)),
        }
    }
}
