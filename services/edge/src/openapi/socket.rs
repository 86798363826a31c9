//! OpenAPI can describe only a WebSocket's handshake. Its frames go in the extension `x-websocket`.

use prost_reflect::{FieldDescriptor, MethodDescriptor};
use serde_json::{Value, json};

use super::{
    parameter,
    schema::{Direction, Schemas},
};
use crate::socket::{
    DATA,
    handshake::{BEARER, PROTOCOL, is_subprotocol},
};

/// `fields` are those that the path does not give.
pub(super) fn parameters(fields: &[FieldDescriptor], schemas: &mut Schemas) -> Vec<Value> {
    let secrets = fields.iter().filter(|field| is_subprotocol(field));
    let secrets: String = secrets.map(|field| format!(", {}.VALUE", field.name())).collect();
    let subprotocols = json!({
        "name": "Sec-WebSocket-Protocol",
        "in": "header",
        "description": format!(
            "`{PROTOCOL}{secrets}`. A browser adds `{BEARER}.TOKEN` in place of Authorization."
        ),
        "schema": {"type": "string"},
    });
    let in_query = fields.iter().filter(|field| !proto::is_sensitive(field));
    in_query.map(|field| parameter(field, "query", schemas)).chain([subprotocols]).collect()
}

pub(super) fn describe(
    operation: &mut Value,
    method: &MethodDescriptor,
    fields: &[FieldDescriptor],
    schemas: &mut Schemas,
) {
    if let Some(switching) = operation["responses"]["101"].as_object_mut() {
        switching.remove("content");
    }
    operation["x-websocket"] = json!({
        "subprotocol": PROTOCOL,
        "description": format!(
            "A binary frame carries `{DATA}`, and a text frame the other fields in JSON. The close \
             code is 1000, or 4000 plus an HTTP status."
        ),
        "send": schemas.body(&method.input(), fields),
        "receive": schemas.message(&method.output(), Direction::Reply),
    });
}
