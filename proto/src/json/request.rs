//! Builds a request message from the parts of an HTTP request.

use std::{borrow::Cow, collections::HashSet};

use domain::{Error, Result};
use prost_reflect::{DynamicMessage, FieldDescriptor, MessageDescriptor, ReflectMessage, Value};

use super::{
    Path, Reader, document,
    read::{set, unknown},
};
use crate::{HttpBody, is_required};

/// What a caller sent. Parameters are pairs of name and value, already percent-decoded.
#[derive(Clone, Copy, Default)]
pub struct Request<'a> {
    pub path: &'a [(&'a str, Cow<'a, str>)],
    pub query: &'a [(Cow<'a, str>, Cow<'a, str>)],
    /// `None` on a route whose fields come from the query.
    pub body: Option<&'a [u8]>,
}

impl Request<'_> {
    /// A refusal is an `INVALID_ARGUMENT` that names the field and what is allowed.
    pub fn read(self, descriptor: &MessageDescriptor) -> Result<DynamicMessage> {
        self.read_parts(descriptor, None)
    }

    /// For a route whose body is a file, which goes into `field`.
    pub fn read_with_file(
        self,
        descriptor: &MessageDescriptor,
        field: &str,
        file: &HttpBody,
    ) -> Result<DynamicMessage> {
        self.read_parts(descriptor, Some((field, super::reflect(file)?)))
    }

    fn read_parts(
        self,
        descriptor: &MessageDescriptor,
        file: Option<(&str, DynamicMessage)>,
    ) -> Result<DynamicMessage> {
        let body = document::parse(self.body.unwrap_or_default())?;
        let mut message = Reader::Request.message(descriptor, body, &Path::Body)?;
        self.read_query(&mut message, file.as_ref().map(|(field, _)| *field))?;
        if let Some((field, file)) = file {
            message.try_set_field_by_name(field, Value::Message(file)).map_err(Error::internal)?;
        }
        self.read_path(&mut message)?;
        check_required(&message, &Path::Body)?;
        Ok(message)
    }

    fn read_query(self, message: &mut DynamicMessage, file_field: Option<&str>) -> Result<()> {
        let descriptor = message.descriptor();
        let in_query = |field: &FieldDescriptor| {
            self.body.is_none()
                && file_field != Some(field.name())
                && self.path.iter().all(|(name, _)| *name != field.name())
        };
        let mut seen = HashSet::new();
        for (name, text) in self.query {
            let path = Path::Key(&Path::Body, name);
            let field = descriptor.get_field_by_name(name).filter(in_query).ok_or_else(|| {
                unknown("query parameter", descriptor.fields().filter(in_query), &path)
            })?;
            if !field.is_list() && !seen.insert(name) {
                return Err(path.invalid("is given more than once"));
            }
            // Forms and templates send `name=` for what was left blank.
            if text.is_empty() {
                continue;
            }
            let value = Reader::Request.text(&field.kind(), text, &path)?;
            if !field.is_list() {
                set(message, &field, value, &path)?;
            } else if let Some(list) = message.get_field_mut(&field).as_list_mut() {
                list.push(value);
            }
        }
        Ok(())
    }

    fn read_path(self, message: &mut DynamicMessage) -> Result<()> {
        for (name, text) in self.path {
            let path = Path::Key(&Path::Body, name);
            let field = (message.descriptor().get_field_by_name(name))
                .ok_or_else(|| Error::internal(format!("the path names no field: {name}")))?;
            let value = Reader::Request.text(&field.kind(), text, &path)?;
            if message.has_field(&field) && *message.get_field(&field) != value {
                return Err(path.invalid("differs between the path and the body"));
            }
            set(message, &field, value, &path)?;
        }
        Ok(())
    }
}

fn check_required(message: &DynamicMessage, path: &Path<'_>) -> Result<()> {
    for field in message.descriptor().fields() {
        let path = Path::Key(path, field.name());
        if message.has_field(&field) {
            check_inside(&message.get_field(&field), &path)?;
        } else if is_required(&field) {
            // Without presence, a zero or empty value cannot be told from a missing one.
            return Err(path.invalid(match Value::default_value_for_field(&field) {
                _ if field.supports_presence() => "is required",
                Value::String(_) | Value::Bytes(_) | Value::List(_) | Value::Map(_) => {
                    "is required, and must not be empty"
                }
                Value::EnumNumber(_) | Value::Bool(_) => "is required",
                _ => "is required, and must not be 0",
            }));
        }
    }
    Ok(())
}

fn check_inside(value: &Value, path: &Path<'_>) -> Result<()> {
    match value {
        Value::Message(message) => check_required(message, path),
        Value::List(items) => (items.iter().enumerate())
            .try_for_each(|(index, item)| check_inside(item, &Path::Index(path, index))),
        Value::Map(entries) => entries.iter().try_for_each(|(key, item)| {
            check_inside(item, &Path::Key(path, key.as_str().unwrap_or_default()))
        }),
        _ => Ok(()),
    }
}
