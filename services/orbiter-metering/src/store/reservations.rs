//! Taking quota and giving it back.
//!
//! Two rows decide every race. Reservations queue on the tenant's account, so they cannot exceed
//! a limit together or slip past a closure. A reservation and its cancellation both write the
//! order's row first, so one always sees all that the other did.

use domain::{Error, NodeId, OrderId, Scope};
use sqlx::PgExecutor;
use store::{Database, Postgres, Result, Transaction, postgres::Tx};

use super::{accounts, closures, tenant};
use crate::model::quota::Reservation;

pub async fn reserve(db: &Postgres, reservation: &Reservation) -> Result<()> {
    let Reservation { order_id, owner, .. } = reservation;
    let scope = Scope::Project(owner.clone());
    let mut tx = db.begin().await?;
    if !accounts::lock(&mut tx, &scope).await? {
        return Err(Error::conflict(format!("tenant {} has no account", owner.tenant_id)).into());
    }
    match register(&mut tx, &scope, order_id).await? {
        Order::New => {}
        Order::Reserved => return Ok(()),
        Order::Cancelled => {
            return Err(Error::conflict(format!("order {order_id} was cancelled")).into());
        }
    }
    // Read after the lock was granted, and so after the previous holder's commit.
    if let Some(closed) =
        closures::find(&mut *tx, &owner.tenant_id, Some(&owner.project_id)).await?
    {
        return Err(closed.refusal(owner).into());
    }
    accounts::quota(&mut *tx, &scope).await?.admit(reservation)?;

    let node_ids: Vec<_> = reservation.node_ids.iter().map(NodeId::as_str).collect();
    sqlx::query(
        "INSERT INTO shares (tenant_id, node_id, order_id, project_id, gpus, vcpus)
         SELECT $1, unnest($2::text[]), $3, $4, $5, $6",
    )
    .bind(owner.tenant_id.as_str())
    .bind(node_ids)
    .bind(order_id.as_str())
    .bind(owner.project_id.as_str())
    .bind(i64::from(reservation.gpus_per_node))
    .bind(i64::from(reservation.vcpus_per_node))
    .execute(&mut *tx)
    .await?;
    tx.commit().await
}

enum Order {
    New,
    Reserved,
    Cancelled,
}

async fn register(tx: &mut Tx, scope: &Scope, order_id: &OrderId) -> Result<Order> {
    let (tenant_id, order_id) = (tenant(scope)?, order_id.as_str());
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
pub async fn cancel(db: &Postgres, scope: &Scope, order_id: &OrderId) -> Result<()> {
    let mut tx = db.begin().await?;
    // Two statements, so that the second sees a reservation that the first had to wait for.
    for statement in [
        "INSERT INTO orders VALUES ($1, $2, true)
         ON CONFLICT (tenant_id, order_id) DO UPDATE SET cancelled = true",
        "DELETE FROM shares WHERE tenant_id = $1 AND order_id = $2",
    ] {
        sqlx::query(statement)
            .bind(tenant(scope)?)
            .bind(order_id.as_str())
            .execute(&mut *tx)
            .await?;
    }
    tx.commit().await
}

pub async fn return_share(db: impl PgExecutor<'_>, scope: &Scope, node_id: &NodeId) -> Result<()> {
    let query = sqlx::query("DELETE FROM shares WHERE tenant_id = $1 AND node_id = $2");
    query.bind(tenant(scope)?).bind(node_id.as_str()).execute(db).await?;
    Ok(())
}
