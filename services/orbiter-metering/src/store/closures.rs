//! Closing a tenant or a project to new orders.

use domain::{ProjectId, Scope, TenantId};
use sqlx::PgExecutor;
use store::{Database, Postgres, Result, Transaction};

use super::accounts;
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
        accounts::lock_even_if_absent(&mut tx, &Scope::Tenant(tenant_id.clone())).await?;
    }
    let count = sqlx::query_scalar(
        "SELECT count(*) FROM shares WHERE tenant_id = $1 AND ($2::text IS NULL OR project_id = $2)",
    );
    let nodes = count.bind(tenant).bind(project).fetch_one(&mut *tx).await?;
    if closing.applies_with(nodes) {
        let insert = sqlx::query("INSERT INTO closures VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(tenant).bind(project).execute(&mut *tx).await?;
    }
    let closed = find(&mut *tx, tenant_id, project_id).await?.is_some();
    tx.commit().await?;
    Ok(Closure { closed, nodes })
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
