//! The metadata that travels beside a call.

/// A client's own header, on an OAuth route.
pub const AUTHORIZATION: &str = "authorization";
pub const CORRELATION_ID: &str = "x-correlation-id";
/// Present when the outside caller chose the correlation id.
pub const CORRELATION_IS_OWN: &str = "x-correlation-is-own";
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
pub const IDEMPOTENT_REPLAYED: &str = "idempotent-replayed";
pub const PASSPORT: &str = "x-passport";
/// The REST path that an idempotency key was used on.
pub const REQUEST_PATH: &str = "x-request-path";
/// Where the edge got the request from.
pub const SOURCE_ADDRESS: &str = "x-source-address";
pub const TRACEPARENT: &str = "traceparent";

/// A header's value, if it is there and is text.
pub fn get<'a>(headers: &'a http::HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
