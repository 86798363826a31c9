//! Reads what any replica has changed, and streams it to every other process.

use std::{convert::Infallible, sync::Arc, time::Duration};

use domain::Result;
use futures::{Stream, stream};
use mesh::trust::{HEARTBEAT, Trust};
use proto::site::v1 as api;
use store::{Database, Transaction};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Ca, Present};
use crate::store::{
    hierarchy,
    lineages::{self, Target},
};

/// A reading is repeated this often without a change, which drops the revocations that have expired.
const FULL_READING: Duration = Duration::from_mins(10);

impl Ca {
    /// Returns how many certificates that ended.
    pub(crate) async fn revoke(&self, target: Target<'_>, reason: &str) -> Result<u32> {
        let mut tx = self.db.begin().await?;
        let count = lineages::revoke(&mut tx, target, reason).await?;
        tx.commit().await?;
        self.catch_up().await;
        Ok(count)
    }

    /// After a change of our own. Should this fail, the next regular reading makes up for it.
    pub(crate) async fn catch_up(&self) {
        let _ = self.refresh().await;
    }

    async fn refresh(&self) -> Result<()> {
        let _turn = self.reading.lock().await;
        let (last, version) = (self.present(), hierarchy::version(self.db.pool()).await?);
        let same = version == Some(last.trust.version) && last.read_at.elapsed() < FULL_READING;
        self.present.send_replace(if same { last } else { Present::read(&self.db).await? });
        Ok(())
    }

    pub(crate) async fn poll(self: Arc<Self>) -> Infallible {
        let mut failing = false;
        loop {
            sleep(HEARTBEAT).await;
            let outcome = self.refresh().await;
            if let (Err(error), false) = (&outcome, failing) {
                tracing::warn!(error = domain::chain(error), "cannot read the CA");
            }
            failing = outcome.is_err();
        }
    }

    /// This process follows like any other.
    pub(crate) async fn inform(self: Arc<Self>, own: Trust) -> Infallible {
        let mut readings = self.present.subscribe();
        let mut told: Option<Arc<Present>> = None;
        loop {
            let present = Arc::clone(&readings.borrow_and_update());
            if told.replace(Arc::clone(&present)).is_none_or(|told| !Arc::ptr_eq(&told, &present)) {
                own.learn(present.trust.clone());
            }
            // `self` holds the sender, so the channel stays open.
            let _ = readings.changed().await;
        }
    }

    /// Yields `None` at a reading that brought nothing new.
    pub(crate) fn follow(
        &self,
        shutdown: CancellationToken,
    ) -> impl Stream<Item = Option<api::Trust>> + use<> {
        let mut readings = self.present.subscribe();
        readings.mark_changed();
        let start = (readings, None::<Arc<Present>>, shutdown);
        stream::unfold(start, |(mut readings, sent, shutdown)| async move {
            shutdown.run_until_cancelled(readings.changed()).await?.ok()?;
            let present = Arc::clone(&readings.borrow_and_update());
            let is_news = sent.is_none_or(|sent| !Arc::ptr_eq(&sent, &present));
            let trust = is_news.then(|| present.trust.clone());
            Some((trust, (readings, Some(present), shutdown)))
        })
    }
}
