//! A sheet in CSV, with whichever separator it has.

use std::collections::HashMap;

use csv::ReaderBuilder;
use domain::{Error, Result};

use super::{Cell, MAX_COLUMNS, Place, Sheet, column::Column, text::tidy};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows of titles and notes may precede the header.
const MAX_PREAMBLE: usize = 50;

struct Record {
    line: usize,
    cells: Vec<String>,
    /// A quotation mark opens a cell, and nothing closes it.
    unclosed: bool,
}

pub fn read(text: &str) -> Result<Sheet> {
    let (separator, header) = find_header(text)?;
    let columns = columns(&header);
    let mut sheet = Sheet::default();
    for (name, column) in header.cells.iter().zip(&columns) {
        if column.is_none() {
            sheet.ignore(name);
        }
    }
    for record in records(text, separator).filter(|record| record.line >= header.line) {
        let place = |index: usize| {
            Place::new(record.line, index + 1, header.cells.get(index).map_or("", |it| it))
        };
        if record.unclosed {
            return Err(place(record.cells.len() - 1).invalid("a quotation mark is never closed"));
        }
        // Sheets that were joined, or printed in pages, repeat their header.
        if record.cells == header.cells || is_comment(&record) {
            continue;
        }
        if let Some(extra) = record.cells.iter().skip(columns.len()).position(|it| !it.is_empty()) {
            let problem = "has no header; a cell that holds the separator needs quotation marks";
            return Err(place(columns.len() + extra).invalid(problem));
        }
        let cells = columns.iter().enumerate().filter_map(|(index, column)| {
            let text = record.cells.get(index).cloned().unwrap_or_default();
            Some(Cell { column: column.clone()?, text, place: place(index) })
        });
        sheet.add(place(0), cells.collect())?;
    }
    Ok(sheet)
}

/// The header is the row that names a machine and has the most columns that we know. Titles, notes
/// and Excel's `sep=;` come before it, and no other separator makes as much sense of it.
fn find_header(text: &str) -> Result<(u8, Record)> {
    let candidates = SEPARATORS.into_iter().flat_map(|separator| {
        records(text, separator).take(MAX_PREAMBLE).map(move |record| (separator, record))
    });
    let scored = candidates.filter(|(_, it)| it.cells.len() <= MAX_COLUMNS).filter_map(|it| {
        let known: Vec<_> = it.1.cells.iter().filter_map(|name| Column::named(name)).collect();
        let names_one = known.iter().any(|column| column.field.names_the_machine());
        names_one.then_some((known.len(), it))
    });
    let best = scored.min_by_key(|(known, (_, record))| (std::cmp::Reverse(*known), record.line));
    best.map(|(_, header)| header).ok_or_else(|| {
        let problem =
            "is neither plain JSON, nor CSV with a column for machine_id, hostname or mac";
        Error::invalid("sheet", problem)
    })
}

/// In `Switch, Port, Switch, Port`, the second switch goes with the second port.
fn columns(header: &Record) -> Vec<Option<Column>> {
    let mut seen = HashMap::new();
    let mut numbered = |Column { field, group }| {
        let repeats = seen.entry((field, group.clone())).and_modify(|it| *it += 1).or_insert(0);
        Column { field, group: if *repeats == 0 { group } else { format!("{group}'{repeats}") } }
    };
    header.cells.iter().map(|name| Column::named(name).map(&mut numbered)).collect()
}

fn is_comment(record: &Record) -> bool {
    record.cells.first().is_some_and(|first| first.starts_with("# "))
}

/// The rows that are not blank.
fn records(text: &str, separator: u8) -> impl Iterator<Item = Record> {
    let mut reader = (ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true))
        .from_reader(text.as_bytes());
    let records = std::iter::from_fn(move || {
        let (start, mut record) = (reader.position().clone(), csv::StringRecord::new());
        // Reading text from memory, with rows of any length, cannot fail.
        reader.read_record(&mut record).ok().filter(|&more| more)?;
        let end = usize::try_from(reader.position().byte()).ok()?;
        let raw = text.get(usize::try_from(start.byte()).ok()?..end)?;
        // The reader passes over empty lines without counting them as the record's own.
        let skipped = raw.len() - raw.trim_start_matches('\n').len();
        let swallows_the_end = record.iter().next_back().is_some_and(|last| last.contains('\n'));
        Some(Record {
            line: usize::try_from(start.line()).ok()? + skipped,
            cells: record.iter().map(|cell| tidy(cell).to_owned()).collect(),
            unclosed: end == text.len() && swallows_the_end && raw.matches('"').count() % 2 == 1,
        })
    });
    records.filter(|record| record.cells.iter().any(|cell| !cell.is_empty()))
}
