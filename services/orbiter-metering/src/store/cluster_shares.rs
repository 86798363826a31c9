//! Taking quota for clusters and giving it back. Both queue on the tenant's account.

use domain::{ClusterId, Error, Owner, TenantId};
use store::{Database, Postgres, Result, Transaction};

use super::{accounts, admission, closures};
use crate::model::quota::{Amounts, Resource};

pub async fn reserve(db: &Postgres, owner: &Owner, id: &ClusterId) -> Result<()> {
    let Owner { tenant_id, project_id } = owner;
    admission::announce_refusal(db, tenant_id, Some(project_id), take(db, owner, id).await).await
}

async fn take(db: &Postgres, owner: &Owner, id: &ClusterId) -> Result<()> {
    let Owner { tenant_id, project_id } = owner;
    let mut tx = db.begin().await?;
    if !accounts::lock(&mut tx, tenant_id).await? {
        return Err(Error::conflict(format!("tenant {tenant_id} has no account")).into());
    }
    let known = sqlx::query_scalar(
        "SELECT project_id IS NOT NULL FROM cluster_shares WHERE tenant_id = $1 AND cluster_id = $2",
    );
    match known.bind(tenant_id.as_str()).bind(id.as_str()).fetch_optional(&mut *tx).await? {
        None => {}
        Some(true) => return Ok(()),
        Some(false) => return Err(Error::conflict(format!("cluster {id} was cancelled")).into()),
    }
    if let Some(closed) = closures::find(&mut *tx, tenant_id, Some(project_id)).await? {
        return Err(closed.refusal(owner).into());
    }
    let mut amounts = Amounts::default();
    amounts[Resource::Clusters] = 1;
    let quota = admission::admit(&mut tx, tenant_id, Some(project_id), amounts, &[]).await?;
    let insert = sqlx::query("INSERT INTO cluster_shares VALUES ($1, $2, $3)");
    insert
        .bind(tenant_id.as_str())
        .bind(id.as_str())
        .bind(project_id.as_str())
        .execute(&mut *tx)
        .await?;
    if quota.has_limits() {
        admission::announce_levels(db, &mut tx, tenant_id).await?;
    }
    tx.commit().await
}

/// Needs neither the reservation nor the account to exist yet.
pub async fn give_back(db: &Postgres, tenant_id: &TenantId, id: &ClusterId) -> Result<()> {
    let statement = "INSERT INTO cluster_shares VALUES ($1, $2)
                     ON CONFLICT (tenant_id, cluster_id) DO UPDATE SET project_id = NULL";
    super::reservations::give_back(db, tenant_id, id.as_str(), &[statement]).await
}
