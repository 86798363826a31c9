//! From JSON to a message. No error repeats a value, so none can give away a secret.

use std::{collections::HashMap, fmt::Display};

use base64::{Engine, engine::general_purpose::STANDARD};
use chrono::DateTime;
use domain::{Error, Result};
use prost_reflect::{
    DynamicMessage, EnumDescriptor, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value,
};
use serde_json::Value as Json;

use super::{JSON, Path, TIMESTAMP, enum_word, enum_words};
use crate::time;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reader {
    /// Refuses whatever the contract does not know.
    Request,
    /// Passes over it, since the server may be newer.
    Reply,
}

impl Reader {
    pub(super) fn message(
        self,
        descriptor: &MessageDescriptor,
        json: Json,
        path: &Path<'_>,
    ) -> Result<DynamicMessage> {
        if descriptor.full_name() == TIMESTAMP {
            return timestamp(descriptor, &json, path);
        }
        let Json::Object(object) = json else { return Err(path.invalid("must be a JSON object")) };
        let mut message = DynamicMessage::new(descriptor.clone());
        if descriptor.full_name() == JSON {
            let text = Value::String(Json::Object(object).to_string());
            message.try_set_field_by_name("text", text).map_err(Error::internal)?;
            return Ok(message);
        }
        for (name, json) in object {
            let path = Path::Key(path, &name);
            match descriptor.get_field_by_name(&name) {
                Some(_) if json.is_null() => {}
                Some(field) => set(&mut message, &field, self.field(&field, json, &path)?, &path)?,
                None if self == Self::Reply => {}
                None => return Err(unknown("field", descriptor.fields(), &path)),
            }
        }
        Ok(message)
    }

    fn field(self, field: &FieldDescriptor, json: Json, path: &Path<'_>) -> Result<Value> {
        match (field.kind(), json) {
            (Kind::Message(entry), Json::Object(object)) if field.is_map() => {
                let (keys, values) = (entry.map_entry_key_field(), entry.map_entry_value_field());
                let mut map = HashMap::new();
                for (name, json) in object.into_iter().filter(|(_, json)| !json.is_null()) {
                    let path = Path::Key(path, &name);
                    let key = self.map_key(&keys.kind(), &name, &path)?;
                    map.insert(key, self.value(&values.kind(), json, &path)?);
                }
                Ok(Value::Map(map))
            }
            _ if field.is_map() => Err(path.invalid("must be a JSON object")),
            (kind, Json::Array(items)) if field.is_list() => {
                let read = |(index, json)| self.value(&kind, json, &Path::Index(path, index));
                items.into_iter().enumerate().map(read).collect::<Result<_>>().map(Value::List)
            }
            _ if field.is_list() => Err(path.invalid("must be an array")),
            (kind, json) => self.value(&kind, json, path),
        }
    }

    fn map_key(self, kind: &Kind, text: &str, path: &Path<'_>) -> Result<MapKey> {
        self.text(kind, text, path)?.into_map_key().ok_or_else(|| path.invalid("is not a key"))
    }

    /// Reads a value that comes without JSON's types, as in a URL.
    pub(super) fn text(self, kind: &Kind, text: &str, path: &Path<'_>) -> Result<Value> {
        let typed = match kind {
            Kind::String | Kind::Bytes | Kind::Enum(_) | Kind::Message(_) => None,
            Kind::Bool => text.to_ascii_lowercase().parse().ok().map(Json::Bool),
            _ => text.parse().ok().map(Json::Number),
        };
        self.value(kind, typed.unwrap_or_else(|| text.into()), path)
    }

    fn value(self, kind: &Kind, json: Json, path: &Path<'_>) -> Result<Value> {
        let expected = |what: &str| path.invalid(format_args!("must be {what}"));
        match kind {
            Kind::Message(descriptor) => self.message(descriptor, json, path).map(Value::Message),
            Kind::Enum(descriptor) => self.word(descriptor, &json, path).map(Value::EnumNumber),
            Kind::String => match json {
                // PostgreSQL cannot store one, and C programs stop reading at it.
                Json::String(text) if self == Self::Request && text.contains('\0') => {
                    Err(path.invalid("must not contain a NUL character"))
                }
                Json::String(text) => Ok(Value::String(text)),
                _ => Err(expected("a string")),
            },
            Kind::Bytes => {
                let bytes = json.as_str().and_then(|text| STANDARD.decode(text).ok());
                bytes.map(|bytes| Value::Bytes(bytes.into())).ok_or_else(|| expected("base64 text"))
            }
            Kind::Bool => json.as_bool().map(Value::Bool).ok_or_else(|| expected("true or false")),
            Kind::Double => json.as_f64().map(Value::F64).ok_or_else(|| expected("a number")),
            Kind::Float => {
                let number = json.as_f64().map(|wide| wide as f32).filter(|it| it.is_finite());
                number.map(Value::F32).ok_or_else(|| expected("a 32-bit floating-point number"))
            }
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => {
                integer(&json, i32::MIN, i32::MAX, path).map(Value::I32)
            }
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => {
                integer(&json, i64::MIN, i64::MAX, path).map(Value::I64)
            }
            Kind::Uint32 | Kind::Fixed32 => integer(&json, 0, u32::MAX, path).map(Value::U32),
            Kind::Uint64 | Kind::Fixed64 => integer(&json, 0, u64::MAX, path).map(Value::U64),
        }
    }

    fn word(self, descriptor: &EnumDescriptor, json: &Json, path: &Path<'_>) -> Result<i32> {
        let given = json.as_str().unwrap_or_default();
        let known = descriptor
            .values()
            .find(|value| enum_word(value).is_some_and(|word| word.eq_ignore_ascii_case(given)));
        match known {
            Some(value) => Ok(value.number()),
            None if self == Self::Reply => Ok(0),
            None => {
                let words = enum_words(descriptor).join(", ");
                Err(path.invalid(format_args!("must be one of {words}")))
            }
        }
    }
}

/// Sets a field, unless another of its `oneof` is set already.
pub(super) fn set(
    message: &mut DynamicMessage,
    field: &FieldDescriptor,
    value: Value,
    path: &Path<'_>,
) -> Result<()> {
    let rival = field
        .containing_oneof()
        .and_then(|oneof| oneof.fields().find(|other| other != field && message.has_field(other)));
    if let Some(rival) = rival {
        return Err(path.invalid(format_args!("cannot be given together with {}", rival.name())));
    }
    message.try_set_field(field, value).map_err(|_| Error::internal(format!("cannot set {path}")))
}

pub(super) fn unknown(
    what: &str,
    allowed: impl Iterator<Item = FieldDescriptor>,
    path: &Path<'_>,
) -> Error {
    let names: Vec<_> = allowed.map(|field| field.name().to_owned()).collect();
    if names.is_empty() {
        return path.invalid(format_args!("unknown {what}; none is allowed here"));
    }
    path.invalid(format_args!("unknown {what}; allowed are {}", names.join(", ")))
}

fn integer<T: TryFrom<i128> + Display>(json: &Json, min: T, max: T, path: &Path<'_>) -> Result<T> {
    /// Beyond this, a float no longer says which integer was written.
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

    let whole = json.as_number().and_then(|number| {
        let float = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < EXACT);
        number.as_i128().or(float.map(|float| float as i128))
    });
    whole
        .and_then(|whole| T::try_from(whole).ok())
        .ok_or_else(|| path.invalid(format_args!("must be an integer from {min} to {max}")))
}

fn timestamp(
    descriptor: &MessageDescriptor,
    json: &Json,
    path: &Path<'_>,
) -> Result<DynamicMessage> {
    let time = json.as_str().and_then(|text| DateTime::parse_from_rfc3339(text).ok());
    let time = time.ok_or_else(|| path.invalid("must be an RFC 3339 time"))?;
    let mut message = DynamicMessage::new(descriptor.clone());
    message.transcode_from(&time::encode(time.to_utc())).map_err(Error::internal)?;
    Ok(message)
}
