//! From a message to JSON.

use base64::{Engine, engine::general_purpose::STANDARD};
use chrono::SecondsFormat;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MapKey, ReflectMessage, Value};
use serde::{Serialize, Serializer};
use serde_json::Value as Json;

use super::{ANY, JSON, TIMESTAMP, enum_word};
use crate::time;

/// Serializes with every field written out, so that a reader never has to know a default.
pub struct Rendered<'a>(pub &'a DynamicMessage);

/// For a caller who goes on to change or embed the JSON.
pub fn render(message: &DynamicMessage) -> Json {
    // This fails only on a key that is not text, and there is none.
    serde_json::to_value(Rendered(message)).unwrap_or_default()
}

impl Serialize for Rendered<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (message, descriptor) = (self.0, self.0.descriptor());
        match descriptor.full_name() {
            TIMESTAMP => timestamp(message).serialize(out),
            JSON => object(message).serialize(out),
            ANY => unpack(message).as_ref().map(Rendered).serialize(out),
            _ => {
                let fields: Vec<_> = descriptor.fields().collect();
                out.collect_map(fields.iter().map(|field| (field.name(), Field(message, field))))
            }
        }
    }
}

struct Field<'a>(&'a DynamicMessage, &'a FieldDescriptor);

impl Serialize for Field<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self(message, field) = *self;
        if field.supports_presence() && !message.has_field(field) {
            return out.serialize_none();
        }
        Held(&message.get_field(field), &field.kind()).serialize(out)
    }
}

struct Held<'a>(&'a Value, &'a Kind);

impl Serialize for Held<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self(held, kind) = *self;
        match held {
            Value::Bool(flag) => flag.serialize(out),
            Value::I32(number) => number.serialize(out),
            Value::I64(number) => number.serialize(out),
            Value::U32(number) => number.serialize(out),
            Value::U64(number) => number.serialize(out),
            Value::F32(number) => number.serialize(out),
            Value::F64(number) => number.serialize(out),
            Value::String(text) => text.serialize(out),
            Value::Bytes(bytes) => STANDARD.encode(bytes).serialize(out),
            Value::EnumNumber(number) => {
                let known = kind.as_enum().and_then(|descriptor| descriptor.get_value(*number));
                known.as_ref().and_then(enum_word).serialize(out)
            }
            Value::Message(message) => Rendered(message).serialize(out),
            Value::List(items) => out.collect_seq(items.iter().map(|item| Held(item, kind))),
            Value::Map(entries) => {
                let Some(entry) = kind.as_message() else { return out.serialize_none() };
                let kind = entry.map_entry_value_field().kind();
                // Sorted, so that the same message always gives the same bytes.
                let mut entries: Vec<_> = entries.iter().collect();
                entries.sort_by_key(|&(name, _)| name);
                out.collect_map(entries.into_iter().map(|(name, it)| (key(name), Held(it, &kind))))
            }
        }
    }
}

fn key(key: &MapKey) -> String {
    match key {
        MapKey::Bool(flag) => flag.to_string(),
        MapKey::I32(number) => number.to_string(),
        MapKey::I64(number) => number.to_string(),
        MapKey::U32(number) => number.to_string(),
        MapKey::U64(number) => number.to_string(),
        MapKey::String(text) => text.clone(),
    }
}

fn timestamp(message: &DynamicMessage) -> Option<String> {
    let time = time::writable(time::decode(message.transcode_to().ok()?)?);
    // A fixed width lets clients compare times as text. Stored times hold no more than this.
    Some(time.to_rfc3339_opts(SecondsFormat::Millis, true))
}

fn unpack(message: &DynamicMessage) -> Option<DynamicMessage> {
    let any: prost_types::Any = message.transcode_to().ok()?;
    let descriptor = crate::pool().get_message_by_name(any.type_url.rsplit('/').next()?)?;
    DynamicMessage::decode(descriptor, &*any.value).ok()
}

fn object(message: &DynamicMessage) -> Option<Json> {
    serde_json::from_str(message.get_field_by_name("text")?.as_str()?).ok()
}
