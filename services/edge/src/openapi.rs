//! The OpenAPI 3.1 document, written from the route table.

mod asyncapi;
mod comments;
mod components;
mod schema;
mod socket;

use http::Method;
use prost_reflect::FieldDescriptor;
use proto::Access;
use serde_json::{Value, json};

pub use self::asyncapi::asyncapi;
use self::{
    components::{Dialect, reference},
    schema::{Direction, Schemas},
};
use crate::{Call, Route, Routes, Target, VERSION, oauth};

/// The document that `/openapi.json` serves.
pub fn openapi() -> anyhow::Result<Value> {
    Ok(describe(&Routes::from_contract()?))
}

pub(crate) fn describe(routes: &Routes) -> Value {
    let mut schemas = Schemas::default();
    let mut paths = json!({});
    for route in routes.iter() {
        let text =
            |name: &str| json!({"properties": {name: {"type": "string"}}, "required": [name]});
        paths[&route.template][route.method.as_str().to_ascii_lowercase()] = match &route.target {
            Target::Health => own("GetHealth", "Answers while the edge runs.", text("status")),
            Target::Version => own("GetVersion", "Reads the product's version.", text("version")),
            Target::OpenApi => own("GetOpenApi", "Reads this document.", json!({})),
            Target::AsyncApi => {
                let mut operation =
                    own("GetAsyncApi", "Reads the AsyncAPI document of the events.", json!({}));
                operation["security"] =
                    json!([{"token": [], "portal_certificate": []}, {"token": []}]);
                components::add_refusals(&mut operation["responses"], Dialect::Problem, false);
                operation
            }
            Target::Call(call) => operation(route, call, &mut schemas),
        };
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "gpuaas",
            "version": VERSION,
            "description": "Bare-metal GPU nodes, with their networks, storage and bills.",
        },
        "servers": [{"url": "/"}],
        "security": [{"token": [], "portal_certificate": []}, {"token": []}],
        "paths": paths,
        "components": components::all(schemas.into_definitions()),
    })
}

/// A route that the edge answers itself.
fn own(id: &str, summary: &str, mut schema: Value) -> Value {
    schema["type"] = "object".into();
    json!({
        "operationId": id,
        "summary": summary,
        "tags": ["Edge"],
        "security": [{"portal_certificate": []}, {}],
        "responses": {
            "200": {"description": "OK", "content": {"application/json": {"schema": schema}}},
            "401": reference("responses", "401"),
        },
    })
}

fn operation(route: &Route, call: &Call, schemas: &mut Schemas) -> Value {
    let (method, input) = (&call.rpc.descriptor, call.rpc.descriptor.input());
    let comment = comments::leading(&method.parent_file(), method.path());
    let (summary, details) = comment.split_once("\n\n").unwrap_or((&comment, ""));
    let in_path = |field: &FieldDescriptor| route.parameters().any(|name| name == field.name());
    let fields = input.fields().filter(|field| call.file_field.as_deref() != Some(field.name()));
    let (path_fields, other_fields): (Vec<_>, Vec<_>) = fields.partition(in_path);

    let mut parameters: Vec<_> =
        path_fields.iter().map(|field| parameter(field, "path", schemas)).collect();
    if call.rpc.is_socket() {
        parameters.extend(socket::parameters(&other_fields, schemas));
    } else if !call.has_body {
        parameters.extend(other_fields.iter().map(|field| parameter(field, "query", schemas)));
    }
    parameters.push(reference("parameters", "X-Correlation-ID"));
    if takes_idempotency_key(route, call) {
        parameters.push(reference("parameters", "Idempotency-Key"));
    }

    let mut operation = json!({
        "operationId": method.name(),
        "summary": summary,
        "tags": [method.parent_service().name().trim_end_matches("Service")],
        "parameters": parameters,
        "responses": responses(route, call, schemas),
    });
    if let Access::User(permission) = call.rpc.access {
        let description = format!("{details}\n\nNeeds the permission `{permission}`.");
        operation["description"] = description.trim_start().into();
        operation["x-permission"] = permission.to_string().into();
    }
    if call.rpc.is_socket() {
        socket::describe(&mut operation, method, &other_fields, schemas);
    }
    let mut media_type = "application/json";
    if call.rpc.access == Access::Public {
        operation["security"] = json!([{"portal_certificate": []}, {}]);
        operation["description"] = "Needs no token.".into();
        media_type = oauth::FORM;
    }
    if call.has_body {
        operation["requestBody"] = json!({
            "required": other_fields.iter().any(proto::is_required),
            "content": {media_type: {"schema": schemas.body(&input, &other_fields)}},
        });
    } else if call.file_field.is_some() {
        operation["requestBody"] = json!({
            "required": true,
            "description": "The file as it is. Its `Content-Type` is ignored.",
            "content": file("application/octet-stream"),
        });
    }
    operation
}

/// Content that the contract's messages do not describe.
fn file(media_type: &str) -> Value {
    let schema = match media_type {
        // OpenAPI 3.1 cannot describe a sequence. The AsyncAPI document has its events.
        "text/event-stream" => return json!({media_type: {}}),
        _ if media_type.ends_with("json") => json!({"type": "object"}),
        _ if media_type.starts_with("text/") => json!({"type": "string"}),
        _ => json!({"type": "string", "format": "binary"}),
    };
    json!({media_type: {"schema": schema}})
}

fn takes_idempotency_key(route: &Route, call: &Call) -> bool {
    route.method == Method::POST && call.rpc.access != Access::Public
}

fn parameter(field: &FieldDescriptor, place: &str, schemas: &mut Schemas) -> Value {
    let mut parameter = json!({
        "name": field.name(),
        "in": place,
        "required": place == "path" || proto::is_required(field),
        "schema": schemas.value(field, Direction::Request),
    });
    comments::describe(&mut parameter, &field.parent_file(), field.path());
    parameter
}

fn responses(route: &Route, call: &Call, schemas: &mut Schemas) -> Value {
    let content = if let Some(media_type) = &call.media_type {
        file(media_type)
    } else {
        let schema = schemas.message(&call.rpc.descriptor.output(), Direction::Reply);
        json!({"application/json": {"schema": schema}})
    };
    let mut success = json!({
        "description": call.status.canonical_reason(),
        "headers": {"X-Correlation-ID": reference("headers", "X-Correlation-ID")},
        "content": content,
    });
    if takes_idempotency_key(route, call) {
        success["headers"]["Idempotent-Replayed"] = reference("headers", "Idempotent-Replayed");
    }

    let mut responses = json!({call.status.as_str(): success});
    let dialect = if call.rpc.access == Access::Public { Dialect::OAuth } else { Dialect::Problem };
    components::add_refusals(&mut responses, dialect, !call.rpc.only_reads());
    responses
}
