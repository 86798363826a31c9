//! Where OAuth 2 differs from the rest of the API: forms, and its own words for errors.

use std::borrow::Cow;

use domain::{Code, Error, Result};
use http::StatusCode;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use proto::json::Request;

pub(crate) const FORM: &str = "application/x-www-form-urlencoded";
pub(crate) const MAX_BASIC_BYTES: usize = 1024;

/// Reads a form, or JSON for a client that sends nothing else. The URL's query is never read, so
/// that a secret in it does not work, and so does not end up in proxies' logs.
pub(crate) fn read(
    descriptor: &MessageDescriptor,
    path: &[(&str, Cow<'_, str>)],
    body: &[u8],
) -> Result<DynamicMessage> {
    let body = body.trim_ascii();
    if body.starts_with(b"{") {
        return Request { path, query: &[], body: Some(body) }.read(descriptor);
    }
    // RFC 6749 has a server ignore the parameters that it does not know.
    let known = |name: &str| {
        descriptor.get_field_by_name(name).is_some()
            && path.iter().all(|(in_path, _)| *in_path != name)
    };
    let form: Vec<_> = form_urlencoded::parse(body).filter(|(name, _)| known(name)).collect();
    Request { path, query: &form, body: None }.read(descriptor)
}

/// The `error` member for a refusal, and the status that goes with it.
pub(crate) fn refusal(error: &Error, status: StatusCode) -> (&str, StatusCode) {
    match (error.reason.as_deref(), error.code) {
        (Some(word @ "invalid_client"), _) => (word, StatusCode::UNAUTHORIZED),
        (Some(word), _) => (word, StatusCode::BAD_REQUEST),
        (None, Code::Unauthenticated) => ("invalid_client", status),
        (None, Code::Unavailable | Code::RateLimited) => ("temporarily_unavailable", status),
        (None, Code::Internal) => ("server_error", status),
        (None, _) => ("invalid_request", status),
    }
}
