//! The AsyncAPI 3.0 document, written from the catalogue of events.

use proto::catalogue::{EVENT_TYPES, EventType, PREFIX};
use serde_json::{Value, json};

use super::{
    reference,
    schema::{Direction, Schemas},
};
use crate::VERSION;

/// The document that `/asyncapi.json` serves.
pub fn asyncapi() -> Value {
    let mut schemas = Schemas::default();
    let messages: Value =
        EVENT_TYPES.iter().map(|kind| (kind.name, message(kind, &mut schemas))).collect();
    let references = |keep: fn(&str) -> bool| -> Value {
        let names = EVENT_TYPES.iter().map(|kind| kind.name).filter(|name| keep(name));
        names.map(|name| (name, reference("messages", name))).collect()
    };
    let sending = |channel: &str| json!({"action": "send", "channel": {"$ref": format!("#/channels/{channel}")}});
    json!({
        "asyncapi": "3.0.0",
        "info": {
            "title": "gpuaas events",
            "version": VERSION,
            "description": "Each event arrives at least once, and in order for its source.",
        },
        "defaultContentType": "application/cloudevents+json",
        "channels": {
            "webhook": {
                "address": null,
                "description": "A POST to a subscription's URL, signed as Standard Webhooks.",
                "messages": references(|_| true),
            },
            "feed": {
                "address": "/api/events/stream",
                "description": "Server-sent events. /api/events has the same in pages.",
                "messages": references(|name| name != "subscription.test"),
            },
        },
        "operations": {"sendWebhook": sending("webhook"), "sendFeed": sending("feed")},
        "components": {"messages": messages, "schemas": schemas.into_definitions()},
    })
}

fn message(kind: &EventType, schemas: &mut Schemas) -> Value {
    let data = proto::pool().get_message_by_name(&(kind.data)());
    let text = |description: &str| json!({"type": "string", "description": description});
    json!({
        "name": format!("{PREFIX}{}", kind.name),
        "summary": kind.meaning,
        "payload": {
            "type": "object",
            "required": ["specversion", "id", "source", "type", "subject", "correlationid", "sequence"],
            "properties": {
                "specversion": {"const": "1.0"},
                "id": text("The same in every attempt, and a cursor of the feed."),
                "source": text("The service and the resource."),
                "type": {"const": format!("{PREFIX}{}", kind.name)},
                "subject": text("The resource's id."),
                "time": {"type": "string", "format": "date-time"},
                "tenantid": text("Absent if it concerns no tenant."),
                "projectid": text("Absent if it concerns no one project."),
                "correlationid": text("That of the request which caused it."),
                "sequence": text("Orders the events of one source, as text."),
                "traceparent": text("In W3C form."),
                "datacontenttype": {"const": "application/json"},
                "data": data.map_or(json!({}), |data| schemas.message(&data, Direction::Reply)),
            },
        },
    })
}
