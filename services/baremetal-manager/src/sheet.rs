//! Reads a cabling sheet as people save it. Each refusal names its line and column.

mod column;
mod json;
mod known;
mod merge;
mod table;
mod text;
mod values;

use std::fmt;

use domain::{Error, Result};

use self::column::{Column, Field};
pub use self::{known::Known, merge::Merged};

const MAX_ROWS: usize = 50_000;
/// A short row gets a cell for every column, so a small file can hold a great many.
const MAX_CELLS: usize = 250_000;
const MAX_COLUMNS: usize = 256;
const LONGEST_CELL: usize = 4096;
const MAX_IGNORED: usize = 64;

#[derive(Default)]
pub struct Sheet {
    rows: Vec<Row>,
    cells_read: usize,
    /// The headers that mean nothing to us.
    pub ignored: Vec<String>,
}

/// A machine, or one more of its cables.
struct Row {
    place: Place,
    cells: Vec<Cell>,
    /// Where it says outright that it has no machine, as a row for an uplink might.
    disowned: Option<Place>,
}

struct Cell {
    column: Column,
    text: String,
    place: Place,
}

#[derive(Clone, Debug)]
pub struct Place {
    line: usize,
    column: usize,
    header: String,
}

impl Sheet {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let text = text::decode(bytes)?;
        if text.trim().is_empty() {
            return Err(Error::invalid("sheet", "is empty"));
        }
        let sheet = if json::is_json(&text) { json::read(&text) } else { table::read(&text) }?;
        if sheet.rows.is_empty() {
            return Err(Error::invalid("sheet", "has no machines"));
        }
        Ok(sheet)
    }

    fn add(&mut self, place: Place, cells: Vec<Cell>) -> Result<()> {
        self.cells_read += cells.len();
        if self.cells_read > MAX_CELLS {
            return Err(place.invalid(format!("a sheet has at most {MAX_CELLS} cells; split it")));
        }
        if let Some(long) = cells.iter().find(|cell| cell.text.len() > LONGEST_CELL) {
            return Err(long.place.invalid(format!("is longer than {LONGEST_CELL} bytes")));
        }
        let mut row = Row { place, cells, disowned: None };
        for cell in row.cells.iter_mut().filter(|cell| text::is_placeholder(&cell.text)) {
            cell.text.clear();
            if matches!(cell.column.field, Field::MachineId | Field::Hostname) {
                row.disowned = Some(cell.place.clone());
            }
        }
        if self.rows.len() == MAX_ROWS {
            return Err(row.place.invalid(format!("a sheet has at most {MAX_ROWS} rows")));
        }
        if row.cells.iter().any(|cell| !cell.text.is_empty()) {
            self.rows.push(row);
        }
        Ok(())
    }

    fn ignore(&mut self, header: &str) {
        let header = short(header);
        if !header.is_empty() && self.ignored.len() < MAX_IGNORED && !self.ignored.contains(&header)
        {
            self.ignored.push(header);
        }
    }
}

impl Row {
    /// Blank ones too.
    fn all(&self, field: Field) -> impl Iterator<Item = &Cell> {
        self.cells.iter().filter(move |cell| cell.column.field == field)
    }

    fn filled(&self, field: Field) -> impl Iterator<Item = &Cell> {
        self.all(field).filter(|cell| !cell.text.is_empty())
    }
}

impl Place {
    fn new(line: usize, column: usize, header: &str) -> Self {
        Self { line, column, header: short(header) }
    }

    fn invalid(&self, problem: impl fmt::Display) -> Error {
        Error::invalid(&self.to_string(), problem)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)?;
        if self.header.is_empty() { Ok(()) } else { write!(f, " ({})", self.header) }
    }
}

fn short(header: &str) -> String {
    agent::one_line(header, 40)
}
