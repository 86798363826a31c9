//! A tenant's account, and its limits. The account's row is the lock on its quota.

use domain::{Owner, Scope, TenantId, money::Currency, time::Tz};
use sqlx::{PgExecutor, Postgres, Row, postgres::PgArguments, query::Query};
use store::{Error, Result, postgres::Tx};

use super::typed_optional;
use crate::model::quota::{Allowance, Limits, Quota, Resource};

/// Limits that were set before the account was opened are newer than these, and stay.
pub async fn open(
    db: impl PgExecutor<'_>,
    tenant_id: &TenantId,
    limits: Limits,
    timezone: Tz,
    currency: Currency,
) -> Result<()> {
    let statement = "
        INSERT INTO accounts AS a (tenant_id, gpus, nodes, vcpus, clusters, storage_gb, timezone, currency)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
        ON CONFLICT (tenant_id) DO UPDATE SET
            gpus = coalesce(a.gpus, $2), nodes = coalesce(a.nodes, $3), vcpus = coalesce(a.vcpus, $4),
            clusters = coalesce(a.clusters, $5), storage_gb = coalesce(a.storage_gb, $6),
            timezone = $7, currency = $8
        WHERE a.currency IS NULL";
    let query =
        with_limits(statement, tenant_id, limits).bind(timezone.name()).bind(currency.code());
    query.execute(db).await?;
    Ok(())
}

pub async fn set_limits(tx: &mut Tx, tenant_id: &TenantId, limits: Limits) -> Result<()> {
    let statement = "
        UPDATE accounts SET (gpus, nodes, vcpus, clusters, storage_gb) = ($2, $3, $4, $5, $6)
        WHERE tenant_id = $1";
    with_limits(statement, tenant_id, limits).execute(&mut **tx).await?;
    Ok(())
}

pub async fn set_part(tx: &mut Tx, owner: &Owner, limits: Limits) -> Result<()> {
    let delete = sqlx::query("DELETE FROM project_limits WHERE tenant_id = $1 AND project_id = $2");
    delete
        .bind(owner.tenant_id.as_str())
        .bind(owner.project_id.as_str())
        .execute(&mut **tx)
        .await?;
    if limits.0.iter().any(Option::is_some) {
        let statement = "
            INSERT INTO project_limits (tenant_id, gpus, nodes, vcpus, clusters, storage_gb, project_id)
            VALUES ($1, $2, $3, $4, $5, $6, $7)";
        let insert =
            with_limits(statement, &owner.tenant_id, limits).bind(owner.project_id.as_str());
        insert.execute(&mut **tx).await?;
    }
    Ok(())
}

fn with_limits(
    statement: &'static str,
    tenant_id: &TenantId,
    limits: Limits,
) -> Query<'static, Postgres, PgArguments> {
    limits.0.into_iter().fold(sqlx::query(statement).bind(tenant_id.as_str()), Query::bind)
}

/// An account that money was posted to stays, so that the ledger keeps its currency. One that holds
/// nodes is refused by their foreign key.
pub async fn discard(db: impl PgExecutor<'_>, tenant_id: &TenantId) -> Result<()> {
    let query = sqlx::query(
        "DELETE FROM accounts WHERE tenant_id = $1 AND (
             NOT EXISTS (SELECT FROM entries WHERE tenant_id = $1)
             OR EXISTS (SELECT FROM shares WHERE tenant_id = $1))",
    );
    match query.bind(tenant_id.as_str()).execute(db).await {
        Ok(_) => Ok(()),
        Err(sqlx::Error::Database(error)) if error.is_foreign_key_violation() => {
            Err(domain::Error::conflict("the tenant still holds nodes").into())
        }
        Err(error) => Err(Error::from(error)),
    }
}

/// Holds off other reservations and changes of limit until the transaction ends. False if the
/// account has not been opened.
pub async fn lock(tx: &mut Tx, tenant_id: &TenantId) -> Result<bool> {
    let query = sqlx::query(
        "SELECT FROM accounts WHERE tenant_id = $1 AND currency IS NOT NULL FOR NO KEY UPDATE",
    );
    Ok(query.bind(tenant_id.as_str()).fetch_optional(&mut **tx).await?.is_some())
}

/// Like [`lock`], but also holds off an account that is being opened just now.
pub async fn lock_even_if_absent(tx: &mut Tx, tenant_id: &TenantId) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO accounts AS a (tenant_id) VALUES ($1)
         ON CONFLICT (tenant_id) DO UPDATE SET alerts_sent = a.alerts_sent",
    );
    query.bind(tenant_id.as_str()).execute(&mut **tx).await?;
    Ok(())
}

/// The whole tenant's quota, and the parts of the projects in scope. Without an account it is
/// unlimited.
pub async fn quota(db: impl PgExecutor<'_>, scope: &Scope) -> Result<Quota> {
    let query = sqlx::query(
        "WITH held AS MATERIALIZED (
             SELECT project_id, sum(gpus) AS gpus, count(*) AS nodes, sum(vcpus) AS vcpus,
                    0 AS clusters, 0 AS gb
             FROM shares WHERE tenant_id = $1 GROUP BY 1
             UNION ALL
             SELECT project_id, 0, 0, 0, count(*), 0 FROM cluster_shares
             WHERE tenant_id = $1 AND project_id IS NOT NULL GROUP BY 1
             UNION ALL
             SELECT project_id, 0, 0, 0, 0, sum(gb) FROM storage_shares WHERE tenant_id = $1 GROUP BY 1)
         SELECT * FROM (
             SELECT NULL AS project_id, gpus, nodes, vcpus, clusters, storage_gb
             FROM accounts WHERE tenant_id = $1
             UNION ALL
             SELECT project_id, gpus, nodes, vcpus, clusters, storage_gb FROM project_limits
             WHERE tenant_id = $1 AND ($2::text[] IS NULL OR project_id = ANY($2))
         ) AS limits, LATERAL (
             SELECT ARRAY[sum(gpus), sum(nodes), sum(vcpus), sum(clusters), sum(gb)]::int8[] AS used
             FROM held WHERE limits.project_id IS NULL OR held.project_id = limits.project_id
         ) AS used",
    );
    let mut quota = Quota::default();
    for row in query.bind(super::tenant(scope)?).bind(scope.project_ids()).fetch_all(db).await? {
        let mut allowance = Allowance::default();
        for (resource, used) in Resource::all().zip(row.try_get::<Vec<Option<i64>>, _>("used")?) {
            allowance.limits[resource] = row.try_get(<&str>::from(resource))?;
            allowance.used[resource] = used.unwrap_or(0);
        }
        match typed_optional(&row, "project_id")? {
            Some(project_id) => drop(quota.projects.insert(project_id, allowance)),
            None => quota.tenant = allowance,
        }
    }
    Ok(quota)
}
