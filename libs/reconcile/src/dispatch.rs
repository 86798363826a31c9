//! Finds due records, and gives each to a worker.

use std::time::Duration;

use anyhow::ensure;
use domain::time;
use mesh::Mesh;
use tokio::{
    sync::{Notify, broadcast::error::RecvError},
    task::JoinSet,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Config, Records, Resource, Workflow, agenda::Agenda, sabotage::Sabotaged, storage::Storage,
    table::Table, worker::Crew,
};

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
    #[cfg(feature = "sabotage")]
    config.saboteur.map_or(Ok(()), crate::sabotage::admit)?;

    let workflow = Sabotaged::new(workflow).await;
    let crew = Crew::new(workflow, &records.table, config.claim, shutdown.clone());
    let mut wake_ups = records.table.signals.wake_ups();
    let lost_track = Notify::new();
    let mut sweeping = Box::pin(sweep(&records.table, config.sweep, &lost_track));
    let mut counting = Box::pin(count_overdue(&records.table));
    let backlog = metrics::gauge!("gpuaas_records_waiting", "kind" => W::Resource::KIND);

    let (mut agenda, mut workers) = (Agenda::default(), JoinSet::new());
    while !shutdown.is_cancelled() {
        let now = time::now();
        agenda.advance(now);
        let (room, grows_in) = room(&config, *records.table.signals.rushed_at.lock());
        while workers.len() < room
            && let Some(id) = agenda.take()
        {
            let crew = crew.clone();
            workers.spawn(async move { (crew.attend(&id).await, id) });
        }
        backlog.set(agenda.backlog() as f64);

        let nap = agenda.next_at().and_then(|at| (at - now).to_std().ok());
        let nap = nap.into_iter().chain(grows_in).min();
        let due = tokio::select! {
            woken = wake_ups.recv() => match woken {
                Ok(due) => due.to_vec(),
                Err(RecvError::Lagged(_) | RecvError::Closed) => {
                    lost_track.notify_one();
                    continue;
                }
            },
            // A panic in a worker takes the service down, where it cannot be missed.
            Some(ended) = workers.join_next() => {
                let (due, id) = ended?;
                agenda.give_back(id);
                Vec::from_iter(due)
            }
            never = &mut sweeping => never,
            never = &mut counting => never,
            () = tokio::time::sleep(nap.unwrap_or_default()), if nap.is_some() => continue,
            () = shutdown.cancelled() => break,
        };
        // What is further off may change before then, and a later sweep finds it in time.
        let horizon = time::now() + config.sweep;
        due.into_iter().filter(|due| due.at <= horizon).for_each(|due| agenda.add(due));
    }
    while workers.join_next().await.is_some() {}
    Ok(())
}

/// How many workers there may be, and how soon more. After a rush they double each second, since
/// taking up the whole backlog at once would cause the next.
fn room(config: &Config, rushed_at: Option<Instant>) -> (usize, Option<Duration>) {
    let (all, fewest) = (config.workers.get(), config.workers_in_a_rush.get());
    let Some(calm) = rushed_at.map(|at| at.elapsed()) else { return (all, None) };
    let room = fewest.saturating_mul(1 << calm.as_secs().min(20));
    let next_second = Duration::from_secs(calm.as_secs() + 1) - calm;
    if room < all { (room, Some(next_second)) } else { (all, None) }
}

/// Finds what comes due before the next sweep, whichever replica left or scheduled it.
async fn sweep<R: Resource, D: Storage, Never>(
    table: &Table<R, D>,
    interval: Duration,
    at_once: &Notify,
) -> Never {
    loop {
        match table.db.due::<R>(time::now() + interval).await {
            Ok(due) => table.signals.wake(due),
            Err(error) => {
                let error = domain::chain(&error);
                tracing::warn!(kind = R::KIND, error, "cannot look for work");
            }
        }
        let _ = tokio::time::timeout(interval, at_once.notified()).await;
    }
}

/// Teardown never gives up, so only this shows that it has outlasted its deadline.
async fn count_overdue<R: Resource, D: Storage, Never>(table: &Table<R, D>) -> Never {
    let gauge = metrics::gauge!("gpuaas_records_overdue", "kind" => R::KIND);
    loop {
        if let Ok(count) = table.db.overdue::<R>(time::now()).await {
            gauge.set(count as f64);
        }
        tokio::time::sleep(Duration::from_secs(15)).await;
    }
}
