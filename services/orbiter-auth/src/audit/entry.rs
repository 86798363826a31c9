//! An entry as the log keeps it, made from whatever a service sent.

use std::collections::BTreeMap;

use chrono::SubsecRound;
use domain::{
    EventId, Service,
    time::{self, Time},
};
use mesh::audit::{BEGUN, ENDED};
use prost::Message;
use proto::{
    auth::v1::{AuditEntry, AuditKind},
    events::v1::Event,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{chain::Encoding, personal::Personal};

/// The result of a change whose end was not heard of in time.
const UNKNOWN: &str = "UNKNOWN";
const KIND_PREFIX: &str = "AUDIT_KIND_";
/// From 1970 to 9999, which every store and wire format holds.
const SECONDS: std::ops::Range<i64> = 0..253_402_300_800;

const MAX_NAME_BYTES: usize = 256;
const MAX_TEXT_BYTES: usize = 2048;
const MAX_MAP_BYTES: usize = 8192;
const MAX_MAP_ITEMS: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize, sqlx::FromRow)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    pub entry_id: String,
    pub service: String,
    /// False for the entry from before a change.
    pub ended: bool,
    pub time: Time,
    pub kind: String,
    pub action: String,
    pub tenant_id: String,
    pub actor_id: String,
    pub actor_tenant_id: String,
    pub peer: String,
    pub emergency: bool,
    #[sqlx(json)]
    pub target: BTreeMap<String, String>,
    #[sqlx(json)]
    pub details: BTreeMap<String, String>,
    pub result: String,
    pub reason: String,
    pub correlation_id: String,
    /// `None` if the entry came without personal details.
    pub key_id: Option<Uuid>,
    /// The details, encrypted under that key.
    #[serde(with = "hex")]
    pub personal: Vec<u8>,
}

/// An entry whose personal details are not yet encrypted.
#[derive(Clone)]
pub(super) struct Arrival {
    pub entry: Entry,
    pub personal: Personal,
}

impl Arrival {
    /// Makes something storable of any event, since refusing one would hold up its sender for ever.
    pub fn read(sender: Service, event: &Event) -> Self {
        let (sent, ended) = match decode(event) {
            Some(sent) => (sent, event.r#type == ENDED),
            None => (stand_in(sender, event), true),
        };
        let time = [sent.time, event.time].into_iter().flatten();
        let time = time.filter(|it| SECONDS.contains(&it.seconds) && it.nanos < 1_000_000_000);
        let time = time.filter_map(proto::time::decode).next().unwrap_or_else(time::now);

        let mut clip = Clipper::default();
        let personal = Personal {
            actor_name: clip.text(&sent.actor_name),
            source_address: clip.name(&sent.source_address),
        };
        let mut entry = Entry {
            service: sender.to_string(),
            ended,
            // PostgreSQL keeps no more, and the hash must survive the round trip.
            time: time.trunc_subsecs(6),
            kind: kind_name(sent.kind()).to_owned(),
            action: clip.name(&sent.action),
            tenant_id: clip.name(&sent.tenant_id),
            actor_id: clip.name(&sent.actor_id),
            actor_tenant_id: clip.name(&sent.actor_tenant_id),
            peer: clip.name(&sent.peer),
            emergency: sent.emergency,
            target: clip.map(&sent.target),
            details: clip.map(&sent.details),
            result: clip.name(if ended { &sent.result } else { UNKNOWN }),
            reason: clip.text(&sent.reason),
            correlation_id: clip.name(&sent.correlation_id),
            entry_id: sent.entry_id,
            key_id: None,
            personal: Vec::new(),
        };
        if clip.clipped {
            entry.details.insert("clipped".to_owned(), true.to_string());
        }
        Self { entry, personal }
    }
}

impl Entry {
    pub fn show(self, personal: Personal) -> AuditEntry {
        let kind = AuditKind::from_str_name(&format!("{KIND_PREFIX}{}", self.kind));
        AuditEntry {
            entry_id: self.entry_id,
            time: Some(proto::time::encode(self.time)),
            kind: kind.unwrap_or_default().into(),
            action: self.action,
            service: self.service,
            tenant_id: self.tenant_id,
            actor_id: self.actor_id,
            actor_tenant_id: self.actor_tenant_id,
            actor_name: personal.actor_name,
            source_address: personal.source_address,
            peer: self.peer,
            emergency: self.emergency,
            target: self.target,
            details: self.details,
            result: self.result,
            reason: self.reason,
            correlation_id: self.correlation_id,
        }
    }
}

pub(super) fn kind_name(kind: AuditKind) -> &'static str {
    kind.as_str_name().trim_start_matches(KIND_PREFIX)
}

fn decode(event: &Event) -> Option<AuditEntry> {
    let data = event.data.as_ref().filter(|_| [BEGUN, ENDED].contains(&event.r#type.as_str()))?;
    let entry: AuditEntry = data.to_msg().ok()?;
    entry.entry_id.parse::<EventId>().is_ok().then_some(entry)
}

/// Says that something unreadable came. Its id is the event's hash, so a repeat is recognised.
fn stand_in(sender: Service, event: &Event) -> AuditEntry {
    tracing::error!(%sender, event_id = domain::quoted(&event.event_id), "an unreadable audit event");
    metrics::counter!("gpuaas_events_unreadable_total").increment(1);
    let hash = Encoding::of("gpuaas unreadable event").bytes(event.encode_to_vec()).hash();
    AuditEntry {
        entry_id: hex::encode(hash.0),
        action: "SendUnreadableEntry".to_owned(),
        target: [("event_id".to_owned(), event.event_id.clone())].into(),
        result: UNKNOWN.to_owned(),
        correlation_id: event.correlation_id.clone(),
        ..AuditEntry::default()
    }
}

/// Shortens text and replaces its control characters, of which PostgreSQL refuses NUL.
#[derive(Default)]
struct Clipper {
    clipped: bool,
}

impl Clipper {
    fn name(&mut self, text: &str) -> String {
        self.to(MAX_NAME_BYTES, text)
    }

    fn text(&mut self, text: &str) -> String {
        self.to(MAX_TEXT_BYTES, text)
    }

    fn to(&mut self, limit: usize, text: &str) -> String {
        let mut kept = text.replace(char::is_control, "\u{fffd}");
        kept.truncate(kept.floor_char_boundary(limit));
        self.clipped |= kept != text;
        kept
    }

    fn map(&mut self, map: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut bytes = 0;
        let kept: BTreeMap<_, _> = (map.iter().take(MAX_MAP_ITEMS))
            .map(|(key, value)| (self.name(key), self.text(value)))
            .take_while(|(key, value)| {
                bytes += key.len() + value.len();
                bytes <= MAX_MAP_BYTES
            })
            .collect();
        self.clipped |= kept.len() < map.len();
        kept
    }
}
