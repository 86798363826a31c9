//! A restore's hold on a database. While it lasts the service does not run, and so neither does any
//! reconciler or repair of drift: one that runs exits, and one that starts waits.

use std::time::Duration;

use anyhow::bail;
use domain::time::Time;
use mesh::Mesh;
use serde::{Deserialize, Serialize};

use crate::{Database, Error};

/// The table or collection, which has something in it only during a hold.
pub const NAME: &str = "_hold";
/// How soon a running service notices.
pub const NOTICE: Duration = Duration::from_secs(2);

/// The time whose records were lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub since: Time,
    pub until: Time,
}

impl Gap {
    /// More than any one version or generation can have grown meanwhile.
    pub fn leap(self) -> u64 {
        1000 + (self.until - self.since).num_seconds().unsigned_abs() * 10
    }
}

/// Stops the service when a hold begins.
pub fn watch(mesh: &mut Mesh, db: &impl Database) {
    let db = db.clone();
    mesh.spawn("the database", async move {
        while !db.is_held().await.unwrap_or(false) {
            tokio::time::sleep(NOTICE).await;
        }
        bail!("a restore has begun");
    });
}

pub(crate) fn waiting() -> Error {
    Error::Unavailable("a restore holds it until `gpuaas restore accept`".into())
}
