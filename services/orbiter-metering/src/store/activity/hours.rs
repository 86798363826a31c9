//! Each lease's measured use, by hour.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use domain::{NodeId, Scope, time::Time};
use sqlx::{PgConnection, PgExecutor, Row, postgres::PgRow};
use store::{Result, postgres::column};

use super::typed;
use crate::{
    model::{
        activity::{
            Device,
            attribution::{LeaseHour, Measured, Run},
        },
        window::Window,
    },
    store::tenant,
};

/// Puts `measured` in place of all that these nodes had in these hours.
pub async fn replace(
    tx: &mut PgConnection,
    hours: &[(&NodeId, Time)],
    measured: &[(LeaseHour, Measured)],
) -> Result<()> {
    sqlx::query(
        "DELETE FROM activity_hours h
         USING unnest($1::text[], $2::timestamptz[]) AS old (node_id, hour), unnest($3::text[]) AS kind
         WHERE (h.node_id, h.device, h.hour) = (old.node_id, kind, old.hour)",
    )
    .bind(column(hours, |(node_id, _)| node_id.as_str()))
    .bind(column(hours, |&(_, hour)| hour))
    .bind(Device::ALL.map(Device::name))
    .execute(&mut *tx)
    .await?;

    // An array of arrays must be a rectangle, so the runs travel as text.
    sqlx::query(
        "INSERT INTO activity_hours
         SELECT node_id, device, hour, measured, busy, string_to_array(seen, ',')::integer[], seen_until
         FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::int8[], $5::int8[], $6::text[],
             $7::timestamptz[]) AS new (node_id, device, hour, measured, busy, seen, seen_until)",
    )
    .bind(column(measured, |(key, _)| key.node_id.as_str()))
    .bind(column(measured, |(key, _)| key.device.name()))
    .bind(column(measured, |(key, _)| key.hour))
    .bind(column(measured, |(_, it)| it.millis()))
    .bind(column(measured, |(_, it)| it.busy_millis))
    .bind(column(measured, |(key, it)| triples(key.hour, &it.seen)))
    .bind(column(measured, |(_, it)| it.seen_until()))
    .execute(tx)
    .await?;
    Ok(())
}

pub async fn load(
    db: impl PgExecutor<'_>,
    scope: &Scope,
    hours: &[(&NodeId, Time)],
) -> Result<BTreeMap<LeaseHour, Measured>> {
    let query = sqlx::query(
        "SELECT h.* FROM unnest($3::text[], $4::timestamptz[]) AS wanted (node_id, hour)
         CROSS JOIN unnest($5::text[]) AS kind
         JOIN activity_hours h ON (h.node_id, h.device, h.hour) = (wanted.node_id, kind, wanted.hour)
         JOIN leases l ON l.node_id = h.node_id
         WHERE l.tenant_id = $1 AND ($2::text[] IS NULL OR l.project_id = ANY($2))",
    )
    .bind(tenant(scope)?)
    .bind(scope.project_ids())
    .bind(column(hours, |(node_id, _)| node_id.as_str()))
    .bind(column(hours, |&(_, hour)| hour))
    .bind(Device::ALL.map(Device::name));
    query.fetch_all(db).await?.iter().map(measured).collect()
}

fn triples(hour: Time, runs: &[Run]) -> String {
    let millis = |time: Time| (time - hour).num_milliseconds();
    let triple =
        |run: &Run| format!("{},{},{}", millis(run.span.from), millis(run.span.to), run.devices);
    runs.iter().map(triple).collect::<Vec<_>>().join(",")
}

fn measured(row: &PgRow) -> Result<(LeaseHour, Measured)> {
    let hour: Time = row.try_get("hour")?;
    let at = |millis: i32| hour + TimeDelta::milliseconds(millis.into());
    let run = |&[from, to, devices]: &[i32; 3]| Run {
        span: Window { from: at(from), to: at(to) },
        devices: devices.into(),
    };
    let seen = row.try_get::<Vec<i32>, _>("seen")?.as_chunks().0.iter().map(run).collect();
    let key = LeaseHour { node_id: typed(row, "node_id")?, hour, device: typed(row, "device")? };
    Ok((key, Measured { seen, busy_millis: row.try_get("busy_millis")? }))
}
