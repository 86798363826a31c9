//! What the audit log keeps of a message. Free text stays out, since it may be personal or secret.

use std::collections::BTreeMap;

use domain::{SiteId, TenantId};
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage};
use proto::auth::v1::AuditEntry;
use serde_json::Value;

use crate::guard::FRAME_HEADER;

const MAX_DETAIL_BYTES: usize = 2048;

pub(super) fn decode(descriptor: MessageDescriptor, frame: &[u8]) -> Option<DynamicMessage> {
    DynamicMessage::decode(descriptor, frame.get(FRAME_HEADER..)?).ok()
}

pub(super) fn add_ids(target: &mut BTreeMap<String, String>, message: &DynamicMessage) {
    for (field, value) in message.fields().filter(|(field, _)| is_id(field)) {
        // Every kind of id follows a tenant id's rule. Of our secrets only a site's OTP does, and
        // that is passed around with the site's UUID.
        let is_well_formed = |text: &&str| match field.name() {
            "site_id" => text.parse::<SiteId>().is_ok(),
            _ => text.parse::<TenantId>().is_ok(),
        };
        if let Some(id) = value.as_str().filter(is_well_formed) {
            target.entry(field.name().to_owned()).or_insert_with(|| id.to_owned());
        }
    }
}

pub(super) fn add_request(entry: &mut AuditEntry, request: &DynamicMessage, path: &str) {
    add_ids(&mut entry.target, request);
    // In a path, a name is an id.
    if let Some(name) = request.get_field_by_name("name").filter(|_| path.contains("{name}")) {
        let name = name.as_str().filter(|text| text.parse::<TenantId>().is_ok());
        entry.target.extend(name.map(|name| ("name".to_owned(), name.to_owned())));
    }
    add_details(entry, request, is_plain);
}

/// For a request that succeeded. Until a handler has accepted a text, it could be anything.
pub(super) fn add_audited_text(entry: &mut AuditEntry, request: &DynamicMessage) {
    add_details(entry, request, proto::is_audited);
}

fn add_details(
    entry: &mut AuditEntry,
    request: &DynamicMessage,
    keep: fn(&FieldDescriptor) -> bool,
) {
    let kept: Vec<_> = request.fields().map(|(field, _)| field).filter(keep).collect();
    let mut details = DynamicMessage::new(request.descriptor());
    for field in &kept {
        details.set_field(field, request.get_field(field).into_owned());
    }
    let rendered = proto::json::render(&details);
    for field in kept {
        let mut text = match &rendered[field.name()] {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        text.truncate(text.floor_char_boundary(MAX_DETAIL_BYTES));
        entry.details.insert(field.name().to_owned(), text);
    }
}

fn is_id(field: &FieldDescriptor) -> bool {
    field.name().ends_with("_id") && !proto::is_sensitive(field)
}

/// Whether it can hold no text.
fn is_plain(field: &FieldDescriptor) -> bool {
    match field.kind() {
        Kind::String | Kind::Bytes => false,
        // Such as a time, or quota limits.
        Kind::Message(inner) => inner
            .fields()
            .all(|field| !matches!(field.kind(), Kind::String | Kind::Bytes | Kind::Message(_))),
        _ => true,
    }
}
