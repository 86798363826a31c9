//! What every write does: it commits with its event, and then tells whoever is waiting.

use std::{collections::BTreeSet, sync::Arc};

use store::{Result, Transaction, outbox};

use crate::{
    Change, Record, Resource,
    record::Addressed,
    signals::Signals,
    storage::{Due, Storage},
};

#[derive(Clone)]
pub(crate) struct Table<R, D> {
    pub(crate) db: D,
    pub(crate) signals: Arc<Signals<R>>,
}

impl<R: Resource, D: Storage> Table<R, D> {
    pub(crate) fn new(db: D) -> Self {
        Self { db, signals: Arc::default() }
    }

    pub(crate) async fn insert(&self, tx: &mut D::Tx, records: &[Record<R>]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        self.db.insert(tx, records).await?;
        let events: Vec<_> = records.iter().flat_map(|record| record.events(None)).collect();
        self.append(tx, &events).await?;

        let due: Vec<_> = records.iter().filter_map(|it| Some(Due::of(it, it.due_at()?))).collect();
        let signals = Arc::clone(&self.signals);
        tx.after_commit(move || signals.wake(due));
        Ok(())
    }

    async fn append(&self, tx: &mut D::Tx, events: &[Addressed]) -> Result<()> {
        for consumer in BTreeSet::from_iter(events.iter().flat_map(|(_, consumers)| *consumers)) {
            let its = events.iter().filter(|(_, consumers)| consumers.contains(consumer));
            let its: Vec<_> = its.map(|(event, _)| event.clone()).collect();
            outbox::append(&self.db, tx, &[*consumer], &its).await?;
        }
        Ok(())
    }

    /// Says of each change whether its conditions held. The others are left out.
    pub(crate) async fn write(&self, tx: &mut D::Tx, changes: &[&Change<R>]) -> Result<Vec<bool>> {
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        let writes: Vec<_> = changes.iter().map(|change| &change.write).collect();
        let written = self.db.write(tx, &writes).await?;

        let (mut events, mut due, mut news) = (Vec::new(), Vec::new(), Vec::new());
        for (change, _) in changes.iter().zip(&written).filter(|(_, written)| **written) {
            let Some(record) = &change.write.record else { continue };
            events.extend(change.events.clone());
            due.extend(change.write.writer.wakes_at().map(|at| Due::of(record, at)));
            news.push((Arc::clone(record), change.entered));
        }
        self.append(tx, &events).await?;

        let signals = Arc::clone(&self.signals);
        tx.after_commit(move || {
            signals.wake(due);
            for (record, entered) in news {
                let (id, correlation_id) = (record.id(), &record.origin.correlation_id);
                if let Some(phase) = entered {
                    tracing::info!(kind = R::KIND, id, phase, %correlation_id, "entered a phase");
                }
                signals.changed(id, Arc::clone(&record));
            }
        });
        Ok(written)
    }
}
