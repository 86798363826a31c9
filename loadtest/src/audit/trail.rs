//! The product's own audit log.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use tokio::process::Command;

use super::ids::{CorrelationId, EntryId};
use crate::{api::Api, site::Site};

#[derive(Clone)]
pub struct Trail {
    pub changes: Vec<Entry>,
    /// What [`Self::verify`] found wrong.
    pub damage: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct Entry {
    pub entry_id: EntryId,
    pub correlation_id: CorrelationId,
    pub result: String,
}

impl Trail {
    pub(super) async fn read(operator: &Api) -> Result<Self> {
        #[derive(Deserialize)]
        struct Record {
            entry: Entry,
        }
        let mut records: Vec<Record> = operator.list("/api/audit/records?kind=CHANGE").await?;
        // A change that hands out a secret, such as a terminal's ticket, is filed under that.
        records.extend(operator.list("/api/audit/records?kind=SECRET").await?);
        Ok(Self { changes: records.into_iter().map(|it| it.entry).collect(), damage: None })
    }

    /// Runs `gpuaas audit verify`.
    pub async fn verify(&mut self, gpuaas: &Path, site: &Site) -> Result<()> {
        let mut command = Command::new(gpuaas);
        command
            .args(["audit", "verify", "--config"])
            .arg(site.dir.join("config/orbiter-auth.toml"));
        let output = command.output().await.context("cannot run gpuaas audit verify")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        self.damage = (!output.status.success()).then(|| complaint.trim().to_owned());
        Ok(())
    }
}

impl Entry {
    /// A service that dies just after its answer leaves the result unknown.
    pub fn allows_success(&self) -> bool {
        matches!(&*self.result, "OK" | "UNKNOWN")
    }
}
