//! What a table shows of a document, and how people read that best.

use chrono::{DateTime, Utc};
use serde_json::Value;

use super::Tone;
use domain::text::short;

#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub(super) title: &'a str,
    /// Keys and indexes, joined by dots.
    pub(super) path: &'a str,
    look: Look,
}

#[derive(Clone, Copy)]
enum Look {
    Text,
    Id,
    Word,
    Number,
    Age,
    Time,
}

impl<'a> Column<'a> {
    pub const fn text(title: &'a str, path: &'a str) -> Self {
        Self { title, path, look: Look::Text }
    }

    /// A generated id, which a table shortens.
    pub const fn id(title: &'a str, path: &'a str) -> Self {
        Self { title, path, look: Look::Id }
    }

    /// A state or the like, which a table colours.
    pub const fn word(title: &'a str, path: &'a str) -> Self {
        Self { title, path, look: Look::Word }
    }

    /// A count or a decimal, which a table aligns to the right.
    pub const fn number(title: &'a str, path: &'a str) -> Self {
        Self { title, path, look: Look::Number }
    }

    /// A time, which a table shows by how long ago it was.
    pub const fn age(title: &'a str, path: &'a str) -> Self {
        Self { title, path, look: Look::Age }
    }

    pub const fn time(title: &'a str, path: &'a str) -> Self {
        Self { title, path, look: Look::Time }
    }

    pub(super) fn is_number(&self) -> bool {
        matches!(self.look, Look::Number)
    }

    /// For programs.
    pub(super) fn exact(&self, row: &Value) -> String {
        row.pointer(&format!("/{}", self.path.replace('.', "/"))).map(flat).unwrap_or_default()
    }

    /// For people.
    pub(super) fn brief(&self, row: &Value) -> (String, Tone) {
        let text = self.exact(row);
        let time = || DateTime::parse_from_rfc3339(&text).ok().map(|time| time.to_utc());
        let brief = match self.look {
            Look::Word => return (text.clone(), Tone::of(&text)),
            Look::Text => None,
            Look::Id => Some(short(&text).to_owned()),
            Look::Number => trimmed(&text),
            Look::Age => time().map(age),
            Look::Time => time().map(|time| time.format("%F %T%.3fZ").to_string()),
        };
        (brief.unwrap_or(text), Tone::Plain)
    }
}

/// Any value, on one line.
pub fn flat(value: &Value) -> String {
    let join = |mut parts: Vec<String>| {
        parts.retain(|part| !part.is_empty());
        parts.join(", ")
    };
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => join(items.iter().map(flat).collect()),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| (key, flat(value)));
            let fields = fields.filter(|(_, value)| !value.is_empty());
            join(fields.map(|(key, value)| format!("{key}={value}")).collect())
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

/// Without the zeros that end a long fraction. Money keeps its two places.
fn trimmed(decimal: &str) -> Option<String> {
    let (whole, fraction) = decimal.split_once('.').filter(|(_, fraction)| fraction.len() > 2)?;
    Some(format!("{whole}.{:0<2}", fraction.trim_end_matches('0')))
}

fn age(time: DateTime<Utc>) -> String {
    match (Utc::now() - time).num_seconds().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
