//! Taking storage quota and giving it back. Both queue on the tenant's account.

use domain::{Error, OrderId, ProjectId, Service, TenantId, VolumeId};
use sqlx::PgExecutor;
use store::{Database, Postgres, Result, Transaction, postgres::Tx};

use super::{accounts, admission, closures, events};
use crate::model::quota::{Amounts, Resource, StorageOrder};

pub async fn reserve(db: &Postgres, order: &StorageOrder) -> Result<()> {
    let project_id = order.volume.as_ref().map(|it| &it.0);
    admission::announce_refusal(db, &order.tenant_id, project_id, take(db, order).await).await
}

async fn take(db: &Postgres, order: &StorageOrder) -> Result<()> {
    let StorageOrder { order_id, tenant_id, volume, gb } = order;
    let project_id = volume.as_ref().map(|it| &it.0);
    let volume_id = volume.as_ref().map(|it| &it.1).map(VolumeId::as_str);
    let mut tx = db.begin().await?;
    if !accounts::lock(&mut tx, tenant_id).await? {
        return Err(Error::conflict(format!("tenant {tenant_id} has no account")).into());
    }
    let known = sqlx::query_scalar(
        "SELECT gb IS NOT NULL FROM storage_orders WHERE tenant_id = $1 AND order_id = $2",
    );
    match known.bind(tenant_id.as_str()).bind(order_id.as_str()).fetch_optional(&mut *tx).await? {
        None => {}
        Some(true) => return Ok(()),
        Some(false) => {
            return Err(Error::conflict(format!("order {order_id} was cancelled")).into());
        }
    }
    if closures::find(&mut *tx, tenant_id, project_id).await?.is_some() {
        return Err(Error::conflict("the tenant or project is closed to new orders").into());
    }
    let held = sqlx::query_scalar(
        "SELECT gb FROM storage_shares WHERE tenant_id = $1 AND volume_id IS NOT DISTINCT FROM $2",
    );
    let held: Option<i64> =
        held.bind(tenant_id.as_str()).bind(volume_id).fetch_optional(&mut *tx).await?;
    let mut growth = Amounts::default();
    growth[Resource::StorageGb] = gb - held.unwrap_or(0);
    let quota = admission::admit(&mut tx, tenant_id, project_id, growth, &[]).await?;

    sqlx::query("INSERT INTO storage_orders VALUES ($1, $2, $3, $4, $5)")
        .bind(tenant_id.as_str())
        .bind(order_id.as_str())
        .bind(project_id.map(ProjectId::as_str))
        .bind(volume_id)
        .bind(gb)
        .execute(&mut *tx)
        .await?;
    if volume.is_some() && quota.tenant.limits[Resource::StorageGb].is_some() {
        announce(db, &mut tx, tenant_id).await?;
    }
    if quota.has_limits() {
        admission::announce_levels(db, &mut tx, tenant_id).await?;
    }
    tx.commit().await
}

/// Needs neither the reservation nor the account to exist yet.
pub async fn give_back(db: &Postgres, tenant_id: &TenantId, order_id: &OrderId) -> Result<()> {
    let mut tx = db.begin().await?;
    accounts::lock(&mut tx, tenant_id).await?;
    let returned = sqlx::query_scalar(
        "INSERT INTO storage_orders AS o (tenant_id, order_id) VALUES ($1, $2)
         ON CONFLICT (tenant_id, order_id) DO UPDATE SET gb = NULL WHERE o.gb IS NOT NULL
         RETURNING volume_id IS NOT NULL",
    );
    let returned = returned.bind(tenant_id.as_str()).bind(order_id.as_str());
    if returned.fetch_optional(&mut *tx).await? == Some(true) {
        announce(db, &mut tx, tenant_id).await?;
    }
    admission::announce_fall(db, &mut tx, tenant_id).await?;
    tx.commit().await
}

#[derive(Default, sqlx::FromRow)]
pub struct Left {
    pub limit_gb: Option<i64>,
    /// What volumes leave of it.
    pub gb: Option<i64>,
}

/// `None` until the account is opened.
pub async fn left(db: impl PgExecutor<'_>, tenant_id: &TenantId) -> Result<Option<Left>> {
    let query = sqlx::query_as(
        "SELECT storage_gb AS limit_gb, storage_gb - least(storage_gb, (
             SELECT coalesce(sum(gb), 0) FROM storage_shares
             WHERE tenant_id = $1 AND volume_id IS NOT NULL))::bigint AS gb
         FROM accounts WHERE tenant_id = $1 AND currency IS NOT NULL",
    );
    Ok(query.bind(tenant_id.as_str()).fetch_optional(db).await?)
}

/// Says that [`left`] may have changed.
pub async fn announce(db: &Postgres, tx: &mut Tx, tenant_id: &TenantId) -> Result<()> {
    events::nudge(db, tx, tenant_id, Service::StoragePlugin, "quota.changed").await
}
