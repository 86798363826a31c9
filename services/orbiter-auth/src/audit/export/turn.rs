//! One replica exports at a time, under a claim that expires if it dies.

use std::time::Duration;

use anyhow::ensure;
use store::Postgres;
use uuid::Uuid;

/// Longer than one object may take, with its retries.
const CLAIM: Duration = Duration::from_mins(5);

pub(super) struct Turn<'a> {
    db: &'a Postgres,
    claim: Uuid,
}

impl<'a> Turn<'a> {
    /// `None` during another's turn, or if an export finished within `unless_within`.
    pub async fn take(
        db: &'a Postgres,
        unless_within: Option<Duration>,
    ) -> sqlx::Result<Option<Self>> {
        let claim = Uuid::new_v4();
        let taken = sqlx::query(
            "UPDATE audit_export SET claim = $1, claimed_until = now() + $2
             WHERE claimed_until <= now() AND ($3 IS NULL OR finished_at + $3 * interval '1s' <= now())",
        )
        .bind(claim)
        .bind(CLAIM)
        .bind(unless_within.map(|span| span.as_secs_f64()))
        .execute(db.pool())
        .await?;
        Ok((taken.rows_affected() > 0).then_some(Self { db, claim }))
    }

    pub async fn renew(&self) -> anyhow::Result<()> {
        let query =
            sqlx::query("UPDATE audit_export SET claimed_until = now() + $2 WHERE claim = $1");
        let renewed = query.bind(self.claim).bind(CLAIM).execute(self.db.pool()).await?;
        ensure!(renewed.rows_affected() > 0, "another replica has taken over the export");
        Ok(())
    }

    /// An export that did not finish stays due.
    pub async fn end(self, finished: bool) -> sqlx::Result<()> {
        let query = sqlx::query(
            "UPDATE audit_export SET claim = NULL, claimed_until = 'epoch',
                 finished_at = CASE WHEN $2 THEN now() ELSE finished_at END
             WHERE claim = $1",
        );
        query.bind(self.claim).bind(finished).execute(self.db.pool()).await.map(drop)
    }
}
