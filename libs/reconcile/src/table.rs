//! What every write does: it commits with its event, and then tells whoever is waiting.

use std::sync::Arc;

use store::{Result, Transaction, outbox};

use crate::{
    Change, Record, Resource,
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
        let events: Vec<_> = records.iter().filter_map(|record| record.event(None)).collect();
        outbox::append(&self.db, tx, R::CONSUMERS, &events).await?;

        let due: Vec<_> = records.iter().filter_map(|it| Some(Due::of(it, it.due_at()?))).collect();
        let signals = Arc::clone(&self.signals);
        tx.after_commit(move || signals.wake(due));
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
            events.extend(change.event.clone());
            due.extend(change.write.writer.wakes_at().map(|at| Due::of(record, at)));
            news.push((Arc::clone(record), change.entered));
        }
        outbox::append(&self.db, tx, R::CONSUMERS, &events).await?;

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
