//! What baremetal-manager's events have told of machines.

use std::collections::{HashMap, HashSet};

use domain::{MachineId, time::Time};
use proto::baremetal::v1::Machine;
use store::{
    Result,
    postgres::{Tx, column},
};

use crate::model::Lease;

/// A lease's times are each set once, so events can come in any order.
pub async fn note_leases(tx: &mut Tx, leases: &[Lease]) -> Result<()> {
    sqlx::query(
        "INSERT INTO leases
         SELECT DISTINCT ON (1) * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[],
                                              $5::timestamptz[], $6::timestamptz[])
         ORDER BY 1, 6
         ON CONFLICT (node_id) DO UPDATE SET until = coalesce(leases.until, excluded.until)",
    )
    .bind(column(leases, |lease| lease.node_id.as_str()))
    .bind(column(leases, |lease| lease.machine_id.as_str()))
    .bind(column(leases, |lease| lease.tenant_id.as_str()))
    .bind(column(leases, |lease| lease.project_id.as_str()))
    .bind(column(leases, |lease| lease.since))
    .bind(column(leases, |lease| lease.until))
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Each machine's leases that had not ended by `from`, latest first.
pub async fn leases(
    tx: &mut Tx,
    machines: &[&str],
    from: Time,
) -> Result<HashMap<MachineId, Vec<Lease>>> {
    let query = sqlx::query_as::<_, Lease>(
        "SELECT * FROM leases WHERE machine_id = ANY($1) AND (until IS NULL OR until > $2) ORDER BY since DESC",
    );
    let mut by_machine = HashMap::<_, Vec<_>>::new();
    for lease in query.bind(machines).bind(from).fetch_all(&mut **tx).await? {
        by_machine.entry(lease.machine_id.clone()).or_default().push(lease);
    }
    Ok(by_machine)
}

pub async fn note_maintenance(tx: &mut Tx, machine: &Machine) -> Result<()> {
    let window = machine.maintenance.clone().unwrap_or_default();
    sqlx::query(
        "INSERT INTO maintenance VALUES ($1, $2, $3, $4)
         ON CONFLICT (machine_id) DO UPDATE SET version = $2, starts_at = $3, ends_at = $4
         WHERE maintenance.version < $2",
    )
    .bind(&machine.machine_id)
    .bind(machine.version.cast_signed())
    .bind(window.starts_at.and_then(proto::time::decode))
    .bind(window.ends_at.and_then(proto::time::decode))
    .execute(&mut **tx)
    .await?;
    Ok(())
}

pub async fn in_maintenance(tx: &mut Tx, at: Time) -> Result<HashSet<MachineId>> {
    let query = sqlx::query_scalar(
        "SELECT machine_id FROM maintenance WHERE starts_at <= $1 AND $1 < ends_at",
    );
    Ok(query.bind(at).fetch_all(&mut **tx).await?.into_iter().collect())
}
