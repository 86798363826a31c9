//! How far the rollup has come, and which replica works on it.

use std::time::Duration;

use domain::time::Time;
use sqlx::{PgConnection, PgExecutor};
use store::Result;
use uuid::Uuid;

use crate::model::window::Window;

/// What has been read. `None` before the first pass.
pub async fn read(db: impl PgExecutor<'_>) -> Result<Option<Window>> {
    let query = sqlx::query_as("SELECT read_from, read_until FROM activity_progress");
    Ok(query.fetch_optional(db).await?.map(|(from, to)| Window { from, to }))
}

/// Takes or renews the claim, and says what has been read. `None` while another replica holds it.
/// The first claim ever makes `start` the beginning.
pub async fn claim(
    db: impl PgExecutor<'_>,
    replica: Uuid,
    lasting: Duration,
    start: Time,
) -> Result<Option<Window>> {
    let query = sqlx::query_as(
        "INSERT INTO activity_progress AS p VALUES (true, $3, $3, $1, now() + $2)
         ON CONFLICT (one) DO UPDATE SET claimed_by = $1, claimed_until = excluded.claimed_until
         WHERE p.claimed_by = $1 OR p.claimed_until < now()
         RETURNING read_from, read_until",
    );
    let claimed = query.bind(replica).bind(lasting).bind(start).fetch_optional(db).await?;
    Ok(claimed.map(|(from, to)| Window { from, to }))
}

pub async fn release(db: impl PgExecutor<'_>, replica: Uuid) -> Result<()> {
    sqlx::query("UPDATE activity_progress SET claimed_until = '-infinity' WHERE claimed_by = $1")
        .bind(replica)
        .execute(db)
        .await?;
    Ok(())
}

pub async fn advance(db: impl PgExecutor<'_>, until: Time) -> Result<()> {
    let query = sqlx::query("UPDATE activity_progress SET read_until = greatest(read_until, $1)");
    query.bind(until).execute(db).await?;
    Ok(())
}

/// Held to the end of the transaction. A replica that has lost its claim may still be writing, and
/// two writers must not each work from what the other is about to replace.
pub async fn lock(tx: &mut PgConnection) -> Result<()> {
    sqlx::query("SELECT pg_advisory_xact_lock(hashtext('activity'))").execute(tx).await?;
    Ok(())
}

pub async fn plan_reread(db: impl PgExecutor<'_>, hour: Time, due: Time) -> Result<()> {
    let query = sqlx::query("INSERT INTO activity_rereads VALUES ($1, $2) ON CONFLICT DO NOTHING");
    query.bind(hour).bind(due).execute(db).await?;
    Ok(())
}

pub async fn due_reread(db: impl PgExecutor<'_>, now: Time) -> Result<Option<Time>> {
    let query = sqlx::query_scalar("SELECT min(hour) FROM activity_rereads WHERE due <= $1");
    Ok(query.bind(now).fetch_one(db).await?)
}

pub async fn finish_reread(db: impl PgExecutor<'_>, hour: Time) -> Result<()> {
    sqlx::query("DELETE FROM activity_rereads WHERE hour = $1").bind(hour).execute(db).await?;
    Ok(())
}
