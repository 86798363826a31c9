//! Turns a request message into a method, a URL and a body.

use std::{collections::HashMap, sync::LazyLock};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use prost_reflect::{DynamicMessage, MessageDescriptor, ReflectMessage};
use proto::{Binding, HttpBody, Rpc, json};
use reqwest::{Method, RequestBuilder, header::CONTENT_TYPE};
use serde_json::{Map, Value};

use crate::{Client, Error, Result};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(crate) struct Route {
    binding: Binding,
    pub(crate) reply: MessageDescriptor,
}

impl Route {
    /// Each RPC has a request type of its own, so the type names the route.
    pub(crate) fn of<M: prost::Name>() -> Result<&'static Self> {
        static ROUTES: LazyLock<Result<HashMap<String, Route>, proto::ContractError>> =
            LazyLock::new(|| Ok(Rpc::all()?.into_iter().filter_map(Route::entry).collect()));

        let routes = ROUTES.as_ref().map_err(unsendable)?;
        routes.get(&M::full_name()).ok_or_else(|| unsendable(format!("{} has no route", M::NAME)))
    }

    fn entry(rpc: Rpc) -> Option<(String, Self)> {
        let route = Self { binding: rpc.http?, reply: rpc.descriptor.output() };
        Some((rpc.descriptor.input().full_name().to_owned(), route))
    }

    pub(crate) fn is_idempotent(&self) -> bool {
        Method::from_bytes(self.binding.method.as_bytes()).is_ok_and(|it| it.is_idempotent())
    }

    pub(crate) fn prepare(
        &self,
        to: &Client,
        message: &impl prost::Name,
    ) -> Result<RequestBuilder> {
        let mut message = json::reflect(message).map_err(unsendable)?;
        let file = self.take_file(&mut message)?;
        let mut fields = fields_set(&message)?;
        let mut url = to.base.clone();
        let prefix = to.base.path().trim_end_matches('/');
        url.set_path(&format!("{prefix}{}", self.path(&mut fields)?));

        let method = Method::from_bytes(self.binding.method.as_bytes()).map_err(unsendable)?;
        if self.binding.has_body {
            return Ok(to.http.request(method, url).json(&fields));
        }
        for (name, value) in &fields {
            for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                url.query_pairs_mut().append_pair(name, &text(item));
            }
        }
        let mut request = to.http.request(method, url);
        if let Some(HttpBody { content_type, data }) = file {
            if !content_type.is_empty() {
                request = request.header(CONTENT_TYPE, content_type);
            }
            request = request.body(data);
        }
        Ok(request)
    }

    /// The field that is sent as the body itself, on a route that has one.
    fn take_file(&self, message: &mut DynamicMessage) -> Result<Option<HttpBody>> {
        let field = self.binding.file_field.as_ref();
        let value = field.and_then(|name| message.take_field_by_name(name));
        let file = value.as_ref().and_then(|value| value.as_message());
        file.map(DynamicMessage::transcode_to).transpose().map_err(unsendable)
    }

    /// Fills in the template, taking its parameters out of `fields`.
    fn path(&self, fields: &mut Map<String, Value>) -> Result<String> {
        let segments = self.binding.template.split('/').map(|segment| {
            let Some(name) = segment.strip_prefix('{').and_then(|it| it.strip_suffix('}')) else {
                return Ok(segment.to_owned());
            };
            match fields.remove(name).as_ref().map(text).as_deref() {
                // A URL cannot hold these as segments: they would lead to another route.
                None | Some("." | "..") => Err(unsendable(format!("{name} must be an id"))),
                Some(value) => Ok(utf8_percent_encode(value, ESCAPED).to_string()),
            }
        });
        Ok(segments.collect::<Result<Vec<_>>>()?.join("/"))
    }
}

/// Unset fields are left out, so that a server older than this client knows all that it is sent.
fn fields_set(message: &DynamicMessage) -> Result<Map<String, Value>> {
    let Value::Object(mut fields) = json::render(message) else {
        return Err(unsendable(format!("{} is not an object", message.descriptor().name())));
    };
    fields.retain(|name, _| message.has_field_by_name(name));
    Ok(fields)
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn unsendable(why: impl ToString) -> Error {
    Error::Request(why.to_string())
}
