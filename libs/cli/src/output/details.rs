//! One resource in full: a line for each field that is set, and then a table for each list.

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::{Column, Tone, column::flat, inline, table};

#[derive(Default)]
struct Page<'a> {
    fields: Vec<(String, String)>,
    lists: Vec<(String, &'a [Value])>,
}

pub fn render(thing: &Value, omitted: &[&str], has_color: bool) -> String {
    let mut page = Page::default();
    page.add(String::new(), thing, omitted);

    let width = page.fields.iter().map(|(path, _)| inline(path).width()).max().unwrap_or_default();
    let mut text = String::new();
    for (path, value) in &page.fields {
        let tone = if path == "state" { Tone::of(value) } else { Tone::Plain };
        let padding = " ".repeat(width - inline(path).width());
        let (path, value) = (Tone::Faint.paint(path, has_color), tone.paint(value, has_color));
        text += &format!("{path}{padding}  {value}\n");
    }
    for (path, rows) in &page.lists {
        let keys = rows.iter().take(1).filter_map(Value::as_object).flat_map(|row| row.keys());
        let keys = keys.filter(|key| !omitted.contains(&&*format!("{path}.{key}")));
        let titles = Vec::from_iter(keys.map(|key| (key.to_uppercase(), key)));
        let columns = Vec::from_iter(titles.iter().map(|(title, key)| Column::word(title, key)));
        text += &format!("\n{}\n", Tone::Faint.paint(path, has_color));
        let table = table::aligned(&columns, rows, has_color);
        text.extend(table.lines().flat_map(|line| ["  ", line, "\n"]));
    }
    text
}

impl<'a> Page<'a> {
    fn add(&mut self, path: String, value: &'a Value, omitted: &[&str]) {
        match value {
            _ if omitted.contains(&path.as_str()) => {}
            Value::Object(fields) => {
                for (key, value) in fields {
                    let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                    self.add(path, value, omitted);
                }
            }
            Value::Array(rows) if rows.iter().any(Value::is_object) => {
                self.lists.push((path, rows));
            }
            Value::Bool(false) => {}
            _ => self.fields.extend(Some((path, flat(value))).filter(|(_, it)| !it.is_empty())),
        }
    }
}
