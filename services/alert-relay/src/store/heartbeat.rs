//! Whether the rule engine is being heard.

use std::time::Duration;

use domain::time::Time;
use sqlx::{FromRow, PgExecutor};
use store::Result;

#[derive(FromRow)]
pub struct Heartbeat {
    pub heard_at: Time,
    /// When the latest break ended.
    pub since: Time,
}

pub async fn read(db: impl PgExecutor<'_>) -> Result<Option<Heartbeat>> {
    Ok(sqlx::query_as("SELECT * FROM heartbeat").fetch_optional(db).await?)
}

/// A pause longer than `silence` is a break.
pub async fn beat(db: impl PgExecutor<'_>, now: Time, silence: Duration) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO heartbeat VALUES (true, $1, $1)
         ON CONFLICT (one) DO UPDATE
         SET heard_at = $1, since = CASE WHEN heartbeat.heard_at < $2 THEN $1 ELSE heartbeat.since END",
    );
    query.bind(now).bind(now - silence).execute(db).await?;
    Ok(())
}
