//! A service's migration creates each kind's table from the shared template, and may add
//! generated columns, keys and indexes:
//!
//! ```sql
//! CREATE TABLE tenants (LIKE record_template INCLUDING ALL);
//! ```
//!
//! Every statement locks its rows in the order of their ids, so that two never deadlock.

use std::{collections::HashSet, sync::Arc};

use domain::{
    TenantId,
    time::{self, Time},
};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, FromRow, PgExecutor, Row, postgres::PgRow, types::Json};
use store::{
    Postgres, Result, Transaction,
    postgres::{Tx, column},
};

use super::{Claimed, Due, Held, Storage, Write, Writer, readable};
use crate::{Record, Records, Resource};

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

/// One write as a row for `jsonb_to_recordset`.
fn row<R: Resource>((index, write): (usize, &&Write<R>)) -> Value {
    let Write { id, version, record, writer } = write;
    let (token, schedule, nudges) = match writer {
        Writer::Handler { due_at } => (None, Some((*due_at, 0)), None),
        Writer::Worker { token, rest } => {
            (Some(token), rest.map(|it| (it.due_at, it.failures)), rest.map(|it| it.nudges))
        }
    };
    let (due_at, failures) = schedule.unzip();
    json!({
        "index": index, "id": id, "version": version, "token": token, "nudges": nudges,
        "record": record.as_deref(), "share": record.as_ref().and_then(|it| it.resource.share()),
        "due_at": due_at, "failures": failures,
    })
}

async fn nudge<R: Resource>(db: impl PgExecutor<'_>, ids: &[String], now: Time) -> Result<()> {
    let query = sqlx::query(sql::<R>(
        "UPDATE {table} SET due_at = $2, nudges = nudges + 1 WHERE id = ANY(ARRAY(
             SELECT id FROM {table} WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE))",
    ));
    query.bind(ids).bind(now).execute(db).await?;
    Ok(())
}

impl<R: Resource> Records<R, Postgres> {
    /// Like [`Self::nudge`], as part of a transaction. The records stay locked until that ends.
    pub async fn nudge_in(&self, tx: &mut Tx, ids: Vec<String>) -> Result<()> {
        let (at, signals) = (time::now(), Arc::clone(&self.table.signals));
        nudge::<R>(&mut **tx, &ids, at).await?;
        tx.after_commit(move || {
            signals.wake(ids.into_iter().map(|id| Due { id, tenant_id: None, at }))
        });
        Ok(())
    }
}

impl Storage for Postgres {
    async fn prepare<R: Resource>(&self) -> Result<()> {
        // Fails at start-up if no migration made the table.
        self.load::<R>(None, &[]).await.map(drop)
    }

    async fn load<R: Resource>(
        &self,
        tx: Option<&mut Tx>,
        ids: &[String],
    ) -> Result<Vec<Record<R>>> {
        Ok(match tx {
            Some(tx) => {
                let locking =
                    "SELECT * FROM {table} WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE";
                sqlx::query_as(sql::<R>(locking)).bind(ids).fetch_all(&mut **tx).await?
            }
            None => {
                let plain = sql::<R>("SELECT * FROM {table} WHERE id = ANY($1)");
                sqlx::query_as(plain).bind(ids).fetch_all(self.pool()).await?
            }
        })
    }

    async fn insert<R: Resource>(&self, tx: &mut Tx, records: &[Record<R>]) -> Result<()> {
        let row = |record: &Record<R>| {
            let (id, share, due_at) = (record.id(), record.resource.share(), record.due_at());
            json!({ "id": id, "record": record, "share": share, "due_at": due_at })
        };
        let query = sqlx::query(sql::<R>(
            "INSERT INTO {table} (id, version, resource, progress, origin, share, due_at)
             SELECT id, (record -> 'version')::bigint, record -> 'resource', record -> 'progress',
                    record -> 'origin', share, due_at
             FROM jsonb_to_recordset($1) AS new (id text, record jsonb, share text, due_at timestamptz)
             ORDER BY id",
        ));
        query.bind(Value::from_iter(records.iter().map(row))).execute(&mut **tx).await?;
        Ok(())
    }

    async fn write<R: Resource>(&self, tx: &mut Tx, writes: &[&Write<R>]) -> Result<Vec<bool>> {
        // `failures` comes with a new schedule, and `nudges` with the end of a claim.
        let query = sqlx::query_scalar(sql::<R>(
            "WITH locked AS MATERIALIZED (
                 SELECT id FROM {table} WHERE id = ANY($2) ORDER BY id FOR NO KEY UPDATE)
             UPDATE {table} AS old SET
                 version = coalesce((record -> 'version')::bigint, old.version),
                 resource = coalesce(record -> 'resource', resource),
                 progress = coalesce(record -> 'progress', progress),
                 origin = coalesce(record -> 'origin', origin),
                 share = CASE WHEN record IS NULL THEN old.share ELSE new.share END,
                 due_at = CASE WHEN new.failures IS NULL THEN old.due_at ELSE new.due_at END,
                 failures = coalesce(new.failures, old.failures),
                 claim = CASE WHEN new.nudges IS NULL THEN claim END,
                 claimed_until = CASE WHEN new.nudges IS NULL THEN claimed_until ELSE 'epoch' END
             FROM jsonb_to_recordset($1) AS new (
                 index int, id text, version bigint, token text, nudges bigint, record jsonb,
                 share text, due_at timestamptz, failures int)
             WHERE old.id = ANY(ARRAY(TABLE locked)) AND old.id = new.id
               AND old.version = new.version AND old.nudges = coalesce(new.nudges, old.nudges)
               AND (token IS NULL OR token = claim)
             RETURNING index",
        ))
        .bind(Value::from_iter(writes.iter().enumerate().map(row)))
        .bind(column(writes, |write| write.id.as_str()));
        let written: Vec<i32> = query.fetch_all(&mut **tx).await?;
        Ok((0..).take(writes.len()).map(|index| written.contains(&index)).collect())
    }

    async fn nudge<R: Resource>(&self, ids: &[String], now: Time) -> Result<()> {
        nudge::<R>(self.pool(), ids, now).await
    }

    async fn due<R: Resource>(&self, by: Time) -> Result<Vec<Due>> {
        let query = sqlx::query_as(sql::<R>(
            "SELECT id, share, greatest(due_at, claimed_until) FROM {table}
             WHERE due_at <= $1 AND claimed_until <= $1",
        ));
        let due = |(id, share, at): (_, Option<String>, _)| Due {
            id,
            tenant_id: share.and_then(|share| share.parse::<TenantId>().ok()),
            at,
        };
        Ok(query.bind(by).fetch_all(self.pool()).await?.into_iter().map(due).collect())
    }

    async fn overdue<R: Resource>(&self, now: Time) -> Result<u64> {
        let query = sqlx::query_scalar(sql::<R>(
            "SELECT count(*) FROM {table}
             WHERE due_at IS NOT NULL AND (progress ->> 'deadline')::timestamptz < $1",
        ));
        Ok(i64::cast_unsigned(query.bind(now).fetch_one(self.pool()).await?))
    }

    async fn most_overdue<R: Resource>(&self, now: Time, limit: i64) -> Result<Vec<Record<R>>> {
        let query = sqlx::query_as(sql::<R>(
            "SELECT * FROM {table}
             WHERE due_at IS NOT NULL AND (progress ->> 'deadline')::timestamptz < $1
             ORDER BY (progress ->> 'deadline')::timestamptz LIMIT $2",
        ));
        Ok(query.bind(now).bind(limit).fetch_all(self.pool()).await?)
    }

    async fn claim<R: Resource>(
        &self,
        ids: &[String],
        token: &str,
        until: Time,
    ) -> Result<Vec<Claimed<R>>> {
        let query = sqlx::query(sql::<R>(
            "UPDATE {table} SET claim = $2, claimed_until = $3 WHERE id = ANY(ARRAY(
                 SELECT id FROM {table} WHERE id = ANY($1) AND due_at <= $4 AND claimed_until <= $4
                 ORDER BY id FOR NO KEY UPDATE))
             RETURNING *",
        ));
        let query = query.bind(ids).bind(token).bind(until).bind(time::now());
        let rows = query.fetch_all(self.pool()).await?;
        let read = |row| readable(Row::try_get(row, "id").ok(), Claimed::from_row(row));
        Ok(rows.iter().filter_map(read).collect())
    }

    async fn reread<R: Resource>(&self, id: &str, token: &str) -> Result<Option<Claimed<R>>> {
        let query = sqlx::query_as(sql::<R>("SELECT * FROM {table} WHERE id = $1 AND claim = $2"));
        Ok(query.bind(id).bind(token).fetch_optional(self.pool()).await?)
    }

    async fn renew<R: Resource>(&self, claims: &[Held], until: Time) -> Result<HashSet<Held>> {
        let query = sqlx::query_as(sql::<R>(
            "UPDATE {table} SET claimed_until = $3 WHERE id = ANY(ARRAY(
                 SELECT id FROM {table} WHERE id = ANY($1) AND claim = ANY($2)
                 ORDER BY id FOR NO KEY UPDATE))
             RETURNING id, claim",
        ))
        .bind(column(claims, |held| held.id.as_str()))
        .bind(column(claims, |held| held.claim.as_str()));
        Ok(query.bind(until).fetch_all(self.pool()).await?.into_iter().collect())
    }

    async fn release<R: Resource>(&self, id: &str, token: &str, due_at: Time) -> Result<()> {
        let query = sqlx::query(sql::<R>(
            "UPDATE {table} SET claim = NULL, claimed_until = 'epoch', due_at = $3
             WHERE id = $1 AND claim = $2",
        ));
        query.bind(id).bind(token).bind(due_at).execute(self.pool()).await?;
        Ok(())
    }
}
