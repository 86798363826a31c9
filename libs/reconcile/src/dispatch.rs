//! Finds due records, and gives each to a worker.

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use domain::time;
use mesh::Mesh;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{Config, Records, Resource, Workflow, storage::Storage, worker::Worker};

/// Runs the loop for one kind of resource as part of a service.
pub fn start<W: Workflow>(
    mesh: &mut Mesh,
    config: Config,
    records: &Records<W::Resource, W::Database>,
    workflow: W,
) {
    let running = run(config, records.clone(), workflow, mesh.shutdown());
    mesh.spawn_graceful(W::Resource::KIND, running);
}

/// Runs the loop until `shutdown`, then lets each step finish and hands its record over.
pub async fn run<W: Workflow>(
    config: Config,
    records: Records<W::Resource, W::Database>,
    workflow: W,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let second = Duration::from_secs(1);
    ensure!(config.claim >= second, "bad setting `reconcile.claim`: must be at least 1s");
    ensure!(!config.sweep.is_zero(), "bad setting `reconcile.sweep`: must be more than 0s");

    let workflow = Arc::new(workflow);
    let mut workers = JoinSet::new();
    while !shutdown.is_cancelled() {
        let mut nap = config.sweep;
        if workers.len() < config.workers.get() {
            match Worker::claim_next(&workflow, &records, config.claim).await {
                Ok(Some(worker)) => {
                    workers.spawn(worker.run(shutdown.clone()));
                    continue;
                }
                Ok(None) => nap = until_next_due(&records).await.unwrap_or(nap).min(nap),
                Err(error) => {
                    let (kind, error) = (W::Resource::KIND, domain::chain(&error));
                    tracing::warn!(kind, error, "cannot look for work");
                }
            }
        }
        tokio::select! {
            () = records.signals.work.notified() => {}
            () = tokio::time::sleep(nap) => {}
            () = shutdown.cancelled() => {}
            // A worker that ends frees a place, and may have scheduled its record. A panic in one
            // takes the service down, where it cannot be missed.
            Some(ended) = workers.join_next() => ended?,
        }
        while let Some(ended) = workers.try_join_next() {
            ended?;
        }
    }
    while workers.join_next().await.is_some() {}
    Ok(())
}

async fn until_next_due<R: Resource, D: Storage>(records: &Records<R, D>) -> Option<Duration> {
    let due_at = records.db().next_due::<R>().await.ok()??;
    // A record may look due and yet be locked by a transaction, so never spin.
    Some((due_at - time::now()).to_std().unwrap_or_default().max(Duration::from_millis(5)))
}
