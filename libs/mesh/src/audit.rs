//! A service's side of the audit log, which orbiter-auth keeps.
//!
//! A change is noted before its handler runs and again afterwards, in the service's own database.
//! So no crash and no outage of orbiter-auth leaves a change without a record.

mod call;
mod fields;

use std::{
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use domain::{Error, EventId, Result, Service, time};
use prost::{Message, Name};
use proto::{
    auth::v1::{AuditEntry, AuditKind},
    events::v1::Event,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

pub(crate) use self::call::Call;
use crate::{Peer, context::Origin, retry::Policy};

/// The type of the event before a change. If none follows it, the change's result is unknown.
pub const BEGUN: &str = "audit.begun";
pub const ENDED: &str = "audit.ended";
pub const OK: &str = "OK";

const MAX_WAITING: usize = 16_384;
const BATCH: usize = 512;
/// Entries gather for this long, so that a busy service pays for few writes.
const GATHER: Duration = Duration::from_millis(100);
/// Anyone can cause a refusal. Past this many in a second, those of strangers are only counted.
const STRANGERS_PER_SECOND: u32 = 200;

/// Makes events durable, or fails.
pub type Sink =
    Box<dyn Fn(Vec<Event>) -> Pin<Box<dyn Future<Output = Result<()>> + Send>> + Send + Sync>;

#[derive(Clone)]
pub struct Trail(Arc<Shared>);

struct Shared {
    service: Service,
    sink: OnceLock<Sink>,
    queue: mpsc::Sender<Event>,
    /// When the present second began, and how many strangers it has seen.
    strangers: parking_lot::Mutex<(Instant, u32)>,
    unrecorded: AtomicU64,
}

/// An entry for the request at hand, with the result `OK`.
pub fn entry(service: Service, kind: AuditKind, action: &str) -> AuditEntry {
    AuditEntry {
        entry_id: EventId::generate().into(),
        time: Some(proto::time::encode(time::now())),
        kind: kind.into(),
        action: action.to_owned(),
        service: service.to_string(),
        result: OK.to_owned(),
        correlation_id: Origin::current().correlation_id.into(),
        ..AuditEntry::default()
    }
}

/// `kind` is [`BEGUN`] or [`ENDED`].
pub fn event(kind: &str, entry: &AuditEntry) -> Event {
    let data = prost_types::Any { type_url: AuditEntry::type_url(), value: entry.encode_to_vec() };
    Event {
        event_id: EventId::generate().into(),
        r#type: kind.to_owned(),
        time: Some(proto::time::encode(time::now())),
        source: entry.service.clone(),
        resource_id: entry.entry_id.clone(),
        correlation_id: entry.correlation_id.clone(),
        data: Some(data),
        ..Event::default()
    }
}

impl Trail {
    pub(crate) fn new(service: Service) -> (Self, mpsc::Receiver<Event>) {
        let (queue, waiting) = mpsc::channel(MAX_WAITING);
        let strangers = (Instant::now(), 0).into();
        let shared =
            Shared { service, sink: OnceLock::new(), queue, strangers, unrecorded: 0.into() };
        (Self(Arc::new(shared)), waiting)
    }

    /// Says where entries go. Only the first call counts.
    pub fn write_to(&self, sink: Sink) {
        let _ = self.0.sink.set(sink);
    }

    pub(crate) fn has_sink(&self) -> bool {
        self.0.sink.get().is_some()
    }

    pub fn entry(&self, kind: AuditKind, action: &str) -> AuditEntry {
        entry(self.0.service, kind, action)
    }

    /// For a caller that is known by its connection alone.
    pub fn entry_of(&self, peer: &Peer, kind: AuditKind, action: &str) -> AuditEntry {
        AuditEntry {
            source_address: peer.source_address(),
            peer: peer.identity.as_ref().map(ToString::to_string).unwrap_or_default(),
            ..self.entry(kind, action)
        }
    }

    /// Returns once the entry is durable.
    pub async fn commit(&self, kind: &str, entry: &AuditEntry) -> Result<()> {
        self.store(vec![event(kind, entry)]).await
    }

    /// Records an entry in a moment. What a flood leaves no room for is counted in one entry.
    pub fn note(&self, entry: &AuditEntry) {
        let admitted = !entry.actor_id.is_empty() || self.admits_stranger();
        if !admitted || self.0.queue.try_send(event(ENDED, entry)).is_err() {
            self.0.unrecorded.fetch_add(1, Ordering::Relaxed);
            metrics::counter!("gpuaas_audit_entries_only_counted_total").increment(1);
        }
    }

    fn admits_stranger(&self) -> bool {
        let (since, seen) = &mut *self.0.strangers.lock();
        if since.elapsed() >= Duration::from_secs(1) {
            (*since, *seen) = (Instant::now(), 0);
        }
        *seen = seen.saturating_add(1);
        *seen <= STRANGERS_PER_SECOND
    }

    async fn store(&self, events: Vec<Event>) -> Result<()> {
        let sink = self.0.sink.get().ok_or_else(|| Error::internal("the audit trail has no sink"));
        sink?(events).await
    }

    /// Writes what was noted, until `finished` and the queue is empty.
    pub(crate) async fn write(
        self,
        mut waiting: mpsc::Receiver<Event>,
        finished: CancellationToken,
    ) {
        loop {
            let mut events = Vec::new();
            if waiting.is_empty() && self.0.unrecorded.load(Ordering::Relaxed) == 0 {
                tokio::select! {
                    _ = waiting.recv_many(&mut events, BATCH) => {}
                    () = finished.cancelled() => return,
                }
            }
            if waiting.len() < BATCH {
                sleep(GATHER).await;
            }
            events.extend(std::iter::from_fn(|| waiting.try_recv().ok()).take(BATCH));
            events.extend(self.count_of_unrecorded());
            self.insist(events).await;
        }
    }

    fn count_of_unrecorded(&self) -> Option<Event> {
        let count = Some(self.0.unrecorded.swap(0, Ordering::Relaxed)).filter(|&it| it > 0)?;
        let mut entry = self.entry(AuditKind::Denial, "CountUnrecordedEntries");
        entry.details.insert("count".to_owned(), count.to_string());
        Some(event(ENDED, &entry))
    }

    async fn insist(&self, events: Vec<Event>) {
        let mut failures = 0;
        while let Err(error) = self.store(events.clone()).await {
            tracing::warn!(error = domain::chain(&error), "cannot write audit entries");
            failures += 1;
            sleep(Policy::OUTBOX.backoff(failures)).await;
        }
    }
}
