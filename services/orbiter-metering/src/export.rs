//! A month's charges as a file, of which only one batch is in memory at a time.

mod focus;
mod invoice;
mod json;
mod rows;
mod spend;

use std::borrow::Cow;

use domain::{Error, Result, Scope};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use proto::HttpBody;
use store::Postgres;
use tonic::Status;

use self::rows::{Row, Rows};
pub use self::spend::spend;
use crate::model::{calendar::Month, ledger::Books};

pub type Download = BoxStream<'static, Result<HttpBody, Status>>;

pub enum Format {
    Invoice,
    Json,
    Focus { issuer: String },
}

/// What is the same in every row.
pub struct Heading {
    pub books: Books,
    pub period: Month,
}

pub async fn start(
    db: &Postgres,
    scope: Scope,
    heading: Heading,
    format: Format,
) -> Result<Download> {
    let (content_type, head, tail) = match format {
        Format::Invoice => (CSV, invoice::COLUMNS.join(",") + "\r\n", ""),
        Format::Focus { .. } => (CSV, focus::COLUMNS.join(",") + "\r\n", ""),
        Format::Json => ("application/json", json::head(&heading), json::TAIL),
    };
    let rows = Rows::start(db, scope, &heading).await?;
    let middle = stream::try_unfold(Export { rows, heading, format, written: 0 }, Export::next);
    let chunks =
        stream::iter([Ok(head.into())]).chain(middle).chain(stream::iter([Ok(tail.into())]));
    let body = move |data| HttpBody { content_type: content_type.into(), data };
    Ok(chunks.map(move |chunk| Ok(body(chunk?))).boxed())
}

const CSV: &str = "text/csv; charset=utf-8";
/// Far below the size of a gRPC message, however long the labels are.
const CHUNK_BYTES: usize = 256 << 10;

struct Export {
    rows: Rows,
    heading: Heading,
    format: Format,
    written: usize,
}

impl Export {
    async fn next(mut self) -> Result<Option<(Vec<u8>, Self)>> {
        let mut chunk = Vec::new();
        while chunk.len() < CHUNK_BYTES
            && let Some(row) = self.rows.next().await?
        {
            self.write(&row, &mut chunk)?;
            self.written += 1;
        }
        Ok((!chunk.is_empty()).then_some((chunk, self)))
    }

    fn write(&self, row: &Row, out: &mut Vec<u8>) -> Result<()> {
        match &self.format {
            Format::Invoice => write_csv(&invoice::cells(&self.heading, row), out),
            Format::Focus { issuer } => write_csv(&focus::cells(&self.heading, issuer, row)?, out),
            Format::Json => json::write(&self.heading, row, self.written == 0, out),
        }
    }
}

enum Cell<'a> {
    /// Someone may have chosen it.
    Text(Cow<'a, str>),
    /// A number, a time or a word of ours. A credit's minus sign must stay one.
    Plain(String),
}

impl<'a> Cell<'a> {
    const NULL: Self = Self::Plain(String::new());

    fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    fn plain(value: impl ToString) -> Self {
        Self::Plain(value.to_string())
    }

    fn optional(value: Option<impl ToString>) -> Self {
        Self::Plain(value.map(|value| value.to_string()).unwrap_or_default())
    }

    fn as_str(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Plain(text) => text,
        }
    }

    /// Gives an apostrophe to what a spreadsheet would take for a formula.
    fn inert(&self) -> Cow<'_, [u8]> {
        const MARKS: [char; 11] = ['=', '+', '-', '@', '＝', '＋', '－', '＠', '\t', '\r', '\n'];
        match self {
            Self::Text(text) if text.trim_start_matches(' ').starts_with(MARKS) => {
                format!("'{text}").into_bytes().into()
            }
            other => other.as_str().as_bytes().into(),
        }
    }
}

fn write_csv(cells: &[Cell<'_>], out: &mut Vec<u8>) -> Result<()> {
    let mut csv = csv::WriterBuilder::new();
    let mut csv = csv.terminator(csv::Terminator::CRLF).buffer_capacity(1024).from_writer(out);
    csv.write_record(cells.iter().map(Cell::inert)).map_err(Error::internal)?;
    csv.flush().map_err(Error::internal)
}
