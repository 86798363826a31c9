//! Measured use. It reads `leases`, and writes to nothing that a bill is made from.

/// Joined to `leases l`: `stale.since` is from when that lease's hours are out of date, or null.
macro_rules! staleness {
    () => {
        " LEFT JOIN activity_leases seen ON seen.node_id = l.node_id
          CROSS JOIN LATERAL (SELECT CASE
              WHEN (seen.gpus, seen.vcpus, seen.active_at) IS DISTINCT FROM (l.gpus, l.vcpus, l.active_at)
                  THEN least(seen.active_at, l.active_at)
              WHEN seen.billed_until IS DISTINCT FROM l.billed_until
                  THEN least(seen.billed_until, l.billed_until)
              END AS since) AS stale "
    };
}

pub mod holders;
pub mod hours;
pub mod progress;
pub mod reports;
pub mod strays;
pub mod tracks;

use sqlx::{Row, postgres::PgRow};
use store::Result;

use super::typed;
use crate::model::activity::holder::Lease;

fn lease(row: &PgRow) -> Result<Lease> {
    Ok(Lease {
        node_id: typed(row, "node_id")?,
        project_id: typed(row, "project_id")?,
        machine_id: typed(row, "machine_id")?,
        flavor: row.try_get("flavor")?,
        gpus: row.try_get("gpus")?,
        vcpus: row.try_get("vcpus")?,
        active_at: row.try_get("active_at")?,
        billed_until: row.try_get("billed_until")?,
    })
}
