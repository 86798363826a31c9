//! What a backup holds. Every later release must be able to read this.

use std::{fmt, str::FromStr};

use anyhow::Context;
use chrono::NaiveDateTime;
use domain::{Service, time::Time};
use serde::{Deserialize, Serialize};

const ID_FORMAT: &str = "%Y%m%dT%H%M%S%.3fZ";

/// When it was begun. Everything that was committed by then is in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BackupId(pub Time);

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub id: BackupId,
    /// The version of the program that took it.
    pub release: String,
    pub(crate) dumps: Vec<Dump>,
    pub(crate) files: Vec<Table>,
}

/// One service's database, from one snapshot.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Dump {
    pub service: Service,
    pub schema: Stored,
    /// The fingerprints of the keys that its secrets may be sealed under.
    pub sealing_keys: Vec<String>,
    pub tables: Vec<Table>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stored {
    /// The last migration of the shared tables and of the service's, and each sequence's value.
    Postgres {
        shared: i64,
        own: i64,
        sequences: Vec<(String, i64)>,
    },
    Mongo {
        floor: i64,
    },
}

/// A table as `COPY` writes it, a collection as one BSON document after another, or a file.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Table {
    pub name: String,
    /// Of a table, as SQL.
    pub columns: String,
    pub rows: u64,
    pub parts: Vec<Part>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    pub name: String,
    /// These two are of the object, so that a copy can be checked without the key.
    pub bytes: u64,
    pub sha256: String,
}

impl Manifest {
    pub fn bytes(&self) -> u64 {
        self.parts().map(|part| part.bytes).sum()
    }

    pub fn records(&self) -> u64 {
        self.dumps.iter().flat_map(|dump| &dump.tables).map(|table| table.rows).sum()
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &Part> {
        let tables = self.dumps.iter().flat_map(|dump| &dump.tables).chain(&self.files);
        tables.flat_map(|table| &table.parts)
    }
}

impl fmt::Display for BackupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.format(ID_FORMAT).fmt(f)
    }
}

impl FromStr for BackupId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let time = NaiveDateTime::parse_from_str(text.trim(), ID_FORMAT).ok();
        Ok(Self(time.context("expected a name as `gpuaas backup list` prints it")?.and_utc()))
    }
}
