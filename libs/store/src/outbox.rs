//! Events commit with the change that they announce, and are then relayed to each consumer.
//!
//! An entry is pending until its consumer has it; a cursor would skip transactions that commit
//! late. Replicas need no turn-taking: each sends the oldest entries in order, and consumers ignore
//! an event that they already have.

use std::time::Duration;

use domain::Service;
use mesh::{Mesh, retry::Policy};
use prost::Message;
use proto::events::v1::{DeliverRequest, Event, event_service_client::EventServiceClient};

use crate::{Database, Error, Result, Transaction};

/// Takes the burst that follows a fabric deploy at once.
const BATCH: u32 = 512;
/// A consumer refuses a message over 4 MiB, and would be sent the same one for ever.
const BATCH_BYTES: usize = 3 << 20;
/// Finds what another replica left behind.
const SWEEP: Duration = Duration::from_secs(2);

pub async fn append<D: Database>(
    db: &D,
    tx: &mut D::Tx,
    consumers: &[Service],
    events: &[Event],
) -> Result<()> {
    if events.is_empty() {
        return Ok(());
    }
    let events: Vec<_> = events.iter().map(Message::encode_to_vec).collect();
    for &consumer in consumers {
        db.append_events(tx, consumer, &events).await?;
    }
    let signal = db.outbox_signal().clone();
    tx.after_commit(move || signal.send_replace(()));
    Ok(())
}

/// Starts one relay per consumer, so that a consumer that is down delays no other.
pub fn start<D: Database>(mesh: &mut Mesh, db: &D, consumers: &[Service]) -> anyhow::Result<()> {
    for &consumer in consumers {
        let client = EventServiceClient::new(mesh.channel(consumer)?);
        let deliver = move |events| {
            let mut client = client.clone();
            async move { Ok(client.deliver(DeliverRequest { events }).await.map(drop)?) }
        };
        mesh.spawn("the outbox", relay(db.clone(), consumer, deliver));
    }
    Ok(())
}

/// Hands a consumer its events, oldest first, for ever.
pub async fn relay<F>(
    db: impl Database,
    consumer: Service,
    deliver: impl Fn(Vec<Event>) -> F,
) -> anyhow::Result<()>
where
    F: Future<Output = domain::Result<()>>,
{
    let mut appended = db.outbox_signal().subscribe();
    let mut failures = 0;
    loop {
        appended.mark_unchanged();
        match relay_batch(&db, consumer, &deliver).await {
            Ok(more) => {
                failures = 0;
                if !more {
                    let _ = tokio::time::timeout(SWEEP, appended.changed()).await;
                }
            }
            Err(error) => {
                tracing::warn!(%consumer, error = domain::chain(&error), "cannot relay events");
                failures += 1;
                tokio::time::sleep(Policy::OUTBOX.backoff(failures)).await;
            }
        }
    }
}

/// Says whether more may be pending.
async fn relay_batch<F>(
    db: &impl Database,
    consumer: Service,
    deliver: impl Fn(Vec<Event>) -> F,
) -> Result<bool>
where
    F: Future<Output = domain::Result<()>>,
{
    let mut pending = db.pending_events(consumer, BATCH).await?;
    let sizes = pending.iter().scan(0, |bytes, (_, event)| {
        *bytes += event.len();
        Some(*bytes)
    });
    let fitting = sizes.take_while(|&bytes| bytes <= BATCH_BYTES).count().max(1);
    let more = fitting < pending.len() || pending.len() == BATCH as usize;
    pending.truncate(fitting);

    let (entries, encoded): (Vec<_>, Vec<_>) = pending.into_iter().unzip();
    let events: Result<Vec<_>, _> = encoded.iter().map(|bytes| Event::decode(&**bytes)).collect();
    let events = events.map_err(Error::broken)?;

    let oldest = events.first().and_then(|event| proto::time::decode(event.time?));
    let lag = oldest.map_or(0.0, |time| (domain::time::now() - time).as_seconds_f64());
    metrics::gauge!("gpuaas_outbox_lag_seconds", "consumer" => consumer.name()).set(lag);

    if !events.is_empty() {
        deliver(events).await?;
        db.remove_events(&entries).await?;
    }
    Ok(more)
}
