//! Keeps the world on disk, in one file that is replaced whole.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::files;
use crate::world::{Site, World};

const FILE: &str = "state.json";
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// A pause lasts this many times as long as the save before it, so that saving a large world
/// takes a bounded share of one core.
const PAUSE_FACTOR: u32 = 4;

/// Counts the changes made to the world, and how many of them are on disk.
#[derive(Default)]
pub struct Progress {
    changed: watch::Sender<u64>,
    saved: watch::Sender<u64>,
    /// Keeps an older snapshot from overtaking a newer one.
    writer: Mutex<()>,
}

impl Progress {
    pub fn note_change(&self) {
        self.changed.send_modify(|count| *count += 1);
    }

    /// Waits until every change made so far is on disk.
    pub async fn flushed(&self) {
        let changed = *self.changed.borrow();
        // Waiting fails only without a sender, and `self` holds it.
        let _ = self.saved.subscribe().wait_for(|saved| *saved >= changed).await;
    }

    async fn unsaved(&self) {
        let saved = *self.saved.borrow();
        let _ = self.changed.subscribe().wait_for(|changed| *changed > saved).await;
    }
}

pub fn load(dir: &Path) -> anyhow::Result<Option<World>> {
    let path = dir.join(FILE);
    let world = files::read(&path)?.map(|text| serde_json::from_str(&text)).transpose();
    world.with_context(|| format!("cannot resume from {}", path.display()))
}

pub async fn save(site: Arc<Site>) -> anyhow::Result<()> {
    tokio::task::spawn_blocking(move || {
        let _turn = site.progress.writer.lock();
        let changed = *site.progress.changed.borrow();
        // The bulky parts are shared, so the copy is quick and encoding holds nobody up.
        let world = site.read().clone();
        files::replace(&site.config.dir.join(FILE), &serde_json::to_vec(&world)?)?;
        site.progress.saved.send_replace(changed);
        Ok(())
    })
    .await?
}

/// Saves after each change, merging those that come close together.
pub async fn keep_current(site: Arc<Site>) {
    loop {
        site.progress.unsaved().await;
        let started = Instant::now();
        if let Err(error) = save(site.clone()).await {
            tracing::error!("cannot save the simulator's state: {error:#}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        tokio::time::sleep(SHORTEST_PAUSE.max(started.elapsed() * PAUSE_FACTOR)).await;
    }
}
