//! Writing usage records, and reading those of what is held.

use std::collections::BTreeSet;

use domain::{ClusterId, NodeId, TenantId, time::Time};
use sqlx::{PgConnection, Row, postgres::PgRow, types::Json};
use store::{
    Result,
    postgres::{Tx, column},
};

use super::{books, typed};
use crate::model::{
    ledger::Books,
    record::{Record, Resource},
    window::Window,
};

/// Keeps whichever version is newer, and notes what that changes in a closed month.
pub async fn write(tx: &mut Tx, records: &[Record]) -> Result<()> {
    let tenants: BTreeSet<_> = records.iter().map(|record| record.tenant_id.as_str()).collect();
    books::hold_open(tx, &Vec::from_iter(tenants)).await?;
    // Replicas that lock rows in one order cannot deadlock. The join at the end reads the table as
    // it was before this statement.
    sqlx::query(
        "WITH new AS (
             INSERT INTO usage_records AS r (record_id, version, kind, tenant_id, project_id,
                 resource_id, flavor, labels, starts_at, ends_at, machine_id, gpus, vcpus, count)
             SELECT DISTINCT ON (1) *
             FROM unnest($1::text[], $2::int8[], $3::text[], $4::text[], $5::text[], $6::text[],
                 $7::text[], $8::jsonb[], $9::timestamptz[], $10::timestamptz[], $11::text[],
                 $12::int8[], $13::int8[], $14::text[]::numeric[])
             ORDER BY 1, 2 DESC
             ON CONFLICT (record_id) DO UPDATE
             SET (version, flavor, labels, starts_at, ends_at, machine_id, gpus, vcpus) = (
                 excluded.version, excluded.flavor, excluded.labels, excluded.starts_at,
                 excluded.ends_at, excluded.machine_id, excluded.gpus, excluded.vcpus)
             WHERE r.version < excluded.version AND r.kind = excluded.kind
             RETURNING *
         ), changes AS (
             SELECT new.tenant_id, min(CASE
                 WHEN (old.starts_at, old.flavor, old.gpus, old.vcpus)
                     IS DISTINCT FROM (new.starts_at, new.flavor, new.gpus, new.vcpus)
                     THEN least(old.starts_at, new.starts_at)
                 WHEN old.ends_at IS DISTINCT FROM new.ends_at THEN least(old.ends_at, new.ends_at)
                 END) AS since
             FROM new LEFT JOIN LATERAL (
                 SELECT * FROM usage_records WHERE record_id = new.record_id LIMIT 1) AS old ON true
             GROUP BY 1
         )
         INSERT INTO late_news SELECT * FROM changes c
         WHERE EXISTS (SELECT FROM statements WHERE tenant_id = c.tenant_id AND ends_at > c.since)",
    )
    .bind(column(records, |it| it.id.as_str()))
    .bind(column(records, |it| it.version))
    .bind(column(records, |it| <&str>::from(it.resource.kind)))
    .bind(column(records, |it| it.tenant_id.as_str()))
    .bind(column(records, |it| it.resource.project_id.as_ref().map(|id| id.as_str())))
    .bind(column(records, |it| it.resource.id.as_str()))
    .bind(column(records, |it| it.resource.flavor.as_str()))
    .bind(column(records, |it| Json(&it.resource.labels)))
    .bind(column(records, |it| it.from))
    .bind(column(records, |it| it.until))
    .bind(column(records, |it| it.machine_id.as_str()))
    .bind(column(records, |it| it.resource.gpus))
    .bind(column(records, |it| it.resource.vcpus))
    .bind(column(records, |it| it.count.to_string()))
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// A node or a cluster, and when it was held.
pub struct Holding {
    pub resource: Resource,
    pub from: Time,
    pub until: Option<Time>,
}

impl Holding {
    pub fn within(&self, window: Window) -> Option<Window> {
        window.clip(self.from, self.until.unwrap_or(window.to))
    }
}

/// What was held just before `at` and still at `at`, oldest first.
pub async fn held_across(db: &mut PgConnection, books: &Books, at: Time) -> Result<Vec<Holding>> {
    // The fence keeps the planner off the index by start, which would walk the whole past.
    let query = sqlx::query(
        "SELECT * FROM (
             SELECT * FROM usage_records
             WHERE tenant_id = $1 AND coalesce(ends_at, 'infinity') > $2 OFFSET 0) AS recent
         WHERE kind IN ('NODE', 'CLUSTER') AND starts_at < $2 ORDER BY starts_at, record_id",
    );
    query.bind(books.tenant_id.as_str()).bind(at).fetch_all(db).await?.iter().map(holding).collect()
}

/// The next few holdings, by start and id, that began before `end`.
pub async fn begun_after(
    db: &mut PgConnection,
    books: &Books,
    (start, id): &(Time, String),
    end: Time,
) -> Result<Vec<Holding>> {
    let query = sqlx::query(
        "SELECT * FROM usage_records
         WHERE tenant_id = $1 AND kind IN ('NODE', 'CLUSTER')
             AND (starts_at, record_id) > ($2, $3) AND starts_at < $4
         ORDER BY starts_at, record_id LIMIT $5",
    );
    let query = query.bind(books.tenant_id.as_str()).bind(start).bind(id).bind(end);
    query.bind(super::BATCH).fetch_all(db).await?.iter().map(holding).collect()
}

pub async fn lease(db: &mut PgConnection, books: &Books, id: &NodeId) -> Result<Option<Holding>> {
    let query = sqlx::query(
        "SELECT * FROM usage_records WHERE tenant_id = $1 AND record_id = $2 AND kind = 'NODE'",
    );
    let row = query.bind(books.tenant_id.as_str()).bind(id.as_str()).fetch_optional(db).await?;
    row.as_ref().map(holding).transpose()
}

/// Takes no scope, since it is how a job finds its tenant.
pub async fn cluster(
    db: &mut PgConnection,
    id: &ClusterId,
) -> Result<Option<(TenantId, Resource)>> {
    let query =
        sqlx::query("SELECT * FROM usage_records WHERE record_id = $1 AND kind = 'CLUSTER'");
    let row = query.bind(id.as_str()).fetch_optional(db).await?;
    row.map(|row| Ok((typed(&row, "tenant_id")?, holding(&row)?.resource))).transpose()
}

fn holding(row: &PgRow) -> Result<Holding> {
    let resource = Resource {
        kind: typed(row, "kind")?,
        id: row.try_get("record_id")?,
        project_id: Some(typed(row, "project_id")?),
        flavor: row.try_get("flavor")?,
        labels: row.try_get::<Json<_>, _>("labels")?.0,
        gpus: row.try_get("gpus")?,
        vcpus: row.try_get("vcpus")?,
    };
    Ok(Holding { resource, from: row.try_get("starts_at")?, until: row.try_get("ends_at")? })
}
