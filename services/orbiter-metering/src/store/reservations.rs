//! Taking quota for nodes, and giving it back.
//!
//! Two rows decide every race. All of these queue on the tenant's account, so reservations cannot
//! exceed a limit together or slip past a closure. A reservation and its cancellation both write the
//! order's row, so one always sees all that the other did.

use domain::{Error, NodeId, OrderId, Owner, TenantId};
use store::{Database, Postgres, Result, Transaction, postgres::Tx};

use super::{accounts, admission, closures};
use crate::model::quota::Reservation;

pub async fn reserve(db: &Postgres, reservation: &Reservation) -> Result<()> {
    let Owner { tenant_id, project_id } = &reservation.owner;
    admission::announce_refusal(db, tenant_id, Some(project_id), take(db, reservation).await).await
}

async fn take(db: &Postgres, reservation: &Reservation) -> Result<()> {
    let Reservation { order_id, owner, .. } = reservation;
    let Owner { tenant_id, project_id } = owner;
    let mut tx = db.begin().await?;
    if !accounts::lock(&mut tx, tenant_id).await? {
        return Err(Error::conflict(format!("tenant {tenant_id} has no account")).into());
    }
    match register(&mut tx, tenant_id, order_id).await? {
        Order::New => {}
        Order::Reserved => return Ok(()),
        Order::Cancelled => {
            return Err(Error::conflict(format!("order {order_id} was cancelled")).into());
        }
    }
    // Read after the lock was granted, and so after the previous holder's commit.
    if let Some(closed) = closures::find(&mut *tx, tenant_id, Some(project_id)).await? {
        return Err(closed.refusal(owner).into());
    }
    let kinds: Vec<_> = reservation.groups.iter().map(|(node, _)| node).collect();
    let quota =
        admission::admit(&mut tx, tenant_id, Some(project_id), reservation.amounts(), &kinds)
            .await?;
    for (node, ids) in &reservation.groups {
        sqlx::query(
            "INSERT INTO shares (tenant_id, node_id, order_id, project_id, gpus, vcpus)
             SELECT $1, unnest($2::text[]), $3, $4, $5, $6",
        )
        .bind(tenant_id.as_str())
        .bind(Vec::from_iter(ids.iter().map(NodeId::as_str)))
        .bind(order_id.as_str())
        .bind(project_id.as_str())
        .bind(node.gpus)
        .bind(node.vcpus)
        .execute(&mut *tx)
        .await?;
    }
    if quota.has_limits() {
        admission::announce_levels(db, &mut tx, tenant_id).await?;
    }
    tx.commit().await
}

enum Order {
    New,
    Reserved,
    Cancelled,
}

async fn register(tx: &mut Tx, tenant_id: &TenantId, order_id: &OrderId) -> Result<Order> {
    let (tenant_id, order_id) = (tenant_id.as_str(), order_id.as_str());
    let insert = sqlx::query("INSERT INTO orders VALUES ($1, $2, false) ON CONFLICT DO NOTHING");
    if insert.bind(tenant_id).bind(order_id).execute(&mut **tx).await?.rows_affected() == 1 {
        return Ok(Order::New);
    }
    let read =
        sqlx::query_scalar("SELECT cancelled FROM orders WHERE tenant_id = $1 AND order_id = $2");
    let cancelled = read.bind(tenant_id).bind(order_id).fetch_one(&mut **tx).await?;
    Ok(if cancelled { Order::Cancelled } else { Order::Reserved })
}

/// Needs neither the reservation nor the account to exist yet.
pub async fn cancel(db: &Postgres, tenant_id: &TenantId, order_id: &OrderId) -> Result<()> {
    // Two statements, so that the second sees a reservation that the first had to wait for.
    let statements = [
        "INSERT INTO orders VALUES ($1, $2, true)
         ON CONFLICT (tenant_id, order_id) DO UPDATE SET cancelled = true",
        "DELETE FROM shares WHERE tenant_id = $1 AND order_id = $2",
    ];
    give_back(db, tenant_id, order_id.as_str(), &statements).await
}

pub async fn return_share(db: &Postgres, tenant_id: &TenantId, node_id: &NodeId) -> Result<()> {
    let statement = "DELETE FROM shares WHERE tenant_id = $1 AND node_id = $2";
    give_back(db, tenant_id, node_id.as_str(), &[statement]).await
}

pub(super) async fn give_back(
    db: &Postgres,
    tenant_id: &TenantId,
    id: &str,
    statements: &[&'static str],
) -> Result<()> {
    let mut tx = db.begin().await?;
    accounts::lock(&mut tx, tenant_id).await?;
    for &statement in statements {
        sqlx::query(statement).bind(tenant_id.as_str()).bind(id).execute(&mut *tx).await?;
    }
    admission::announce_fall(db, &mut tx, tenant_id).await?;
    tx.commit().await
}

pub async fn holds_nodes(tx: &mut Tx, tenant_id: &TenantId) -> Result<bool> {
    let query = sqlx::query("SELECT FROM shares WHERE tenant_id = $1 LIMIT 1");
    Ok(query.bind(tenant_id.as_str()).fetch_optional(&mut **tx).await?.is_some())
}
