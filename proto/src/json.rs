//! The one codec for REST and webhook JSON.
//!
//! It differs from protobuf's own mapping. Names stay in snake_case, enums lose their prefix, 64-bit
//! integers are numbers, and every field is written out, with `null` for what is unset.

mod document;
mod path;
mod read;
mod render;
mod request;

use domain::{Error, Result};
use prost_reflect::{DynamicMessage, EnumDescriptor, EnumValueDescriptor, MessageDescriptor};

pub use self::{
    document::MAX_DEPTH,
    render::{Rendered, render},
    request::Request,
};
use self::{path::Path, read::Reader};

/// The full name of the message that is written as an RFC 3339 string.
pub const TIMESTAMP: &str = "google.protobuf.Timestamp";
/// The full name of the message that is written as the message it holds.
pub const ANY: &str = "google.protobuf.Any";

/// The full name of the message that is written as the object in its text.
pub const JSON: &str = "gpuaas.common.v1.Json";

/// Reads a reply. Fields and enum words from a newer server are passed over.
pub fn read_reply(descriptor: &MessageDescriptor, body: &[u8]) -> Result<DynamicMessage> {
    Reader::Reply.message(descriptor, document::parse(body)?, &Path::Body)
}

/// A generated message, in the form that [`render`] takes.
pub fn reflect<M: prost::Name>(message: &M) -> Result<DynamicMessage> {
    let descriptor = crate::pool()
        .get_message_by_name(&M::full_name())
        .ok_or_else(|| Error::internal(format!("{} is not in the contract", M::full_name())))?;
    DynamicMessage::decode(descriptor, &*message.encode_to_vec()).map_err(Error::internal)
}

/// The words that stand for an enum's values. Zero has none: it means unset.
pub fn enum_words(descriptor: &EnumDescriptor) -> Vec<String> {
    descriptor.values().filter_map(|value| enum_word(&value).map(str::to_owned)).collect()
}

/// `ACTIVE` for `NODE_STATE_ACTIVE`. The prefix is whatever precedes `UNSPECIFIED` in value zero.
fn enum_word(value: &EnumValueDescriptor) -> Option<&str> {
    let zero = value.parent_enum().default_value();
    match zero.name().strip_suffix("UNSPECIFIED") {
        Some(_) if value.number() == zero.number() => None,
        Some(prefix) => value.name().strip_prefix(prefix).or(Some(value.name())),
        None => Some(value.name()),
    }
}
