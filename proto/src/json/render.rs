//! From a message to JSON.

use base64::{Engine, engine::general_purpose::STANDARD};
use chrono::SecondsFormat;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MapKey, ReflectMessage, Value};
use serde_json::Value as Json;

use super::{ANY, TIMESTAMP, enum_word};
use crate::time;

/// Writes every field, so that a reader never has to know a default.
pub fn render(message: &DynamicMessage) -> Json {
    let descriptor = message.descriptor();
    match descriptor.full_name() {
        TIMESTAMP => timestamp(message).into(),
        ANY => unpack(message).as_ref().map(render).into(),
        _ => descriptor.fields().map(|it| (it.name().to_owned(), field(message, &it))).collect(),
    }
}

fn field(message: &DynamicMessage, field: &FieldDescriptor) -> Json {
    if field.supports_presence() && !message.has_field(field) {
        return Json::Null;
    }
    value(&message.get_field(field), &field.kind())
}

fn value(held: &Value, kind: &Kind) -> Json {
    match held {
        Value::Bool(flag) => (*flag).into(),
        Value::I32(number) => (*number).into(),
        Value::I64(number) => (*number).into(),
        Value::U32(number) => (*number).into(),
        Value::U64(number) => (*number).into(),
        Value::F32(number) => (*number).into(),
        Value::F64(number) => (*number).into(),
        Value::String(text) => text.as_str().into(),
        Value::Bytes(bytes) => STANDARD.encode(bytes).into(),
        Value::EnumNumber(number) => {
            let known = kind.as_enum().and_then(|descriptor| descriptor.get_value(*number));
            known.as_ref().and_then(enum_word).into()
        }
        Value::Message(message) => render(message),
        Value::List(items) => items.iter().map(|item| value(item, kind)).collect(),
        Value::Map(entries) => {
            let Some(entry) = kind.as_message() else { return Json::Null };
            let kind = entry.map_entry_value_field().kind();
            // Sorted, so that the same message always gives the same bytes.
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|&(name, _)| name);
            entries.into_iter().map(|(name, held)| (key(name), value(held, &kind))).collect()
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
    let time = time::decode(message.transcode_to().ok()?)?;
    // A fixed width lets clients compare times as text. Stored times hold no more than this.
    Some(time.to_rfc3339_opts(SecondsFormat::Millis, true))
}

fn unpack(message: &DynamicMessage) -> Option<DynamicMessage> {
    let any: prost_types::Any = message.transcode_to().ok()?;
    let descriptor = crate::pool().get_message_by_name(any.type_url.rsplit('/').next()?)?;
    DynamicMessage::decode(descriptor, &*any.value).ok()
}
