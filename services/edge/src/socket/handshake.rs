//! The request that opens a WebSocket.
//!
//! A browser can set no header but the list of subprotocols, and a URL ends up in logs. So secrets
//! travel in that list, as `bearer.TOKEN` and `FIELD.VALUE`.

use std::borrow::Cow;

use axum::{body::Body, response::Response};
use domain::{Error, Result};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, StatusCode,
    header::{
        AUTHORIZATION, CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL,
        SEC_WEBSOCKET_VERSION, UPGRADE,
    },
    request::Parts,
};
use hyper::upgrade::OnUpgrade;
use mesh::rest;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

/// The one subprotocol that is ever chosen. A browser needs one if it has offered any.
pub(crate) const PROTOCOL: &str = "gpuaas.v1";
pub(crate) const BEARER: &str = "bearer";

type Pairs<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

pub(crate) struct Handshake<'a> {
    key: &'a HeaderValue,
    upgrade: &'a OnUpgrade,
    offers_ours: bool,
}

impl<'a> Handshake<'a> {
    pub(crate) fn read(head: &'a Parts) -> Result<Self> {
        let has = |name, word| words(&head.headers, name).any(|it| it.eq_ignore_ascii_case(word));
        let asks = head.method == Method::GET
            && has(CONNECTION, "upgrade")
            && has(UPGRADE, "websocket")
            && has(SEC_WEBSOCKET_VERSION, "13");
        match (head.headers.get(SEC_WEBSOCKET_KEY), head.extensions.get()) {
            (Some(key), Some(upgrade)) if asks => {
                Ok(Self { key, upgrade, offers_ours: has(SEC_WEBSOCKET_PROTOCOL, PROTOCOL) })
            }
            _ => Err(Error::invalid("Upgrade", "this route is a WebSocket (RFC 6455, HTTP/1.1)")),
        }
    }

    pub(super) fn accept(self) -> Result<(OnUpgrade, Response)> {
        let mut response = Response::builder()
            .status(StatusCode::SWITCHING_PROTOCOLS)
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_ACCEPT, derive_accept_key(self.key.as_bytes()));
        if self.offers_ours {
            response = response.header(SEC_WEBSOCKET_PROTOCOL, PROTOCOL);
        }
        Ok((self.upgrade.clone(), response.body(Body::empty()).map_err(Error::internal)?))
    }
}

/// From the subprotocols, or else from the usual header.
pub(crate) fn bearer_token(headers: &HeaderMap) -> Result<String> {
    let offered = offered(headers, BEARER).and_then(|it| format!("Bearer {it}").parse().ok());
    let offered = offered.map(|value| HeaderMap::from_iter([(AUTHORIZATION, value)]));
    rest::bearer_token(offered.as_ref().unwrap_or(headers)).map(str::to_owned)
}

pub(crate) fn is_subprotocol(field: &FieldDescriptor) -> bool {
    proto::is_sensitive(field) && field.kind() == Kind::String
}

/// Adds the secrets among the subprotocols to the query's fields.
pub(crate) fn add_secrets<'a>(
    head: &'a Parts,
    request: &MessageDescriptor,
    query: &mut Pairs<'a>,
) -> Result<()> {
    for field in request.fields().filter(proto::is_sensitive) {
        let name = field.name();
        if query.iter().any(|(given, _)| given == name) {
            return Err(Error::invalid(name, "must not be in the URL, which gets logged"));
        }
        let value = offered(&head.headers, name).filter(|_| is_subprotocol(&field));
        query.extend(value.map(|value| (name.to_owned().into(), value.into())));
    }
    Ok(())
}

fn offered<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    words(headers, SEC_WEBSOCKET_PROTOCOL).find_map(|it| it.strip_prefix(name)?.strip_prefix('.'))
}

pub(crate) fn words(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}
