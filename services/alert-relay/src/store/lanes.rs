//! What the relay owes. These queries serve no user, and so take no scope. Whoever writes holds the
//! lock of the endpoint's record.

use domain::{
    DeliveryId, EndpointId,
    time::{self, Time},
};
use sqlx::{FromRow, PgExecutor};
use store::{
    Result,
    postgres::{Tx, column},
};

use crate::model::{Attempt, Delivery, Received, Sequel};

/// A new event must neither pass dead ones nor die untried, so it replays its lane.
pub async fn append(tx: &mut Tx, owed: &[(&EndpointId, &Received)]) -> Result<()> {
    sqlx::query(
        "WITH new AS (
             INSERT INTO deliveries (delivery_id, endpoint_id, lane, event_id, sequence)
             SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::int8[])
             RETURNING endpoint_id, lane)
         INSERT INTO lanes (endpoint_id, lane, retry_at) SELECT DISTINCT endpoint_id, lane, $6 FROM new
         ON CONFLICT (endpoint_id, lane) DO UPDATE SET dead = false, failures = 0, retry_at = $6
         WHERE lanes.dead",
    )
    .bind(column(owed, |_| String::from(DeliveryId::generate())))
    .bind(column(owed, |(endpoint_id, _)| endpoint_id.as_str()))
    .bind(column(owed, |(_, event)| event.lane()))
    .bind(column(owed, |(_, event)| event.id.as_str()))
    .bind(column(owed, |(_, event)| i64::try_from(event.raw.resource_version).unwrap_or(i64::MAX)))
    .bind(time::now())
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Completes a query that has chosen some lanes with the oldest letter of each.
macro_rules! heads_of {
    ($lanes:literal) => {
        concat!(
            "SELECT lane, failures, dead, head.* FROM (",
            $lanes,
            ") chosen, LATERAL (
                 SELECT delivery_id, event_id, type, body, origin
                 FROM deliveries JOIN events USING (event_id)
                 WHERE endpoint_id = $1 AND lane = chosen.lane AND delivered_at IS NULL
                 ORDER BY sequence, delivery_id LIMIT 1) head"
        )
    };
}

/// The letters whose turn it is, in lanes other than the `busy` ones.
pub async fn due(
    db: impl PgExecutor<'_>,
    id: &EndpointId,
    busy: &[&str],
    limit: usize,
) -> Result<Vec<Delivery>> {
    let query = sqlx::query_as(heads_of!(
        "SELECT * FROM lanes WHERE endpoint_id = $1 AND NOT dead AND retry_at <= $2 AND lane <> ALL($3)
         ORDER BY retry_at, lane LIMIT $4"
    ));
    // A storm fills empty tables, on which a kept plan would go on scanning everything.
    let query = query.bind(id).bind(time::now()).bind(busy).bind(limit as i64).persistent(false);
    Ok(query.fetch_all(db).await?)
}

/// From the dead lane that has failed least, so that a letter which is always refused hides no recovery.
pub async fn probe(db: impl PgExecutor<'_>, id: &EndpointId) -> Result<Option<Delivery>> {
    let query = sqlx::query_as(heads_of!(
        "SELECT * FROM lanes WHERE endpoint_id = $1 AND dead ORDER BY failures, retry_at LIMIT 1"
    ));
    Ok(query.bind(id).fetch_optional(db).await?)
}

pub async fn next_retry(db: impl PgExecutor<'_>, id: &EndpointId) -> Result<Option<Time>> {
    let query =
        sqlx::query_scalar("SELECT min(retry_at) FROM lanes WHERE endpoint_id = $1 AND NOT dead");
    Ok(query.bind(id).fetch_one(db).await?)
}

pub async fn has_dead(tx: &mut Tx, id: &EndpointId) -> Result<bool> {
    let query =
        sqlx::query_scalar("SELECT EXISTS (SELECT FROM lanes WHERE endpoint_id = $1 AND dead)");
    Ok(query.bind(id).fetch_one(&mut **tx).await?)
}

pub async fn record(tx: &mut Tx, id: &EndpointId, attempts: &[(&Attempt, Sequel)]) -> Result<()> {
    sqlx::query(
        "UPDATE deliveries SET attempts = attempts + 1, last_error = error,
                               delivered_at = CASE WHEN error IS NULL THEN now() END
         FROM unnest($1::text[], $2::text[]) AS tried (id, error)
         WHERE delivery_id = id AND delivery_id = ANY($1)",
    )
    .bind(column(attempts, |(attempt, _)| attempt.delivery.delivery_id.as_str()))
    .bind(column(attempts, |(attempt, _)| {
        attempt.refusal.as_ref().map(|refusal| refusal.reason.as_str())
    }))
    .persistent(false)
    .execute(&mut **tx)
    .await?;
    // A lane that was replayed during its probe keeps its fresh retries.
    sqlx::query(
        "MERGE INTO lanes
         USING unnest($2::text[], $3::bool[], $4::int4[], $5::timestamptz[], $6::bool[])
             AS tried (lane, was_dead, failures, retry_at, dead)
         ON endpoint_id = $1 AND lanes.lane = tried.lane AND lanes.lane = ANY($2)
         WHEN MATCHED AND NOT EXISTS (
             SELECT FROM deliveries d WHERE d.endpoint_id = $1 AND d.lane = tried.lane AND delivered_at IS NULL
         ) THEN DELETE
         WHEN MATCHED AND lanes.dead = was_dead THEN
             UPDATE SET failures = tried.failures, retry_at = tried.retry_at, dead = tried.dead",
    )
    .bind(id)
    .bind(column(attempts, |(attempt, _)| attempt.delivery.lane.as_str()))
    .bind(column(attempts, |(attempt, _)| attempt.delivery.dead))
    .bind(column(attempts, |(_, sequel)| sequel.failures.cast_signed()))
    .bind(column(attempts, |(_, sequel)| sequel.retry_at))
    .bind(column(attempts, |(_, sequel)| sequel.dead))
    .persistent(false)
    .execute(&mut **tx)
    .await?;
    Ok(())
}

pub async fn revive_all(tx: &mut Tx, id: &EndpointId) -> Result<()> {
    let query = sqlx::query(
        "UPDATE lanes SET dead = false, failures = 0, retry_at = $2 WHERE endpoint_id = $1 AND dead",
    );
    query.bind(id).bind(time::now()).execute(&mut **tx).await?;
    Ok(())
}

#[derive(FromRow)]
pub struct Backlog {
    pub dead: i64,
    /// Without those to tenants' own subscriptions, about which an operator can do nothing.
    pub dead_of_platform: i64,
    pub pending: i64,
    /// The age of the oldest pending delivery, or 0.
    pub oldest_seconds: f64,
}

pub async fn backlog(db: impl PgExecutor<'_>) -> Result<Backlog> {
    let query = sqlx::query_as(
        "SELECT count(*) FILTER (WHERE dead) AS dead,
                count(*) FILTER (WHERE dead AND owner_tenant IS NULL) AS dead_of_platform,
                count(*) FILTER (WHERE NOT dead) AS pending,
                coalesce(extract(epoch FROM now() - min(received_at) FILTER (WHERE NOT dead)), 0)
                    ::float8 AS oldest_seconds
         FROM owed",
    );
    Ok(query.fetch_one(db).await?)
}
