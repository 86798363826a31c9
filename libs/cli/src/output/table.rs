//! Rows, for people and for spreadsheets.

use std::iter;

use anyhow::Result;
use rust_decimal::Decimal;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::{Column, Tone, inline};

const GAP: &str = "  ";

/// A column with nothing in it is left out.
pub fn aligned(columns: &[Column], rows: &[Value], has_color: bool) -> String {
    let mut lines = vec![String::new(); 1 + rows.len()];
    for column in columns {
        let cells = Vec::from_iter(rows.iter().map(|row| column.brief(row)));
        if cells.iter().all(|(text, _)| text.is_empty()) {
            continue;
        }
        let cells = iter::once((column.title.to_owned(), Tone::Strong)).chain(cells);
        let cells = Vec::from_iter(cells.map(|(text, tone)| match &*inline(&text) {
            "" => ("-".to_owned(), Tone::Faint),
            text => (text.to_owned(), tone),
        }));
        let width = cells.iter().map(|(text, _)| text.width()).max().unwrap_or_default();
        for (line, (text, tone)) in lines.iter_mut().zip(cells) {
            let (padding, text) = (" ".repeat(width - text.width()), tone.paint(&text, has_color));
            let (left, right) = if column.is_number() { (padding, text) } else { (text, padding) };
            line.extend([&left, &right, GAP]);
        }
    }
    lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

/// One row, where the widths of the later ones are not known.
pub fn line(columns: &[Column], row: &Value, has_color: bool) -> String {
    let cells = columns.iter().map(|column| column.brief(row)).filter(|(text, _)| !text.is_empty());
    Vec::from_iter(cells.map(|(text, tone)| tone.paint(&text, has_color))).join(GAP) + "\n"
}

pub fn ids(columns: &[Column], rows: &[Value]) -> String {
    let ids = columns.iter().take(1).flat_map(|column| rows.iter().map(|row| column.exact(row)));
    ids.map(|id| format!("{}\n", inline(&id))).collect()
}

/// Headed by the API's names for the fields.
pub fn csv(columns: &[Column], rows: &[Value], has_header: bool) -> Result<String> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    if has_header {
        csv.write_record(columns.iter().map(|column| column.path))?;
    }
    for row in rows {
        csv.write_record(columns.iter().map(|column| no_formula(&inline(&column.exact(row)))))?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

/// A spreadsheet takes what follows an apostrophe as text.
fn no_formula(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula && cell.parse::<Decimal>().is_err() { format!("'{cell}") } else { cell.into() }
}
