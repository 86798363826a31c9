//! Between WebSocket frames and an RPC's messages.

use bytes::Bytes;
use domain::{Error, Result};
use prost::Message as _;
use prost_reflect::{DynamicMessage, MessageDescriptor, Value};
use serde::Deserialize;
use tokio_tungstenite::tungstenite::{
    Message,
    protocol::{CloseFrame, frame::coding::CloseCode},
};

/// The field that binary frames carry.
pub(crate) const DATA: &str = "data";
/// A close code is this plus the HTTP status.
const REFUSALS: u16 = 4000;
const MAX_CLOSE_REASON: usize = 123;

/// The one text frame that is for the edge: a newer token of the same caller.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Renewal {
    bearer: String,
}

pub(super) fn renewal(text: &str) -> Option<String> {
    serde_json::from_str(text).ok().map(|Renewal { bearer }| bearer)
}

pub(super) fn from_binary(request: MessageDescriptor, data: Bytes) -> Result<Bytes> {
    let mut message = DynamicMessage::new(request);
    (message.try_set_field_by_name(DATA, Value::Bytes(data)))
        .map_err(|_| Error::invalid("frame", "this route takes only text frames"))?;
    Ok(message.encode_to_vec().into())
}

pub(super) fn from_text(request: MessageDescriptor, text: &str) -> Result<Bytes> {
    let json = proto::json::Request { body: Some(text.as_bytes()), ..Default::default() };
    Ok(json.read(&request)?.encode_to_vec().into())
}

pub(super) fn of_reply(reply: MessageDescriptor, encoded: Bytes) -> Result<Message> {
    let message = DynamicMessage::decode(reply, encoded).map_err(Error::internal)?;
    let data = message.get_field_by_name(DATA).and_then(|data| data.as_bytes().cloned());
    if let Some(data) = data.filter(|data| !data.is_empty()) {
        return Ok(Message::Binary(data));
    }
    let mut json = proto::json::render(&message);
    if let Some(fields) = json.as_object_mut() {
        fields.remove(DATA);
    }
    Ok(Message::text(json.to_string()))
}

pub(super) fn closing(ending: &Result<()>) -> CloseFrame {
    let Err(Error { code, detail, .. }) = ending else {
        return CloseFrame { code: CloseCode::Normal, reason: "".into() };
    };
    let reason = &detail[..detail.floor_char_boundary(MAX_CLOSE_REASON)];
    CloseFrame { code: (REFUSALS + code.http_status()).into(), reason: reason.into() }
}
