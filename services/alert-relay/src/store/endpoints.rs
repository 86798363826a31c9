use domain::{EndpointId, Scope, TenantId, page::Page};
use reconcile::Record;
use sqlx::PgExecutor;
use store::{Result, postgres::Tx};

use crate::model::Endpoint;

/// The platform's endpoints, and those of these tenants.
pub async fn concerned_with(tx: &mut Tx, tenants: &[&str]) -> Result<Vec<Record<Endpoint>>> {
    let query = sqlx::query_as(
        "SELECT * FROM endpoints WHERE owner_tenant IS NULL OR owner_tenant = ANY($1)",
    );
    Ok(query.bind(tenants).fetch_all(&mut **tx).await?)
}

pub async fn subscriptions(
    db: impl PgExecutor<'_>,
    scope: &Scope,
    page: &Page,
) -> Result<Vec<Record<Endpoint>>> {
    let query = sqlx::query_as(
        "SELECT * FROM endpoints
         WHERE subscribed AND ($1::text IS NULL OR owner_tenant = $1)
           AND ($2::text[] IS NULL OR owner_project = ANY($2)) AND id > $3
         ORDER BY id LIMIT $4",
    );
    let query = query.bind(scope.tenant_id()).bind(scope.project_ids());
    Ok(query.bind(&page.after).bind(page.fetch_limit()).fetch_all(db).await?)
}

/// With no tenant, the platform's own.
pub async fn count_subscriptions(tx: &mut Tx, tenant_id: Option<&TenantId>) -> Result<i64> {
    let query = sqlx::query_scalar(
        "SELECT count(*) FROM endpoints WHERE subscribed AND owner_tenant IS NOT DISTINCT FROM $1",
    );
    Ok(query.bind(tenant_id).fetch_one(&mut **tx).await?)
}

/// What is owed to it goes too.
pub async fn delete(tx: &mut Tx, id: &EndpointId) -> Result<()> {
    sqlx::query("DELETE FROM endpoints WHERE id = $1").bind(id).execute(&mut **tx).await?;
    Ok(())
}

pub async fn delete_all_of(tx: &mut Tx, tenant_id: &TenantId) -> Result<()> {
    sqlx::query("DELETE FROM endpoints WHERE owner_tenant = $1")
        .bind(tenant_id)
        .execute(&mut **tx)
        .await?;
    Ok(())
}
