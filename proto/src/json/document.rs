//! Parses JSON text, refusing what `serde_json` lets through: repeated keys and deep nesting.

use std::{cell::Cell, fmt};

use domain::{Error, Result};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Deserializer, Map, Value};

use super::Path;

/// How many objects and arrays may enclose a value.
pub const MAX_DEPTH: usize = 32;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// An empty text reads as `{}`.
pub(super) fn parse(text: &[u8]) -> Result<Value> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    if text.trim_ascii().is_empty() {
        return Ok(Value::Object(Map::new()));
    }
    let refusal = Cell::new(None);
    let mut deserializer = Deserializer::from_slice(text);
    Node { path: &Path::Body, depth: 0, refusal: &refusal }
        .deserialize(&mut deserializer)
        .and_then(|value| deserializer.end().map(|()| value))
        .map_err(|error| refusal.take().unwrap_or_else(|| malformed(&Path::Body, error)))
}

/// The parser's messages give a position, and never quote the text.
fn malformed(path: &Path<'_>, error: impl fmt::Display) -> Error {
    path.invalid(format_args!("is not valid JSON: {error}"))
}

#[derive(Clone, Copy)]
struct Node<'a> {
    path: &'a Path<'a>,
    depth: usize,
    /// Carries our own error past the parser, whose error type holds only text.
    refusal: &'a Cell<Option<Error>>,
}

impl Node<'_> {
    fn refuse<E: de::Error>(self, error: Error) -> E {
        self.refusal.set(Some(error));
        E::custom("refused")
    }

    fn inner_depth<E: de::Error>(self) -> Result<usize, E> {
        if self.depth == MAX_DEPTH {
            let problem = format!("is nested deeper than the limit of {MAX_DEPTH} levels");
            return Err(self.refuse(Path::Body.invalid(problem)));
        }
        Ok(self.depth + 1)
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self).inspect_err(|error| {
            // The innermost value that fails names the place.
            let first = self.refusal.take().unwrap_or_else(|| malformed(self.path, error));
            self.refusal.set(Some(first));
        })
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let depth = self.inner_depth()?;
        let mut array = Vec::new();
        loop {
            let path = Path::Index(self.path, array.len());
            match items.next_element_seed(Node { path: &path, depth, ..self })? {
                Some(item) => array.push(item),
                None => return Ok(Value::Array(array)),
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let depth = self.inner_depth()?;
        let mut object = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let path = Path::Key(self.path, &key);
            if object.contains_key(&key) {
                return Err(self.refuse(path.invalid("is given more than once")));
            }
            let value = entries.next_value_seed(Node { path: &path, depth, ..self })?;
            object.insert(key, value);
        }
        Ok(Value::Object(object))
    }
}
