//! What all operations share: headers, refusals and security.

use domain::Code;
use mesh::rest::{MAX_KEY_LENGTH, PROBLEM};
use serde_json::{Map, Value, json};
use strum::VariantArray;

/// How a route words its refusals.
#[derive(Clone, Copy)]
pub(super) enum Dialect {
    Problem,
    OAuth,
}

impl Dialect {
    fn response_name(self, status: &str) -> String {
        match self {
            Self::Problem => status.to_owned(),
            Self::OAuth => format!("OAuth{status}"),
        }
    }
}

struct Refusal {
    status: &'static str,
    writes_only: bool,
    description: &'static str,
}

const fn any(status: &'static str, description: &'static str) -> Refusal {
    Refusal { status, writes_only: false, description }
}

const fn write(status: &'static str, description: &'static str) -> Refusal {
    Refusal { status, writes_only: true, description }
}

const REFUSALS: &[Refusal] = &[
    any("400", "The request is malformed. `detail` names the field and what is allowed."),
    any("401", "The client certificate or the token is missing or not accepted."),
    any("403", "No role grants the action, or the tenant or project is out of scope."),
    any("404", "There is no such resource within the caller's scope."),
    write("408", "The body arrived too slowly."),
    any("409", "The request clashes with a resource's state, an earlier request or capacity."),
    write("413", "The body is larger than 1 MiB."),
    write("422", "A quota would be exceeded."),
    any("429", "The caller or its tenant has reached a rate limit."),
    any("500", "A fault in the control plane."),
    any("503", "A service is down or overloaded."),
];

pub(super) fn reference(section: &str, name: &str) -> Value {
    json!({"$ref": format!("#/components/{section}/{name}")})
}

pub(super) fn add_refusals(responses: &mut Value, dialect: Dialect, writes: bool) {
    for Refusal { status, .. } in REFUSALS.iter().filter(|it| writes || !it.writes_only) {
        responses[status] = reference("responses", &dialect.response_name(status));
    }
}

pub(super) fn all(mut schemas: Map<String, Value>) -> Value {
    schemas.insert("Problem".to_owned(), problem_schema());
    schemas.insert("OAuthProblem".to_owned(), oauth_problem_schema());
    let in_dialect = |dialect: Dialect| {
        REFUSALS.iter().map(move |it| (dialect.response_name(it.status), response(it, dialect)))
    };
    let responses: Value = in_dialect(Dialect::Problem).chain(in_dialect(Dialect::OAuth)).collect();
    let header = |description: &str, kind: &str| json!({"description": description, "schema": {"type": kind}});
    json!({
        "schemas": schemas,
        "responses": responses,
        "parameters": {
            "X-Correlation-ID": {
                "name": "X-Correlation-ID",
                "in": "header",
                "description": "Follows the request into logs, traces and events.",
                "schema": {"type": "string", "minLength": 1, "maxLength": 128},
            },
            "Idempotency-Key": {
                "name": "Idempotency-Key",
                "in": "header",
                "description": "A repeat with the same key and body gets the first answer.",
                "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
            },
        },
        "headers": {
            "X-Correlation-ID": header("The caller's id, or a new one.", "string"),
            "Idempotent-Replayed": header("Present on the stored answer to a repeat.", "boolean"),
            "Retry-After": header("Seconds to wait before trying again.", "integer"),
            "WWW-Authenticate": header("The bearer challenge.", "string"),
        },
        "securitySchemes": {
            "token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
            "portal_certificate": {
                "type": "mutualTLS",
                "description": "Needed on every route of the portal's listener.",
            },
        },
    })
}

fn response(refusal: &Refusal, dialect: Dialect) -> Value {
    let (media_type, schema) = match dialect {
        Dialect::Problem => (PROBLEM, "Problem"),
        Dialect::OAuth => ("application/json", "OAuthProblem"),
    };
    let particular = match refusal.status {
        "401" => Some("WWW-Authenticate"),
        "409" | "429" | "503" => Some("Retry-After"),
        _ => None,
    };
    let names = particular.into_iter().chain(["X-Correlation-ID"]);
    json!({
        "description": refusal.description,
        "headers": names.map(|name| (name, reference("headers", name))).collect::<Value>(),
        "content": {media_type: {"schema": reference("schemas", schema)}},
    })
}

fn oauth_problem_schema() -> Value {
    let oauth = json!({
        "type": "object",
        "required": ["error", "error_description"],
        "properties": {"error": {"type": "string"}, "error_description": {"type": "string"}},
    });
    json!({
        "description": "A problem document that is an OAuth 2 error response too.",
        "allOf": [reference("schemas", "Problem"), oauth],
    })
}

fn problem_schema() -> Value {
    let codes: Vec<_> = Code::VARIANTS.iter().map(Code::to_string).collect();
    let quota = |kind: &str| json!({"type": kind, "description": "Only with QUOTA_EXCEEDED."});
    json!({
        "type": "object",
        "description": "An RFC 9457 problem document.",
        "required": ["type", "title", "status", "code", "detail", "correlation_id"],
        "properties": {
            "type": {"type": "string", "format": "uri"},
            "title": {"type": "string"},
            "status": {"type": "integer"},
            "code": {"type": "string", "enum": codes},
            "detail": {"type": "string", "description": "For people; its wording may change."},
            "correlation_id": {"type": "string"},
            "reason": {"type": "string", "description": "Tells some conflicts apart."},
            "resource": quota("string"),
            "limit": quota("integer"),
            "used": quota("integer"),
            "requested": quota("integer"),
        },
    })
}
