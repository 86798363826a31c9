//! A tenant's currency and limits.

use domain::{Scope, money::Currency, time::Tz};
use sqlx::{PgExecutor, Postgres, Row, postgres::PgArguments, query::Query};
use store::{Error, Result, postgres::Tx};

use super::{tenant, typed};
use crate::model::quota::{Amounts, Limits, Quota};

/// Limits that were set before the account was opened are newer than these, and stay.
pub async fn open(
    db: impl PgExecutor<'_>,
    scope: &Scope,
    limits: Limits,
    timezone: Tz,
    currency: Currency,
) -> Result<()> {
    let statement = "
        INSERT INTO accounts AS a
            (tenant_id, gpus, nodes, vcpus, clusters, storage_gb, timezone, currency)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
        ON CONFLICT (tenant_id) DO UPDATE SET
            gpus = coalesce(a.gpus, $2), nodes = coalesce(a.nodes, $3),
            vcpus = coalesce(a.vcpus, $4), clusters = coalesce(a.clusters, $5),
            storage_gb = coalesce(a.storage_gb, $6), timezone = $7, currency = $8
        WHERE a.currency IS NULL";
    let query = with_limits(statement, scope, limits)?.bind(timezone.name()).bind(currency.code());
    query.execute(db).await?;
    Ok(())
}

/// Changes the limits that are given, and leaves the others.
pub async fn set_limits(tx: &mut Tx, scope: &Scope, limits: Limits) -> Result<()> {
    let statement = "
        INSERT INTO accounts AS a (tenant_id, gpus, nodes, vcpus, clusters, storage_gb)
        VALUES ($1, $2, $3, $4, $5, $6)
        ON CONFLICT (tenant_id) DO UPDATE SET
            gpus = coalesce($2, a.gpus), nodes = coalesce($3, a.nodes),
            vcpus = coalesce($4, a.vcpus), clusters = coalesce($5, a.clusters),
            storage_gb = coalesce($6, a.storage_gb)";
    with_limits(statement, scope, limits)?.execute(&mut **tx).await?;
    Ok(())
}

fn with_limits(
    statement: &'static str,
    scope: &Scope,
    limits: Limits,
) -> Result<Query<'static, Postgres, PgArguments>> {
    let Limits { gpus, nodes, vcpus, clusters, storage_gb } = limits;
    let query = sqlx::query(statement).bind(tenant(scope)?);
    Ok(query.bind(gpus).bind(nodes).bind(vcpus).bind(clusters).bind(storage_gb))
}

pub async fn discard(db: impl PgExecutor<'_>, scope: &Scope) -> Result<()> {
    let query = sqlx::query("DELETE FROM accounts WHERE tenant_id = $1").bind(tenant(scope)?);
    match query.execute(db).await {
        Ok(_) => Ok(()),
        Err(sqlx::Error::Database(error)) if error.is_foreign_key_violation() => {
            Err(domain::Error::conflict("the tenant still holds nodes").into())
        }
        Err(error) => Err(Error::from(error)),
    }
}

/// Holds off other reservations and changes of limit until the transaction ends. False if the
/// account has not been opened.
pub async fn lock(tx: &mut Tx, scope: &Scope) -> Result<bool> {
    let query = sqlx::query(
        "SELECT FROM accounts WHERE tenant_id = $1 AND currency IS NOT NULL FOR NO KEY UPDATE",
    );
    Ok(query.bind(tenant(scope)?).fetch_optional(&mut **tx).await?.is_some())
}

/// Like [`lock`], but also holds off an account that is being opened just now.
pub async fn lock_even_if_absent(tx: &mut Tx, scope: &Scope) -> Result<()> {
    set_limits(tx, scope, Limits::default()).await
}

/// The whole tenant's quota, which its projects share. Without an account it is unlimited.
pub async fn quota(db: impl PgExecutor<'_>, scope: &Scope) -> Result<Quota> {
    let query = sqlx::query(
        "SELECT * FROM accounts, LATERAL (
             SELECT count(*) AS nodes_used,
                    coalesce(sum(s.gpus), 0)::bigint AS gpus_used,
                    coalesce(sum(s.vcpus), 0)::bigint AS vcpus_used
             FROM shares s WHERE s.tenant_id = $1) AS used
         WHERE tenant_id = $1",
    );
    let Some(row) = query.bind(tenant(scope)?).fetch_optional(db).await? else {
        return Ok(Quota::default());
    };
    Ok(Quota {
        limits: Limits {
            gpus: row.try_get("gpus")?,
            nodes: row.try_get("nodes")?,
            vcpus: row.try_get("vcpus")?,
            clusters: row.try_get("clusters")?,
            storage_gb: row.try_get("storage_gb")?,
        },
        used: Amounts {
            gpus: row.try_get("gpus_used")?,
            nodes: row.try_get("nodes_used")?,
            vcpus: row.try_get("vcpus_used")?,
            ..Amounts::default()
        },
    })
}

/// `None` until the account is opened.
pub async fn currency(db: impl PgExecutor<'_>, scope: &Scope) -> Result<Option<Currency>> {
    let query =
        sqlx::query("SELECT currency FROM accounts WHERE tenant_id = $1 AND currency IS NOT NULL");
    let row = query.bind(tenant(scope)?).fetch_optional(db).await?;
    row.map(|row| typed(&row, "currency")).transpose()
}
