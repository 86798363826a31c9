//! What the demo prints.

use std::{fmt::Display, time::Instant};

use proto::common::v1::Progress;

pub struct Show {
    started: Instant,
}

/// Prints each of a resource's phases once.
pub struct Phases<'a> {
    show: &'a Show,
    shown: usize,
}

impl Show {
    pub fn start() -> Self {
        Self { started: Instant::now() }
    }

    pub fn step(&self, title: impl Display) {
        println!("\n{title}");
    }

    pub fn note(&self, text: impl Display) {
        println!("{:>7.2}s  {text}", self.started.elapsed().as_secs_f64());
    }

    pub fn phases(&self) -> Phases<'_> {
        Phases { show: self, shown: 0 }
    }

    /// Each row of a CSV file as a column of fields, since a bill is wider than a terminal.
    pub fn table(&self, file: &[u8]) -> anyhow::Result<()> {
        let mut reader = csv::Reader::from_reader(file);
        let header = reader.headers()?.clone();
        let width = header.iter().map(str::len).max().unwrap_or(0);
        let rows = reader.records().collect::<Result<Vec<_>, _>>()?;
        anyhow::ensure!(!rows.is_empty(), "the bill is empty");
        for row in &rows {
            println!();
            for (name, value) in header.iter().zip(row).filter(|(_, value)| !value.is_empty()) {
                println!("          {name:width$}  {value}");
            }
        }
        Ok(())
    }
}

impl Phases<'_> {
    pub fn skipping(self, shown: usize) -> Self {
        Self { shown, ..self }
    }

    pub fn follow(&mut self, progress: &Option<Progress>) {
        for entry in progress.iter().flat_map(|progress| &progress.history).skip(self.shown) {
            self.show.note(&entry.phase);
            self.shown += 1;
        }
    }
}
