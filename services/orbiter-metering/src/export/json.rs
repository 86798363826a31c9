//! The invoice's rows as one JSON document, in which no text is altered.

use domain::{Error, Result};
use serde::Serialize;
use serde_json::json;

use super::{Cell, Heading, invoice, rows::Row};
use crate::model::record::Labels;

pub const TAIL: &str = "\n]}\n";

pub fn head(Heading { books, period }: &Heading) -> String {
    let (window, is_closed) = (period.window(books.zone), books.is_closed(*period));
    let fields = json!({
        "tenant_id": books.tenant_id,
        "period": period.to_string(),
        "state": if is_closed { "CLOSED" } else { "OPEN" },
        "from": invoice::time(window.from),
        "to": invoice::time(window.to),
        "currency": books.currency,
    });
    format!("{},\"items\":[", fields.to_string().trim_end_matches('}'))
}

pub fn write(heading: &Heading, row: &Row, is_first: bool, out: &mut Vec<u8>) -> Result<()> {
    #[derive(Serialize)]
    struct Item<'a> {
        #[serde(flatten, serialize_with = "by_column")]
        cells: &'a [Cell<'a>],
        labels: &'a Labels,
    }

    out.extend_from_slice(if is_first { b"\n" } else { b",\n" });
    let (cells, none) = (&invoice::cells(heading, row), Labels::new());
    let labels = row.charge.as_ref().map_or(&none, |charge| &charge.labels);
    serde_json::to_writer(out, &Item { cells, labels }).map_err(Error::internal)
}

fn by_column<S: serde::Serializer>(cells: &&[Cell<'_>], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(invoice::COLUMNS.iter().zip(cells.iter().map(Cell::as_str)))
}
