//! Leases by machine, and the leases that the rollup has yet to catch up with.

use std::collections::HashMap;

use domain::{MachineId, NodeId, time::Time};
use sqlx::{PgExecutor, Row, postgres::PgRow};
use store::{Result, postgres::column};

use super::lease;
use crate::model::{
    activity::holder::{Holder, Holders, Lease},
    window::Window,
};

/// These machines' leases within an hour of `window`, and the `named` ones however far off. They
/// are any tenant's, and serve only to tell whose a sample is.
pub async fn around(
    db: impl PgExecutor<'_>,
    machines: &[&MachineId],
    window: Window,
    named: &[&NodeId],
) -> Result<HashMap<MachineId, Holders>> {
    let query = sqlx::query(
        "SELECT * FROM (
             SELECT node_id, project_id, machine_id, flavor, gpus, vcpus, active_at, billed_until,
                    lead(active_at) OVER (PARTITION BY machine_id ORDER BY active_at, billed_until) AS followed_at
             FROM leases WHERE machine_id = ANY($1)) AS l
         WHERE node_id = ANY($4) OR (active_at < $3 + interval '1 hour'
             AND (billed_until IS NULL OR billed_until > $2 - interval '1 hour'))",
    )
    .bind(column(machines, |id| id.as_str()))
    .bind(window.from)
    .bind(window.to)
    .bind(column(named, |id| id.as_str()));

    let mut machines = HashMap::<_, Holders>::new();
    for row in query.fetch_all(db).await? {
        let holder = Holder { lease: lease(&row)?, followed_at: row.try_get("followed_at")? };
        machines.entry(holder.lease.machine_id.clone()).or_default().0.push(holder);
    }
    Ok(machines)
}

/// Each lease that is new or has changed, and from when its hours are out of date. Those that were
/// over by `read_from` have none.
pub async fn changed(db: impl PgExecutor<'_>, read_from: Time) -> Result<Vec<(Lease, Time)>> {
    let query = sqlx::query(concat!(
        "SELECT l.*, stale.since FROM leases l",
        staleness!(),
        "WHERE stale.since IS NOT NULL AND l.machine_id <> ''
           AND (l.billed_until IS NULL OR l.billed_until > $1 OR seen.node_id IS NOT NULL)"
    ));
    let change = |row: &PgRow| Ok((lease(row)?, row.try_get("since")?));
    query.bind(read_from).fetch_all(db).await?.iter().map(change).collect()
}

/// Notes that these leases' hours are up to date.
pub async fn caught_up(db: impl PgExecutor<'_>, leases: &[&Lease]) -> Result<()> {
    sqlx::query(
        "INSERT INTO activity_leases
         SELECT * FROM unnest($1::text[], $2::int8[], $3::int8[], $4::timestamptz[], $5::timestamptz[])
         ORDER BY 1
         ON CONFLICT (node_id) DO UPDATE SET (gpus, vcpus, active_at, billed_until) =
             (excluded.gpus, excluded.vcpus, excluded.active_at, excluded.billed_until)",
    )
    .bind(column(leases, |lease| lease.node_id.as_str()))
    .bind(column(leases, |lease| lease.gpus))
    .bind(column(leases, |lease| lease.vcpus))
    .bind(column(leases, |lease| lease.active_at))
    .bind(column(leases, |lease| lease.billed_until))
    .execute(db)
    .await?;
    Ok(())
}
