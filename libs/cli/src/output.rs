//! Results go to standard output, and everything else to standard error. No text reaches either
//! with its control characters, since other people have written much of it.

mod column;
mod details;
mod table;
mod yaml;

use std::{
    borrow::Cow,
    env,
    fmt::{Display, Write as _},
    io::{self, ErrorKind, IsTerminal, Write, stderr, stdout},
};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use client::{Chunks, Reply};
use serde_json::Value;

pub use self::column::{Column, flat};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
    Csv,
    Id,
}

impl Format {
    /// The first column holds what `-o id` prints.
    pub fn list(self, columns: &[Column], rows: &[Value]) -> Result<()> {
        match self {
            Self::Table if rows.is_empty() => {
                note("There are none.");
                Ok(())
            }
            Self::Table => print(&table::aligned(columns, rows, has_color(&stdout()))),
            Self::Csv => print(&table::csv(columns, rows, true)?),
            Self::Id => print(&table::ids(columns, rows)),
            Self::Json | Self::Yaml => self.document(&rows.into()),
        }
    }

    /// One thing, as a row where the format has rows.
    pub fn row(self, columns: &[Column], row: Value) -> Result<()> {
        self.report(&row, columns, std::slice::from_ref(&row))
    }

    /// A document, which the formats that have rows show as these.
    pub fn report(self, whole: &Value, columns: &[Column], rows: &[Value]) -> Result<()> {
        match self {
            Self::Json | Self::Yaml => self.document(whole),
            _ => self.list(columns, rows),
        }
    }

    /// One thing in full. People are not shown the fields in `omitted`.
    pub fn details(self, columns: &[Column], thing: Value, omitted: &[&str]) -> Result<()> {
        match self {
            Self::Table => print(&details::render(&thing, omitted, has_color(&stdout()))),
            _ => self.row(columns, thing),
        }
    }

    /// One row of a list that has no end. Returns whether anyone still reads.
    pub fn next(self, columns: &[Column], row: Value, is_first: bool) -> Result<bool> {
        let text = match self {
            Self::Table => table::line(columns, &row, has_color(&stdout())),
            Self::Csv => table::csv(columns, &[row], is_first)?,
            Self::Id => table::ids(columns, &[row]),
            Self::Json => format!("{}\n", inert(&row.to_string())),
            Self::Yaml => format!("---\n{}", inert(&yaml::render(&row)?)),
        };
        write(text.as_bytes())
    }

    /// As YAML if that was asked for, and otherwise as JSON.
    pub fn document(self, document: &Value) -> Result<()> {
        let text = match self {
            Self::Yaml => yaml::render(document)?,
            _ => format!("{document:#}\n"),
        };
        print(&inert(&text))
    }
}

/// A message as the API writes it.
pub fn json(message: &impl prost::Name) -> Result<Value> {
    Ok(proto::json::render(&proto::json::reflect(message)?))
}

pub fn rows<M: prost::Name>(messages: &[M]) -> Result<Vec<Value>> {
    messages.iter().map(json).collect()
}

/// Prints text that is safe already.
pub fn print(text: &str) -> Result<()> {
    write(text.as_bytes()).map(drop)
}

/// Returns whether anyone still reads. A reader who has had enough, as `head` has, is no error.
pub fn write(bytes: &[u8]) -> Result<bool> {
    let mut out = stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write the output"),
    }
}

/// Passes a reply on as it arrives: byte for byte, unless it goes to a terminal.
pub async fn relay(mut reply: Reply<Chunks>) -> Result<()> {
    let is_terminal = stdout().is_terminal();
    while let Some(chunk) = reply.body.next().await? {
        let is_read = if is_terminal {
            write(inert(&String::from_utf8_lossy(&chunk).replace('\r', "")).as_bytes())?
        } else {
            write(&chunk)?
        };
        if !is_read {
            break;
        }
    }
    Ok(())
}

pub fn note(text: impl Display) {
    let _: io::Result<()> = writeln!(stderr(), "{}", inert(&text.to_string()));
}

/// A note that begins with a coloured word.
pub fn tell(tone: Tone, label: &str, text: impl Display) {
    let label = tone.paint(label, has_color(&stderr()));
    let _: io::Result<()> = writeln!(stderr(), "{label} {}", inert(&text.to_string()));
}

/// Keeps lines and tabs. The escapes are those of JSON and YAML, so a document stays valid.
pub fn inert(text: &str) -> Cow<'_, str> {
    escape(text, |it| is_active(it) && !matches!(it, '\n' | '\t'))
}

/// For text that must stay on its line.
pub fn inline(text: &str) -> Cow<'_, str> {
    escape(text, is_active)
}

/// Whether a terminal would act on it, or reorder the text around it.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, is_unsafe: fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::new();
    for character in text.chars() {
        if is_unsafe(character) {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe.into()
}

/// `1 node`, `2 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Busy,
    Bad,
}

impl Tone {
    /// For a state, a severity or a verdict.
    pub fn of(word: &str) -> Self {
        match word {
            "ACTIVE" | "AVAILABLE" | "HEALTHY" | "INTACT" | "OK" | "READY" | "RUNNING" => {
                Self::Good
            }
            "CRITICAL" | "DEGRADED" | "DRIFTED" | "FAILED" | "FIRING" | "QUARANTINED"
            | "SUSPENDED" | "UNREACHABLE" => Self::Bad,
            "DECOMMISSIONED" | "DELETED" | "RELEASED" | "RESOLVED" | "RETIRED" => Self::Faint,
            _ if word == "CORDONED" || word.ends_with("ING") => Self::Busy,
            _ => Self::Plain,
        }
    }

    pub fn paint(self, text: &str, has_color: bool) -> String {
        let style = match self {
            _ if !has_color => Style::new(),
            Self::Plain => Style::new(),
            Self::Strong => Style::new().bold(),
            Self::Faint => Style::new().dimmed(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Busy => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
        };
        format!("{style}{}{style:#}", inline(text))
    }
}

/// Whether it is a terminal that can redraw a line.
pub fn is_lively(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("TERM").is_some_and(|name| name != "dumb")
}

pub fn has_color(stream: &impl IsTerminal) -> bool {
    is_lively(stream) && env::var_os("NO_COLOR").is_none_or(|it| it.is_empty())
}
