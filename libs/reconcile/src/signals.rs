//! How this process's commits reach its loop and its waiting callers. Other replicas hear nothing,
//! and find the change when they next look.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::{broadcast, watch},
    time::Instant,
};

use crate::{Record, storage::Due};

/// A loop that falls further behind than this many commits sweeps instead.
const WAKE_UPS: usize = 1024;

/// What was committed last since the watching began.
type Latest<R> = Option<Arc<Record<R>>>;

pub(crate) struct Signals<R> {
    due: broadcast::Sender<Arc<[Due]>>,
    watched: Mutex<HashMap<String, watch::Sender<Latest<R>>>>,
    /// When the loop was last asked to give way to callers.
    pub(crate) rushed_at: Mutex<Option<Instant>>,
}

impl<R> Default for Signals<R> {
    fn default() -> Self {
        Self {
            due: broadcast::Sender::new(WAKE_UPS),
            watched: Mutex::default(),
            rushed_at: Mutex::default(),
        }
    }
}

impl<R> Signals<R> {
    pub(crate) fn wake(&self, due: impl IntoIterator<Item = Due>) {
        let due: Arc<[Due]> = due.into_iter().collect();
        if !due.is_empty() {
            // No loop need be running.
            let _ = self.due.send(due);
        }
    }

    pub(crate) fn wake_ups(&self) -> broadcast::Receiver<Arc<[Due]>> {
        self.due.subscribe()
    }

    pub(crate) fn changed(&self, id: &str, record: Arc<Record<R>>) {
        if let Some(watchers) = self.watched.lock().get(id) {
            watchers.send_replace(Some(record));
        }
    }

    pub(crate) fn watch<'a>(&'a self, id: &'a str) -> Watcher<'a, R> {
        let changes = self.watched.lock().entry(id.to_owned()).or_default().subscribe();
        Watcher { signals: self, id, changes }
    }
}

/// Hears the commits to one record, for as long as it lives.
pub(crate) struct Watcher<'a, R> {
    signals: &'a Signals<R>,
    id: &'a str,
    pub(crate) changes: watch::Receiver<Latest<R>>,
}

impl<R> Drop for Watcher<'_, R> {
    fn drop(&mut self) {
        let mut watched = self.signals.watched.lock();
        if watched.get(self.id).is_some_and(|watchers| watchers.receiver_count() == 1) {
            watched.remove(self.id);
        }
    }
}
