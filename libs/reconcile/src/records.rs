use std::{collections::HashMap, marker::PhantomData, slice, sync::Arc, time::Duration};

use store::{Batcher, Error, Pace, Result};
use tokio::time::{Instant, timeout};

use crate::{
    Change, Record, Resource,
    batches::{Creations, Nudges, Reads, Saves},
    storage::Storage,
    table::Table,
};

/// How long [`Records::wait_for`] holds a caller.
const PATIENCE: Duration = Duration::from_secs(2);
/// Another replica's commits wake nobody here, so a waiter also looks this often.
const RECHECK: Duration = Duration::from_millis(500);

/// The stored resources of one kind. Every write through it commits with its event and wakes the
/// loop. Services add their own queries on [`Records::db`].
///
/// The methods that take no transaction share their query or commit with concurrent callers.
#[derive(Clone)]
pub struct Records<R: Resource, D: Storage> {
    pub(crate) table: Table<R, D>,
    reads: Batcher<Reads<R, D>>,
    unhurried_reads: Batcher<Reads<R, D>>,
    creations: Batcher<Creations<R, D>>,
    saves: Batcher<Saves<R, D>>,
    nudges: Batcher<Nudges<R, D>>,
}

impl<R: Resource, D: Storage> Records<R, D> {
    /// Open each kind once in a process, and clone the handle.
    pub async fn open(db: &D) -> Result<Self> {
        db.prepare::<R>().await?;
        let table = Table::new(db.clone());
        Ok(Self {
            reads: Batcher::start(Pace::Urgent, Reads(db.clone(), PhantomData)),
            unhurried_reads: Batcher::start(Pace::Unhurried, Reads(db.clone(), PhantomData)),
            creations: Batcher::start(Pace::Urgent, Creations(table.clone())),
            saves: Batcher::start(Pace::Unhurried, Saves(table.clone())),
            nudges: Batcher::start(Pace::Unhurried, Nudges(table.clone())),
            table,
        })
    }

    pub fn db(&self) -> &D {
        &self.table.db
    }

    /// Reads a record whoever owns it. A user's request needs a function that takes its scope.
    pub async fn get(&self, id: &R::Id) -> Result<Option<Record<R>>> {
        self.reads.submit(id.as_ref().to_owned()).await
    }

    /// Like [`Self::get`], for work that no user waits on.
    pub async fn get_unhurried(&self, id: &R::Id) -> Result<Option<Record<R>>> {
        self.unhurried_reads.submit(id.as_ref().to_owned()).await
    }

    /// Reads a record in order to update it.
    pub async fn get_in(&self, tx: &mut D::Tx, id: &R::Id) -> Result<Option<Record<R>>> {
        Ok(self.db().load(Some(tx), &[id.as_ref().to_owned()]).await?.pop())
    }

    /// Reads those of the records that exist, by id, in order to update them.
    pub async fn get_all_in(
        &self,
        tx: &mut D::Tx,
        ids: &[&R::Id],
    ) -> Result<HashMap<String, Record<R>>> {
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let ids: Vec<_> = ids.iter().map(|id| id.as_ref().to_owned()).collect();
        let found: Vec<Record<R>> = self.db().load(Some(tx), &ids).await?;
        Ok(found.into_iter().map(|record| (record.id().to_owned(), record)).collect())
    }

    /// Stores a new resource in a commit of its own.
    pub async fn create(&self, resource: R) -> Result<()> {
        self.creations.submit(Record::new(resource)).await
    }

    pub async fn insert(&self, tx: &mut D::Tx, resource: R) -> Result<Record<R>> {
        let record = Record::new(resource);
        self.insert_all(tx, slice::from_ref(&record)).await?;
        Ok(record)
    }

    pub async fn insert_all(&self, tx: &mut D::Tx, records: &[Record<R>]) -> Result<()> {
        self.table.insert(tx, records).await
    }

    /// Writes a change in a commit of its own. Fails as contended if the record changed meanwhile.
    pub async fn save(&self, change: Change<R>) -> Result<()> {
        self.saves.submit(change).await?.then_some(()).ok_or(Error::Contended)
    }

    /// Writes [a change](Record::change), and returns the new version.
    pub async fn update(
        &self,
        tx: &mut D::Tx,
        before: &Record<R>,
        change: impl FnOnce(&mut R),
    ) -> Result<Record<R>> {
        let (change, after) = before.changed(change);
        self.update_all(tx, &[change]).await?;
        Ok(Arc::unwrap_or_clone(after))
    }

    /// Fails as contended if any of the records changed meanwhile.
    pub async fn update_all(&self, tx: &mut D::Tx, changes: &[Change<R>]) -> Result<()> {
        let written = self.table.write(tx, &Vec::from_iter(changes)).await?;
        if written.contains(&false) { Err(Error::Contended) } else { Ok(()) }
    }

    /// Makes a resource due without changing it. A step under way commits, and another follows.
    pub async fn nudge(&self, id: &R::Id) -> Result<()> {
        store::retry(|| self.nudges.submit(id.as_ref().to_owned())).await
    }

    /// Has this replica's loop leave most of the store to callers, who are queueing for it. Accepted
    /// work can wait a moment, and they cannot.
    pub fn give_way(&self) {
        *self.table.signals.rushed_at.lock() = Some(Instant::now());
    }

    /// Waits a moment for a record to be `ready`, and returns it as it then is. This lets a caller
    /// in another service learn of progress at once, without polling hard.
    pub async fn wait_for(
        &self,
        id: &R::Id,
        ready: impl Fn(&R) -> bool,
    ) -> Result<Option<Record<R>>> {
        let give_up_at = Instant::now() + PATIENCE;
        let mut watcher = self.table.signals.watch(id.as_ref());
        let Some(mut record) = self.get_unhurried(id).await? else { return Ok(None) };
        while !ready(&record.resource) && Instant::now() < give_up_at {
            let seen = match timeout(RECHECK, watcher.changes.changed()).await {
                Ok(_) => watcher.changes.borrow_and_update().as_deref().cloned(),
                Err(_) => self.get_unhurried(id).await?,
            };
            let Some(seen) = seen else { return Ok(None) };
            if seen.version > record.version {
                record = seen;
            }
        }
        Ok(Some(record))
    }
}
