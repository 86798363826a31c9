//! What every HTTPS listener for outside callers reads and writes alike.

use axum::response::Response;
use domain::{Code, CorrelationId, Error, Result};
use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{AUTHORIZATION, CACHE_CONTROL, STRICT_TRANSPORT_SECURITY, X_CONTENT_TYPE_OPTIONS},
};
use serde_json::{Value, json};

use crate::headers::{CORRELATION_ID, IDEMPOTENCY_KEY};

pub const PROBLEM: &str = "application/problem+json";
pub const MAX_KEY_LENGTH: usize = 255;
const MAX_TOKEN_LENGTH: usize = 16 << 10;

/// A refusal as an RFC 9457 document.
pub fn problem(error: &Error, status: StatusCode, correlation_id: &CorrelationId) -> Value {
    let words = error.code.to_string().to_ascii_lowercase();
    json!({
        "type": format!("urn:gpuaas:problem:{}", words.replace('_', "-")),
        "title": words.replace('_', " "),
        "status": status.as_u16(),
        "code": error.code.to_string(),
        "detail": error.detail,
        "correlation_id": correlation_id,
    })
}

pub fn with_common_headers(mut response: Response, correlation_id: &CorrelationId) -> Response {
    let headers = response.headers_mut();
    for (name, value) in [
        (STRICT_TRANSPORT_SECURITY, "max-age=31536000; includeSubDomains"),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    if let Ok(id) = HeaderValue::from_str(correlation_id.as_str()) {
        headers.insert(CORRELATION_ID, id);
    }
    response
}

pub fn bearer_token(headers: &HeaderMap) -> Result<&str> {
    let refused = |detail| Error::new(Code::Unauthenticated, detail);
    if !headers.contains_key(AUTHORIZATION) {
        return Err(refused("the Authorization header with a bearer token is missing"));
    }
    let token = only(headers, AUTHORIZATION.as_str())
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim())
        .ok_or_else(|| refused("there must be one Authorization header: \"Bearer\" and a token"))?;
    if token.len() > MAX_TOKEN_LENGTH {
        return Err(refused("the bearer token is longer than the limit of 16 KiB"));
    }
    Ok(token)
}

/// The standard has the key in quotes and most clients send it bare. Both are the same key.
pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>> {
    if !headers.contains_key(IDEMPOTENCY_KEY) {
        return Ok(None);
    }
    let key = only(headers, IDEMPOTENCY_KEY).map(unquote).unwrap_or_default();
    if key.trim().is_empty() || key.len() > MAX_KEY_LENGTH {
        let problem = format!("must be one header of 1 to {MAX_KEY_LENGTH} ASCII characters");
        return Err(Error::invalid("Idempotency-Key", problem));
    }
    Ok(Some(key.trim().to_owned()))
}

fn unquote(text: &str) -> String {
    match text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        Some(inner) => inner.replace(r#"\""#, "\"").replace(r"\\", r"\"),
        None => text.to_owned(),
    }
}

/// A header's text, unless it is repeated.
fn only<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}
