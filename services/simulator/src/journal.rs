//! Keeps the world on disk as a list of its changes, so that saving one costs the same on a site of
//! any size.

mod table;

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

pub use self::table::{Rows, Table};
use crate::files;
use crate::world::{Site, World};

const FILE: &str = "state.jsonl";
/// Changes that come within this time share a line.
const PAUSE: Duration = Duration::from_millis(20);

/// State that can be rebuilt from its default and the changes made since.
pub trait Journaled: Default {
    type Changes: Serialize + DeserializeOwned;

    /// What has changed since the last call. What was replayed counts as changed.
    fn take_changes(&mut self) -> Self::Changes;

    fn replay(&mut self, changes: Self::Changes);
}

pub struct Journal {
    /// How many changes were made to the world, and how many of those are on disk.
    changed: watch::Sender<u64>,
    saved: watch::Sender<u64>,
    writer: Mutex<Writer>,
}

impl Journal {
    /// Replays the journal in `dir`, and starts it afresh with one line that holds the outcome.
    pub fn open(dir: &Path) -> anyhow::Result<(Self, World)> {
        let path = dir.join(FILE);
        let mut world =
            replay(&path).with_context(|| format!("cannot resume from {}", path.display()))?;
        files::replace(&path, &line(&world.take_changes())?)?;
        let file = File::options().append(true).open(&path)?;
        let writer = Mutex::new(Writer { file, unwritten: Vec::new() });
        Ok((Self { changed: watch::Sender::new(0), saved: watch::Sender::new(0), writer }, world))
    }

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

fn replay(path: &Path) -> anyhow::Result<World> {
    let mut world = World::default();
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(world),
        opened => BufReader::new(opened?),
    };
    let mut line = Vec::new();
    // A line without its end is one that a kill cut short.
    while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        world.replay(serde_json::from_slice(&line)?);
        line.clear();
    }
    world.reindex();
    Ok(world)
}

fn line(changes: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(changes)?;
    line.push(b'\n');
    Ok(line)
}

struct Writer {
    file: File,
    /// What a failed write left over. It goes first, so that a full disk leaves no gap.
    unwritten: Vec<u8>,
}

impl Writer {
    fn append(&mut self, line: &[u8]) -> std::io::Result<()> {
        self.unwritten.extend_from_slice(line);
        while !self.unwritten.is_empty() {
            let written = self.file.write(&self.unwritten)?;
            self.unwritten.drain(..written);
        }
        Ok(())
    }
}

pub async fn save(site: &Arc<Site>) -> anyhow::Result<()> {
    site.spawn_blocking(|site| {
        // Held from the start, so that lines land in the order of their changes.
        let mut writer = site.journal.writer.lock();
        let changed = *site.journal.changed.borrow();
        writer.append(&line(&site.take_changes())?).context("cannot write the journal")?;
        site.journal.saved.send_replace(changed);
        Ok(())
    })
    .await?
}

/// Saves after each change, merging those that come close together.
pub async fn keep_current(site: Arc<Site>) {
    loop {
        site.journal.unsaved().await;
        if let Err(error) = save(&site).await {
            tracing::error!("cannot save the simulator's state: {error:#}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        tokio::time::sleep(PAUSE).await;
    }
}
