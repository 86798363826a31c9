//! YAML that still means the same once its control characters are escaped.

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

use super::inert;

struct Tree<'a>(&'a Value);

pub fn render(document: &Value) -> Result<String> {
    Ok(serde_saphyr::to_string(&Tree(document))?)
}

impl Serialize for Tree<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            // YAML reads escapes only between double quotes.
            Value::String(text) if inert(text) != *text => {
                DoubleQuoted(text.as_str()).serialize(out)
            }
            Value::Array(items) => out.collect_seq(items.iter().map(Tree)),
            Value::Object(fields) => {
                out.collect_map(fields.iter().map(|(key, it)| (key, Tree(it))))
            }
            scalar => scalar.serialize(out),
        }
    }
}
