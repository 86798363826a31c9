use std::{collections::HashMap, marker::PhantomData, sync::Arc, time::Duration};

use mesh::context::Origin;
use parking_lot::Mutex;
use store::{Error, Result, Transaction, outbox};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use crate::{
    Record, Resource,
    storage::{Storage, Writer},
};

/// How long [`Records::wait_for`] holds a caller.
const PATIENCE: Duration = Duration::from_secs(2);
/// Another replica's commits wake nobody here, so a waiter also looks this often.
const RECHECK: Duration = Duration::from_millis(500);

/// The stored resources of one kind. Every write through it commits with its event and wakes the
/// loop. Services add their own queries on [`Records::db`].
pub struct Records<R, D> {
    db: D,
    pub(crate) signals: Arc<Signals>,
    kind: PhantomData<fn() -> R>,
}

#[derive(Default)]
pub(crate) struct Signals {
    /// There may be work. It carries nothing, so a wake-up and a restart take the same path.
    pub(crate) work: Notify,
    watched: Mutex<HashMap<String, watch::Sender<()>>>,
}

impl<R, D: Clone> Clone for Records<R, D> {
    fn clone(&self) -> Self {
        Self { db: self.db.clone(), signals: Arc::clone(&self.signals), kind: PhantomData }
    }
}

impl<R: Resource, D: Storage> Records<R, D> {
    /// Open each kind once in a process, and clone the handle.
    pub async fn open(db: &D) -> Result<Self> {
        db.prepare::<R>().await?;
        Ok(Self { db: db.clone(), signals: Arc::default(), kind: PhantomData })
    }

    pub fn db(&self) -> &D {
        &self.db
    }

    /// Reads a record whoever owns it. A user's request needs a query that takes its scope.
    pub async fn get(&self, id: &R::Id) -> Result<Option<Record<R>>> {
        self.db.load(None, id.as_ref()).await
    }

    /// Reads a record in order to update it.
    pub async fn get_in(&self, tx: &mut D::Tx, id: &R::Id) -> Result<Option<Record<R>>> {
        self.db.load(Some(tx), id.as_ref()).await
    }

    /// Stores a new resource, due at once.
    pub async fn insert(&self, tx: &mut D::Tx, resource: R) -> Result<Record<R>> {
        let inserted = self.insert_all(tx, vec![resource]).await?.pop();
        inserted.ok_or_else(|| Error::broken("an insert returned nothing"))
    }

    pub async fn insert_all(&self, tx: &mut D::Tx, resources: Vec<R>) -> Result<Vec<Record<R>>> {
        let records: Vec<_> = resources.into_iter().map(Record::new).collect();
        if !records.is_empty() {
            self.db.insert(tx, &records).await?;
            let events: Vec<_> = records.iter().filter_map(|record| record.event(None)).collect();
            outbox::append(&self.db, tx, R::CONSUMERS, &events).await?;
            self.wake_after(tx);
        }
        Ok(records)
    }

    /// Records a change to what is wanted, and makes the resource due. A step under way is
    /// discarded. Fails as contended unless `before` is still the latest version.
    pub async fn update(
        &self,
        tx: &mut D::Tx,
        before: &Record<R>,
        change: impl FnOnce(&mut R),
    ) -> Result<Record<R>> {
        let mut resource = before.resource.clone();
        change(&mut resource);
        let after = Record { origin: Origin::current(), ..before.succeed(resource) };
        if !self.write(tx, before, &after, Writer::Handler).await? {
            return Err(Error::Contended);
        }
        self.wake_after(tx);
        Ok(after)
    }

    /// Makes a resource due without changing it. A step under way commits, and another follows.
    pub async fn nudge(&self, id: &R::Id) -> Result<()> {
        self.db.nudge::<R>(id.as_ref()).await?;
        self.signals.work.notify_one();
        Ok(())
    }

    /// Waits a moment for a record to be `ready`, and returns it as it then is. This lets a caller
    /// in another service learn of progress at once, without polling hard.
    pub async fn wait_for(
        &self,
        id: &R::Id,
        ready: impl Fn(&R) -> bool,
    ) -> Result<Option<Record<R>>> {
        let give_up_at = Instant::now() + PATIENCE;
        let mut watcher = Watcher::new(&self.signals, id.as_ref());
        loop {
            match self.get(id).await? {
                Some(record) if !ready(&record.resource) && Instant::now() < give_up_at => {
                    let _ = tokio::time::timeout(RECHECK, watcher.changes.changed()).await;
                }
                record => return Ok(record),
            }
        }
    }

    pub(crate) async fn write(
        &self,
        tx: &mut D::Tx,
        before: &Record<R>,
        after: &Record<R>,
        writer: Writer<'_>,
    ) -> Result<bool> {
        if !self.db.replace(tx, before.version, after, writer).await? {
            return Ok(false);
        }
        let event = after.event(Some(&before.resource));
        outbox::append(&self.db, tx, R::CONSUMERS, event.as_slice()).await?;

        let (signals, id) = (Arc::clone(&self.signals), after.id().to_owned());
        let entered = Some(after.resource.phase()).filter(|&new| new != before.resource.phase());
        tx.after_commit(move || {
            if let Some(phase) = entered {
                tracing::info!(kind = R::KIND, id, phase, "entered a phase");
            }
            if let Some(watchers) = signals.watched.lock().get(&id) {
                watchers.send_replace(());
            }
        });
        Ok(true)
    }

    fn wake_after(&self, tx: &mut D::Tx) {
        let signals = Arc::clone(&self.signals);
        tx.after_commit(move || signals.work.notify_one());
    }
}

/// Hears this process's commits to one record, for as long as it lives.
struct Watcher<'a> {
    signals: &'a Signals,
    id: &'a str,
    changes: watch::Receiver<()>,
}

impl<'a> Watcher<'a> {
    fn new(signals: &'a Signals, id: &'a str) -> Self {
        let changes = signals.watched.lock().entry(id.to_owned()).or_default().subscribe();
        Self { signals, id, changes }
    }
}

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        let mut watched = self.signals.watched.lock();
        if watched.get(self.id).is_some_and(|watchers| watchers.receiver_count() == 1) {
            watched.remove(self.id);
        }
    }
}
