//! JSON Schemas of messages, as `proto::json` reads and writes them.

use std::collections::BTreeMap;

use prost_reflect::{EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor};
use proto::json::{ANY, JSON, TIMESTAMP, enum_words};
use serde_json::{Map, Value, json};

use super::{comments, reference};

/// A reply holds every field and may gain more. A request holds few, and no unknown one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Request,
    Reply,
}

/// The named schemas that have been referred to.
#[derive(Default)]
pub(super) struct Schemas(BTreeMap<String, Value>);

impl Schemas {
    pub(super) fn into_definitions(self) -> Map<String, Value> {
        self.0.into_iter().collect()
    }

    /// A request's body, which is the `fields` that its path does not give.
    pub(super) fn body(
        &mut self,
        request: &MessageDescriptor,
        fields: &[FieldDescriptor],
    ) -> Value {
        self.define(name(request), |schemas| schemas.object(request, fields, Direction::Request))
    }

    pub(super) fn message(&mut self, message: &MessageDescriptor, direction: Direction) -> Value {
        let name = match (message.full_name(), direction) {
            (TIMESTAMP, _) => return json!({"type": "string", "format": "date-time"}),
            (ANY | JSON, _) => return json!({"type": "object"}),
            (_, Direction::Request) => format!("{}Input", name(message)),
            (_, Direction::Reply) => name(message),
        };
        let fields: Vec<_> = message.fields().collect();
        self.define(name, |schemas| schemas.object(message, &fields, direction))
    }

    /// What a field holds when it is set.
    pub(super) fn value(&mut self, field: &FieldDescriptor, direction: Direction) -> Value {
        match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let values = self.kind(&entry.map_entry_value_field().kind(), direction);
                json!({"type": "object", "additionalProperties": values})
            }
            kind if field.is_list() => {
                json!({"type": "array", "items": self.kind(&kind, direction)})
            }
            kind => self.kind(&kind, direction),
        }
    }

    fn define(&mut self, name: String, schema: impl FnOnce(&mut Self) -> Value) -> Value {
        if !self.0.contains_key(&name) {
            // Claimed first, since a message may hold itself.
            self.0.insert(name.clone(), Value::Null);
            let schema = schema(self);
            self.0.insert(name.clone(), schema);
        }
        reference("schemas", &name)
    }

    fn object(
        &mut self,
        message: &MessageDescriptor,
        fields: &[FieldDescriptor],
        direction: Direction,
    ) -> Value {
        let properties: Value =
            fields.iter().map(|field| (field.name(), self.property(field, direction))).collect();
        let required: Vec<_> = (fields.iter())
            .filter(|field| direction == Direction::Reply || proto::is_required(field))
            .map(FieldDescriptor::name)
            .collect();
        let mut schema = json!({"type": "object", "properties": properties, "required": required});
        if direction == Direction::Request {
            schema["additionalProperties"] = false.into();
        }
        comments::describe(&mut schema, &message.parent_file(), message.path());
        schema
    }

    fn property(&mut self, field: &FieldDescriptor, direction: Direction) -> Value {
        let nullable = match direction {
            Direction::Request => !proto::is_required(field),
            Direction::Reply => {
                field.supports_presence() || (field.kind().as_enum().is_some() && !field.is_list())
            }
        };
        let mut schema = self.value(field, direction);
        if nullable {
            match schema.get_mut("type") {
                Some(kind) => *kind = json!([kind, "null"]),
                None => schema = json!({"anyOf": [schema, {"type": "null"}]}),
            }
        }
        comments::describe(&mut schema, &field.parent_file(), field.path());
        schema
    }

    fn kind(&mut self, kind: &Kind, direction: Direction) -> Value {
        let number = |kind: &str, format: &str| json!({"type": kind, "format": format});
        match kind {
            Kind::Message(message) => self.message(message, direction),
            Kind::Enum(it) => self.define(unique(it.name(), it.full_name()), |_| words(it)),
            Kind::String => json!({"type": "string"}),
            Kind::Bytes => json!({"type": "string", "contentEncoding": "base64"}),
            Kind::Bool => json!({"type": "boolean"}),
            Kind::Float => number("number", "float"),
            Kind::Double => number("number", "double"),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => number("integer", "int32"),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => number("integer", "int64"),
            Kind::Uint32 | Kind::Fixed32 => {
                json!({"type": "integer", "format": "int64", "minimum": 0, "maximum": u32::MAX})
            }
            Kind::Uint64 | Kind::Fixed64 => {
                json!({"type": "integer", "format": "int64", "minimum": 0})
            }
        }
    }
}

fn name(message: &MessageDescriptor) -> String {
    unique(message.name(), message.full_name())
}

/// The short name, unless another type of the contract has it too.
fn unique(short: &str, full: &str) -> String {
    let messages = proto::pool().all_messages().filter(|it| it.name() == short).count();
    let enums = proto::pool().all_enums().filter(|it| it.name() == short).count();
    if messages + enums > 1 { full } else { short }.to_owned()
}

fn words(descriptor: &EnumDescriptor) -> Value {
    let mut schema = json!({"type": "string", "enum": enum_words(descriptor)});
    comments::describe(&mut schema, &descriptor.parent_file(), descriptor.path());
    schema
}
