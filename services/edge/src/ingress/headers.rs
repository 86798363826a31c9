//! What an app never gets from a caller, what it can trust, and what it may not send back.

use domain::{Error, Result};
use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONNECTION, COOKIE, HOST, SEC_WEBSOCKET_PROTOCOL, SET_COOKIE, UPGRADE},
    request::Parts,
};
use hyper::upgrade::OnUpgrade;
use mesh::context::Origin;
use proto::apps::v1::AppRoute;

use super::{browser, host, source_address};
use crate::socket::handshake::{BEARER, words};

const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// Each stands for every name that begins so.
const NOT_THE_CALLERS: [&str; 6] =
    ["authorization", "proxy-authorization", "x-gpuaas-", "x-forwarded-", "forwarded", "x-real-ip"];

pub(super) fn for_app(head: &mut Parts, route: &AppRoute, principal: &str) -> Result<()> {
    let (host, source_address) = (host(head).to_owned(), source_address(head));
    let is_socket = head.extensions.get::<OnUpgrade>().is_some()
        && words(&head.headers, UPGRADE).any(|it| it.eq_ignore_ascii_case("websocket"));
    let headers = &mut head.headers;
    // First, or a caller could have our own headers dropped by naming them in `Connection`.
    end_hop(headers, is_socket);
    // Many frameworks read `_` as `-`.
    let is_forged = |name: &&HeaderName| {
        NOT_THE_CALLERS.iter().any(|it| name.as_str().replace('_', "-").starts_with(it))
    };
    for name in Vec::from_iter(headers.keys().filter(is_forged).cloned()) {
        headers.remove(name);
    }
    let cookies = Vec::from_iter(
        browser::cookies(headers).filter(|it| !it.starts_with(browser::COOKIE_NAME)),
    )
    .join("; ");
    let is_token = |word: &&str| word.strip_prefix(BEARER).is_some_and(|it| it.starts_with('.'));
    let protocols =
        Vec::from_iter(words(headers, SEC_WEBSOCKET_PROTOCOL).filter(|it| !is_token(it)))
            .join(", ");

    let prefix = format!("/apps/{}/{}", route.instance_id, route.name);
    for (name, value) in [
        (COOKIE.as_str(), cookies.as_str()),
        (SEC_WEBSOCKET_PROTOCOL.as_str(), &protocols),
        (HOST.as_str(), &host),
        ("x-forwarded-for", &source_address),
        ("x-forwarded-host", &host),
        ("x-forwarded-proto", "https"),
        ("x-forwarded-prefix", &prefix),
        ("x-correlation-id", Origin::current().correlation_id.as_str()),
        ("x-gpuaas-principal", principal),
        ("x-gpuaas-projects", &route.caller_project_ids.join(",")),
        ("x-gpuaas-tenant", &route.tenant_id),
        ("x-gpuaas-instance", &route.instance_id),
        ("x-gpuaas-endpoint", &route.name),
    ] {
        let name: HeaderName = name.parse().map_err(Error::internal)?;
        headers.remove(&name);
        if !value.is_empty() {
            headers.insert(name, value.parse().map_err(Error::internal)?);
        }
    }
    Ok(())
}

/// An app may not set our cookie, nor anything that reaches beyond its own address.
pub(super) fn for_caller(headers: &mut HeaderMap, is_socket: bool) {
    end_hop(headers, is_socket);
    for name in ["service-worker-allowed", "alt-svc", "clear-site-data"] {
        headers.remove(name);
    }
    let cookies = Vec::from_iter(headers.get_all(SET_COOKIE).iter().cloned());
    headers.remove(SET_COOKIE);
    for cookie in cookies {
        let text = String::from_utf8_lossy(cookie.as_bytes())
            .to_ascii_lowercase()
            .replace([' ', '\t'], "");
        if !text.contains(&browser::COOKIE_NAME.to_ascii_lowercase()) && !text.contains(";domain=")
        {
            headers.append(SET_COOKIE, cookie);
        }
    }
}

/// Only a WebSocket is passed on. Over any other upgrade, a caller could send headers that we do not see.
fn end_hop(headers: &mut HeaderMap, is_socket: bool) {
    let named = Vec::from_iter(words(headers, CONNECTION).map(str::to_owned));
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if is_socket {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}
