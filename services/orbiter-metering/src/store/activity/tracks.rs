//! The machines' readings, before anyone is given them.

use std::collections::BTreeMap;

use domain::{MachineId, NodeId, time::Time};
use sqlx::{PgExecutor, Row, postgres::PgRow};
use store::{Error, Result, postgres::column};

use super::typed;
use crate::model::activity::track::{MachineHour, Track, TrackKey};

pub async fn load(
    db: impl PgExecutor<'_>,
    of: &[MachineHour],
) -> Result<BTreeMap<TrackKey, Track>> {
    let query = sqlx::query(
        "SELECT * FROM activity_tracks
         JOIN unnest($1::text[], $2::timestamptz[]) AS wanted (machine_id, hour) USING (machine_id, hour)",
    )
    .bind(column(of, |it| it.machine_id.as_str()))
    .bind(column(of, |it| it.hour));
    let track = |row: &PgRow| {
        let scraped_as = row.try_get::<&str, _>("scraped_as")?.parse().ok();
        let key = TrackKey { of: machine_hour(row)?, device: typed(row, "device")?, scraped_as };
        let track = Track::from_bytes(row.try_get("slots")?);
        Ok((key, track.ok_or_else(|| Error::broken("a track is not an hour long"))?))
    };
    query.fetch_all(db).await?.iter().map(track).collect()
}

pub async fn save(db: impl PgExecutor<'_>, tracks: &[(TrackKey, Track)]) -> Result<()> {
    sqlx::query(
        "INSERT INTO activity_tracks
         SELECT * FROM unnest($1::text[], $2::timestamptz[], $3::text[], $4::text[], $5::bytea[])
         ON CONFLICT (machine_id, hour, device, scraped_as) DO UPDATE SET slots = excluded.slots",
    )
    .bind(column(tracks, |(key, _)| key.of.machine_id.as_str()))
    .bind(column(tracks, |(key, _)| key.of.hour))
    .bind(column(tracks, |(key, _)| key.device.name()))
    .bind(column(tracks, |(key, _)| key.scraped_as.as_ref().map_or("", NodeId::as_str)))
    .bind(column(tracks, |(_, track)| track.to_bytes()))
    .execute(db)
    .await?;
    Ok(())
}

/// The hours that a change to each machine's leases can bear on: those that end after the given
/// time or shortly before it, and those that await an explanation.
pub async fn affected(
    db: impl PgExecutor<'_>,
    changes: &[(&MachineId, Time)],
) -> Result<Vec<MachineHour>> {
    let query = sqlx::query(
        "SELECT t.machine_id, t.hour FROM activity_tracks t
         JOIN unnest($1::text[], $2::timestamptz[]) AS change (machine_id, since)
             ON t.machine_id = change.machine_id AND t.hour > change.since - interval '2 hours'
         UNION
         SELECT resource_id, date_trunc('hour', starts_at, 'UTC') FROM unattributed
         WHERE id LIKE 'activity/%' AND resource_id = ANY($1)
         ORDER BY 1, 2",
    )
    .bind(column(changes, |(machine_id, _)| machine_id.as_str()))
    .bind(column(changes, |&(_, since)| since));
    query.fetch_all(db).await?.iter().map(machine_hour).collect()
}

/// Spares the hours that await an explanation or a second reading.
pub async fn prune(db: impl PgExecutor<'_>, before: Time) -> Result<()> {
    sqlx::query(
        "DELETE FROM activity_tracks t WHERE hour < $1
           AND NOT EXISTS (SELECT FROM activity_rereads r WHERE r.hour = t.hour)
           AND NOT EXISTS (SELECT FROM unattributed u WHERE u.id LIKE 'activity/%'
               AND u.resource_id = t.machine_id AND date_trunc('hour', u.starts_at, 'UTC') = t.hour)",
    )
    .bind(before)
    .execute(db)
    .await?;
    Ok(())
}

fn machine_hour(row: &PgRow) -> Result<MachineHour> {
    Ok(MachineHour { machine_id: typed(row, "machine_id")?, hour: row.try_get("hour")? })
}
