//! Closing a tenant or a project to new orders.

use domain::{ProjectId, TenantId};
use sqlx::PgExecutor;
use store::{Database, Postgres, Result, Transaction};

use super::{accounts, admission};
use crate::model::closure::{Closed, Closing, Closure};

/// Closes the project, or without one the whole tenant, as far as `closing` allows.
pub async fn close(
    db: &Postgres,
    tenant_id: &TenantId,
    project_id: Option<&ProjectId>,
    closing: Closing,
) -> Result<Closure> {
    let (tenant, project) = (tenant_id.as_str(), project_id.map(ProjectId::as_str));
    let mut tx = db.begin().await?;
    if closing != Closing::DryRun {
        accounts::lock_even_if_absent(&mut tx, tenant_id).await?;
    }
    let count = sqlx::query_scalar(
        "SELECT count(*) FROM shares WHERE tenant_id = $1 AND ($2::text IS NULL OR project_id = $2)",
    );
    let nodes: i64 = count.bind(tenant).bind(project).fetch_one(&mut *tx).await?;
    let count = sqlx::query_scalar(
        "SELECT count(volume_id) FROM storage_shares
         WHERE tenant_id = $1 AND ($2::text IS NULL OR project_id = $2)",
    );
    let volumes: i64 = count.bind(tenant).bind(project).fetch_one(&mut *tx).await?;
    let count = sqlx::query_scalar(
        "SELECT count(project_id) FROM cluster_shares
         WHERE tenant_id = $1 AND ($2::text IS NULL OR project_id = $2)",
    );
    let clusters: i64 = count.bind(tenant).bind(project).fetch_one(&mut *tx).await?;
    if closing.applies_with(nodes + volumes + clusters) {
        let insert = sqlx::query("INSERT INTO closures VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(tenant).bind(project).execute(&mut *tx).await?;
        // The project's part of the quota goes back to the others.
        let delete =
            sqlx::query("DELETE FROM project_limits WHERE tenant_id = $1 AND project_id = $2");
        delete.bind(tenant).bind(project).execute(&mut *tx).await?;
        admission::announce_fall(db, &mut tx, tenant_id).await?;
    }
    let closed = find(&mut *tx, tenant_id, project_id).await?.is_some();
    tx.commit().await?;
    Ok(Closure { closed, nodes, volumes, clusters })
}

/// The widest closure that covers the project, or without one the tenant.
pub async fn find(
    db: impl PgExecutor<'_>,
    tenant_id: &TenantId,
    project_id: Option<&ProjectId>,
) -> Result<Option<Closed>> {
    let query = sqlx::query_scalar(
        "SELECT bool_or(project_id IS NULL) FROM closures
         WHERE tenant_id = $1 AND (project_id IS NULL OR project_id = $2)",
    );
    let query = query.bind(tenant_id.as_str()).bind(project_id.map(ProjectId::as_str));
    let whole_tenant: Option<bool> = query.fetch_one(db).await?;
    Ok(whole_tenant.map(|whole| if whole { Closed::Tenant } else { Closed::Project }))
}
