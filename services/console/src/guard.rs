//! What keeps other sites from using the console through someone's browser.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    extract::Request,
    http::{HeaderMap, HeaderName, HeaderValue, header::*},
    middleware::Next,
    response::Response,
};

use crate::{
    Console,
    fields::Fields,
    session::Session,
    trouble::{Result, Trouble},
};

pub const CSRF_FIELD: &str = "csrf";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Gives every reply the headers that it does not set itself.
pub async fn harden(request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (STRICT_TRANSPORT_SECURITY, "max-age=31536000"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// A form must come from our own page, in this very session.
pub fn check_form(
    console: &Console,
    headers: &HeaderMap,
    session: &Session,
    form: &Fields,
) -> Result<()> {
    let own = console.url.origin().ascii_serialization();
    let is_from_here = headers.get(ORIGIN).is_none_or(|origin| *origin == own);
    let token = verify_slices_are_equal(form.get(CSRF_FIELD).as_bytes(), session.csrf.as_bytes());
    (is_from_here && token.is_ok()).then_some(()).ok_or(Trouble::Forged)
}
