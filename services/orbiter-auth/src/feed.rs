//! Reads what has been revoked, on any replica, and streams it to every other process.

use std::{sync::Arc, time::Duration};

use futures::{Stream, stream};
use mesh::revocations::HEARTBEAT;
use proto::auth::v1::{Revocations, WatchRevocationsResponse};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    signing::{Purpose, SigningKeys},
    store::Store,
};

/// How long another replica's revocation can go unnoticed.
const POLL: Duration = HEARTBEAT;

/// Marked at every reading, changed or not. So a replica that cannot read falls silent, and its
/// followers turn to another.
#[derive(Clone, Default)]
pub struct Feed(watch::Sender<Option<Arc<Revocations>>>);

impl Feed {
    pub async fn run(self, store: Store) -> anyhow::Result<()> {
        let mut own = store.own_revocations();
        let mut failing = false;
        loop {
            let read = async {
                let keys = SigningKeys::published(store.db().pool(), Purpose::Passports).await?;
                Ok::<_, store::Error>(Revocations { epochs: store.recent_epochs().await?, keys })
            };
            let outcome = read.await.map(|present| self.0.send_replace(Some(Arc::new(present))));
            if let (Err(error), false) = (&outcome, failing) {
                tracing::warn!(error = domain::chain(error), "cannot read revocations");
            }
            failing = outcome.is_err();
            let _ = timeout(POLL, own.changed()).await;
        }
    }

    pub(crate) fn latest(&self) -> Option<Arc<Revocations>> {
        self.0.borrow().clone()
    }

    pub(crate) fn follow(
        &self,
        shutdown: CancellationToken,
    ) -> impl Stream<Item = WatchRevocationsResponse> + use<> {
        // It begins with the next reading, since the last may be from before the database went away.
        let readings = self.0.subscribe();
        stream::unfold((readings, None, shutdown), |(mut readings, sent, shutdown)| async move {
            shutdown.run_until_cancelled(readings.changed()).await?.ok()?;
            let present = readings.borrow_and_update().clone();
            let revocations = present.as_deref().filter(|_| present != sent).cloned();
            Some((WatchRevocationsResponse { revocations }, (readings, present, shutdown)))
        })
    }
}
