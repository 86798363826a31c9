//! A service's migration creates each kind's table from the shared template, and may add
//! generated columns, keys and indexes:
//!
//! ```sql
//! CREATE TABLE tenants (LIKE record_template INCLUDING ALL);
//! ```

use domain::time::{self, Time};
use sqlx::{AssertSqlSafe, FromRow, Row, postgres::PgRow, types::Json};
use store::{Postgres, Result, postgres::Tx};

use super::{Claimed, Release, Storage, Writer};
use crate::{Record, Resource};

/// Lets services run their own `SELECT *` on a kind's table.
impl<R: Resource> FromRow<'_, PgRow> for Record<R> {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            resource: row.try_get::<Json<_>, _>("resource")?.0,
            version: row.try_get::<i64, _>("version")?.cast_unsigned(),
            progress: row.try_get::<Json<_>, _>("progress")?.0,
            origin: row.try_get::<Json<_>, _>("origin")?.0,
        })
    }
}

impl<R: Resource> FromRow<'_, PgRow> for Claimed<R> {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            record: Record::from_row(row)?,
            nudges: row.try_get("nudges")?,
            failures: row.try_get::<i32, _>("failures")?.cast_unsigned(),
        })
    }
}

/// Names the kind's table in a statement. Both are constants.
fn sql<R: Resource>(statement: &'static str) -> AssertSqlSafe<String> {
    AssertSqlSafe(statement.replace("{table}", R::KIND))
}

impl Storage for Postgres {
    async fn prepare<R: Resource>(&self) -> Result<()> {
        // Fails at start-up if no migration made the table.
        self.next_due::<R>().await.map(drop)
    }

    async fn load<R: Resource>(&self, tx: Option<&mut Tx>, id: &str) -> Result<Option<Record<R>>> {
        Ok(match tx {
            Some(tx) => {
                let locking = sql::<R>("SELECT * FROM {table} WHERE id = $1 FOR NO KEY UPDATE");
                sqlx::query_as(locking).bind(id).fetch_optional(&mut **tx).await?
            }
            None => {
                let plain = sql::<R>("SELECT * FROM {table} WHERE id = $1");
                sqlx::query_as(plain).bind(id).fetch_optional(self.pool()).await?
            }
        })
    }

    async fn insert<R: Resource>(&self, tx: &mut Tx, records: &[Record<R>]) -> Result<()> {
        for record in records {
            sqlx::query(sql::<R>(
                "INSERT INTO {table} (id, version, resource, progress, origin, due_at)
                 VALUES ($1, $2, $3, $4, $5, $6)",
            ))
            .bind(record.id())
            .bind(record.version.cast_signed())
            .bind(Json(&record.resource))
            .bind(Json(&record.progress))
            .bind(Json(&record.origin))
            .bind(time::now())
            .execute(&mut **tx)
            .await?;
        }
        Ok(())
    }

    async fn replace<R: Resource>(
        &self,
        tx: &mut Tx,
        version: u64,
        with: &Record<R>,
        writer: Writer<'_>,
    ) -> Result<bool> {
        let statement = match writer {
            Writer::Handler => {
                "UPDATE {table} SET version = $3, resource = $4, progress = $5, origin = $6,
                                    due_at = $7, failures = 0
                 WHERE id = $1 AND version = $2"
            }
            Writer::Worker(_) => {
                "UPDATE {table} SET version = $3, resource = $4, progress = $5, origin = $6
                 WHERE id = $1 AND version = $2 AND claim = $7"
            }
        };
        let query = sqlx::query(sql::<R>(statement))
            .bind(with.id())
            .bind(version.cast_signed())
            .bind(with.version.cast_signed())
            .bind(Json(&with.resource))
            .bind(Json(&with.progress))
            .bind(Json(&with.origin));
        let query = match writer {
            Writer::Handler => query.bind(time::now()),
            Writer::Worker(token) => query.bind(token),
        };
        Ok(query.execute(&mut **tx).await?.rows_affected() == 1)
    }

    async fn nudge<R: Resource>(&self, id: &str) -> Result<()> {
        let statement =
            sql::<R>("UPDATE {table} SET due_at = $2, nudges = nudges + 1 WHERE id = $1");
        sqlx::query(statement).bind(id).bind(time::now()).execute(self.pool()).await?;
        Ok(())
    }

    async fn next_due<R: Resource>(&self) -> Result<Option<Time>> {
        let statement = sql::<R>("SELECT min(due_at) FROM {table} WHERE claimed_until < $1");
        Ok(sqlx::query_scalar(statement).bind(time::now()).fetch_one(self.pool()).await?)
    }

    async fn claim<R: Resource>(&self, token: &str, until: Time) -> Result<Option<Claimed<R>>> {
        let query = sqlx::query_as(sql::<R>(
            "UPDATE {table} SET claim = $1, claimed_until = $2
             WHERE id = (SELECT id FROM {table} WHERE due_at <= $3 AND claimed_until < $3
                         ORDER BY due_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)
             RETURNING *",
        ));
        Ok(query.bind(token).bind(until).bind(time::now()).fetch_optional(self.pool()).await?)
    }

    async fn reread<R: Resource>(&self, id: &str, token: &str) -> Result<Option<Claimed<R>>> {
        let query = sqlx::query_as(sql::<R>("SELECT * FROM {table} WHERE id = $1 AND claim = $2"));
        Ok(query.bind(id).bind(token).fetch_optional(self.pool()).await?)
    }

    async fn renew<R: Resource>(&self, id: &str, token: &str, until: Time) -> Result<bool> {
        let statement =
            sql::<R>("UPDATE {table} SET claimed_until = $3 WHERE id = $1 AND claim = $2");
        let query = sqlx::query(statement).bind(id).bind(token).bind(until);
        Ok(query.execute(self.pool()).await?.rows_affected() == 1)
    }

    async fn release<R: Resource>(&self, id: &str, token: &str, release: Release) -> Result<bool> {
        let (version, nudges) = release.seen.unzip();
        let query = sqlx::query(sql::<R>(
            "UPDATE {table} SET claim = NULL, claimed_until = 'epoch', due_at = $3, failures = $4
             WHERE id = $1 AND claim = $2
               AND version = coalesce($5, version) AND nudges = coalesce($6, nudges)",
        ))
        .bind(id)
        .bind(token)
        .bind(release.due_at)
        .bind(release.failures.cast_signed())
        .bind(version.map(u64::cast_signed))
        .bind(nudges);
        Ok(query.execute(self.pool()).await?.rows_affected() == 1)
    }
}
