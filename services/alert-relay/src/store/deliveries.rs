//! What the relay owes. These queries serve no user, and so take no scope.

use domain::DeliveryId;
use sqlx::{FromRow, PgExecutor, Row, types::Json};
use store::{
    Error, Result,
    postgres::{Tx, column},
};

use crate::model::{Attempt, Delivery, LaneId, Received};

pub async fn insert(tx: &mut Tx, owed: &[(LaneId, &Received)]) -> Result<()> {
    sqlx::query(
        "INSERT INTO deliveries (delivery_id, lane_id, event_id, sequence, body, origin)
         SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::int8[], $5::bytea[], $6::jsonb[])",
    )
    .bind(column(owed, |_| String::from(DeliveryId::generate())))
    .bind(column(owed, |(lane_id, _)| lane_id.as_ref()))
    .bind(column(owed, |(_, event)| event.id.as_str()))
    .bind(column(owed, |(_, event)| i64::try_from(event.raw.resource_version).unwrap_or(i64::MAX)))
    .bind(column(owed, |(_, event)| event.render()))
    .bind(column(owed, |(_, event)| Json(&event.origin)))
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// The delivery whose turn it is.
pub async fn oldest(db: impl PgExecutor<'_>, lane_id: &LaneId) -> Result<Option<Delivery>> {
    let query = sqlx::query(
        "SELECT * FROM deliveries WHERE lane_id = $1 AND delivered_at IS NULL
         ORDER BY sequence, delivery_id LIMIT 1",
    );
    let Some(row) = query.bind(lane_id.as_ref()).fetch_optional(db).await? else { return Ok(None) };
    Ok(Some(Delivery {
        id: row.try_get::<&str, _>("delivery_id")?.parse().map_err(Error::broken)?,
        event_id: row.try_get::<&str, _>("event_id")?.parse().map_err(Error::broken)?,
        body: row.try_get("body")?,
        origin: row.try_get::<Json<_>, _>("origin")?.0,
    }))
}

pub async fn record(tx: &mut Tx, attempt: &Attempt) -> Result<()> {
    let query = sqlx::query(
        "UPDATE deliveries SET attempts = attempts + 1, last_error = $2,
                               delivered_at = CASE WHEN $2 IS NULL THEN now() END
         WHERE delivery_id = $1",
    );
    query.bind(attempt.delivery_id.as_str()).bind(&attempt.error).execute(&mut **tx).await?;
    Ok(())
}

#[derive(FromRow)]
pub struct Backlog {
    pub dead: i64,
    pub pending: i64,
    /// The age of the oldest pending delivery, or 0.
    pub oldest_seconds: f64,
}

pub async fn backlog(db: impl PgExecutor<'_>) -> Result<Backlog> {
    let query = sqlx::query_as(
        "SELECT count(*) FILTER (WHERE dead) AS dead, count(*) FILTER (WHERE NOT dead) AS pending,
                coalesce(extract(epoch FROM now() - min(received_at) FILTER (WHERE NOT dead)), 0)
                    ::float8 AS oldest_seconds
         FROM owed",
    );
    Ok(query.fetch_one(db).await?)
}
