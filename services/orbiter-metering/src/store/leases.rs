//! Lease records, and sums over them.

use domain::{NodeId, Owner, Scope, time::Time};
use sqlx::{PgExecutor, Row, postgres::PgRow};
use store::{Result, postgres::column};

use super::{tenant, typed};
use crate::model::{
    lease::{Held, Lease, Usage},
    window::Window,
};

/// How many leases an export holds in memory.
const BATCH: i64 = 500;

/// Keeps whichever version is newer, so that neither repeats nor their order matter.
pub async fn record(db: impl PgExecutor<'_>, leases: &[Lease]) -> Result<()> {
    // Replicas that lock rows in one order cannot deadlock.
    sqlx::query(
        "INSERT INTO leases
             (node_id, version, tenant_id, project_id, flavor, gpus, vcpus, active_at, billed_until)
         SELECT DISTINCT ON (1) * FROM unnest($1::text[], $2::int8[], $3::text[], $4::text[],
             $5::text[], $6::int8[], $7::int8[], $8::timestamptz[], $9::timestamptz[])
         ORDER BY 1, 2 DESC
         ON CONFLICT (node_id) DO UPDATE SET
             (version, flavor, gpus, vcpus, active_at, billed_until) =
             (excluded.version, excluded.flavor, excluded.gpus, excluded.vcpus, excluded.active_at,
              excluded.billed_until)
         WHERE leases.version < excluded.version",
    )
    .bind(column(leases, |lease| lease.node_id.as_str()))
    .bind(column(leases, |lease| lease.version))
    .bind(column(leases, |lease| lease.owner.tenant_id.as_str()))
    .bind(column(leases, |lease| lease.owner.project_id.as_str()))
    .bind(column(leases, |lease| lease.flavor.as_str()))
    .bind(column(leases, |lease| lease.gpus))
    .bind(column(leases, |lease| lease.vcpus))
    .bind(column(leases, |lease| lease.active_at))
    .bind(column(leases, |lease| lease.billed_until))
    .execute(db)
    .await?;
    Ok(())
}

/// Open leases count up to `now`.
pub async fn usage(
    db: impl PgExecutor<'_>,
    scope: &Scope,
    window: Window,
    now: Time,
) -> Result<Usage> {
    let query = sqlx::query(
        "SELECT project_id, sum(millis * gpus) AS gpu_millis, sum(millis * vcpus) AS cpu_millis,
                sum(millis) AS node_millis
         FROM leases, LATERAL (
             SELECT least(coalesce(billed_until, $5), $4) - greatest(active_at, $3) AS held) AS h,
             LATERAL (SELECT round(extract(epoch FROM held)::numeric * 1000) AS millis) AS m
         WHERE tenant_id = $1 AND ($2::text[] IS NULL OR project_id = ANY($2)) AND millis > 0
         GROUP BY ROLLUP (project_id) HAVING count(*) > 0 ORDER BY project_id",
    )
    .bind(tenant(scope)?)
    .bind(scope.project_ids())
    .bind(window.from)
    .bind(window.to)
    .bind(now);

    let mut usage = Usage::default();
    for row in query.fetch_all(db).await? {
        let held = Held {
            gpu_millis: row.try_get("gpu_millis")?,
            cpu_millis: row.try_get("cpu_millis")?,
            node_millis: row.try_get("node_millis")?,
        };
        // ROLLUP adds the total as a row without a project.
        match row.try_get::<Option<&str>, _>("project_id")? {
            Some(_) => usage.projects.push((typed(&row, "project_id")?, held)),
            None => usage.total = held,
        }
    }
    Ok(usage)
}

/// The next few leases that reach into `window`, by node id.
pub async fn batch(
    db: impl PgExecutor<'_>,
    scope: &Scope,
    window: Window,
    after: Option<&NodeId>,
) -> Result<Vec<Lease>> {
    let query = sqlx::query(
        "SELECT * FROM leases
         WHERE tenant_id = $1 AND ($2::text[] IS NULL OR project_id = ANY($2))
           AND (billed_until IS NULL OR billed_until > $3) AND active_at < $4 AND node_id > $5
         ORDER BY node_id LIMIT $6",
    )
    .bind(tenant(scope)?)
    .bind(scope.project_ids())
    .bind(window.from)
    .bind(window.to)
    .bind(after.map_or("", NodeId::as_str))
    .bind(BATCH);
    query.fetch_all(db).await?.iter().map(lease).collect()
}

fn lease(row: &PgRow) -> Result<Lease> {
    Ok(Lease {
        node_id: typed(row, "node_id")?,
        version: row.try_get("version")?,
        owner: Owner { tenant_id: typed(row, "tenant_id")?, project_id: typed(row, "project_id")? },
        flavor: row.try_get("flavor")?,
        gpus: row.try_get("gpus")?,
        vcpus: row.try_get("vcpus")?,
        active_at: row.try_get("active_at")?,
        billed_until: row.try_get("billed_until")?,
    })
}
