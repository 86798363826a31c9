//! From an HTTP request to its message, and back to JSON.
//!
//! An input has a line each for the RPC, its path's parameters and its query, and then the body.

use std::{borrow::Cow, sync::LazyLock};

use domain::Code;
use prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor};
use proto::Rpc;
use serde_json::{Map, Value, json};

use super::{is_same, items};
use crate::json::{self as codec, Request};

/// Each text in the seeds. No refusal may repeat it.
const SECRET: &str = "hunter2";

static ROUTES: LazyLock<Vec<Rpc>> = LazyLock::new(|| {
    let takes_json = |rpc: &Rpc| rpc.http.as_ref().is_some_and(|it| it.file_field.is_none());
    Rpc::all().unwrap().into_iter().filter(takes_json).collect()
});

pub fn accepts(input: &[u8]) -> bool {
    let [name, path, query, body] = Vec::from_iter(input.splitn(4, |&it| it == b'\n'))[..] else {
        return false;
    };
    let Some(rpc) = ROUTES.iter().find(|rpc| rpc.path.as_bytes() == name) else { return false };
    let (binding, descriptor) = (rpc.http.as_ref().unwrap(), rpc.descriptor.input());
    let (path, query) = (String::from_utf8_lossy(path), String::from_utf8_lossy(query));
    let in_template = |name: &str| binding.template.contains(&format!("{{{name}}}"));
    let path = Vec::from_iter(pairs(&path).filter(|(name, _)| in_template(name)));
    let query = Vec::from_iter(pairs(&query).map(|(name, value)| (name.into(), value)));
    let body = binding.has_body.then_some(body);
    let plain = serde_json::from_slice::<Value>(body.unwrap_or(b"{}")).ok();

    match (Request { path: &path, query: &query, body }).read(&descriptor) {
        Ok(message) => {
            let rendered = round_trips(&descriptor, &message);
            assert_unaltered(&descriptor, &plain.unwrap_or_default(), &rendered, &path);
            true
        }
        Err(error) => {
            assert_eq!(error.code, Code::InvalidArgument, "{error:?}");
            // At most 32 keys, each cut short.
            assert!(error.detail.len() < 32 << 10);
            let is_a_name = query.iter().any(|(name, _)| name.contains(SECRET))
                || plain.as_ref().is_none_or(has_secret_key)
                || error.detail.contains("more than once");
            assert!(is_a_name || !error.detail.contains(SECRET), "{error}");
            false
        }
    }
}

fn pairs(text: &str) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
    text.split('&').filter_map(|pair| pair.split_once('=')).map(|(name, it)| (name, it.into()))
}

/// Through protobuf, as a request, and as a reply.
fn round_trips(descriptor: &MessageDescriptor, message: &DynamicMessage) -> Value {
    let rendered = codec::render(message);
    let text = rendered.to_string().into_bytes();
    for again in [
        DynamicMessage::decode(descriptor.clone(), &*message.encode_to_vec()).unwrap(),
        Request { body: Some(&text), ..Default::default() }.read(descriptor).unwrap(),
        codec::read_reply(descriptor, &text).unwrap(),
    ] {
        assert!(is_same(&codec::render(&again), &rendered), "{rendered}");
    }
    rendered
}

/// Texts and numbers arrive as they were sent: not cut, wrapped around or dropped.
fn assert_unaltered(
    descriptor: &MessageDescriptor,
    sent: &Value,
    rendered: &Value,
    path: &[(&str, Cow<'_, str>)],
) {
    for (name, value) in sent.as_object().into_iter().flatten() {
        let field = descriptor.get_field_by_name(name).expect("an unknown field is refused");
        let is_verbatim = !matches!(field.kind(), Kind::Message(_) | Kind::Enum(_) | Kind::Float);
        if is_verbatim && !value.is_null() && path.iter().all(|(given, _)| given != name) {
            assert!(is_same(value, &rendered[name]), "{value} became {}", rendered[name]);
        }
    }
}

fn has_secret_key(value: &Value) -> bool {
    let mut members = value.as_object().into_iter().flatten();
    members.any(|(key, inner)| key.contains(SECRET) || has_secret_key(inner))
        || items(value).iter().any(has_secret_key)
}

/// With every field filled in, since no mutation would hit upon their names.
pub fn a_request_for_each_route() -> impl Iterator<Item = Vec<u8>> {
    ROUTES.iter().map(|rpc| {
        let (binding, example) = (rpc.http.as_ref().unwrap(), example(&rpc.descriptor.input(), 0));
        let (mut path, mut query) = (String::new(), String::new());
        for (name, value) in example.as_object().unwrap() {
            let value = items(value).first().unwrap_or(value);
            let pair = format!("{name}={}&", value.to_string().trim_matches('"'));
            if binding.template.contains(&format!("{{{name}}}")) {
                path += &pair;
            } else if !binding.has_body {
                query += &pair;
            }
        }
        let body = if binding.has_body { example.to_string() } else { String::new() };
        format!("{}\n{path}\n{query}\n{body}", rpc.path).into_bytes()
    })
}

fn example(message: &MessageDescriptor, depth: usize) -> Value {
    let leads_its_oneof = |field: &FieldDescriptor| {
        field.containing_oneof().is_none_or(|oneof| oneof.fields().next().as_ref() == Some(field))
    };
    let fields = message.fields().filter(|field| depth < 4 && leads_its_oneof(field));
    let entries = fields.map(|field| {
        let value = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                json!({"1": example_of(&entry.map_entry_value_field().kind(), depth)})
            }
            kind if field.is_list() => json!([example_of(&kind, depth)]),
            kind => example_of(&kind, depth),
        };
        (field.name().to_owned(), value)
    });
    Map::from_iter(entries).into()
}

fn example_of(kind: &Kind, depth: usize) -> Value {
    match kind {
        Kind::Message(it) if it.full_name() == codec::TIMESTAMP => {
            json!("2026-06-30T23:59:59.5+02:00")
        }
        Kind::Message(it) => example(it, depth + 1),
        Kind::Enum(it) => json!(codec::enum_words(it).first()),
        Kind::String => json!(SECRET),
        Kind::Bytes => json!("AAEC"),
        Kind::Bool => json!(true),
        _ => json!(7),
    }
}
