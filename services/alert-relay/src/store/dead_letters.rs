//! A dead letter is a delivery that is still owed in a dead lane.

use domain::{DeliveryId, Scope, TenantId, page::Page, time::Time};
use reconcile::Record;
use sqlx::{FromRow, PgExecutor};
use store::{Result, postgres::Tx};

use crate::model::Lane;

#[derive(FromRow)]
pub struct DeadLetter {
    pub delivery_id: String,
    pub endpoint_id: String,
    pub event_id: String,
    pub r#type: String,
    pub tenant_id: Option<String>,
    pub resource_id: String,
    pub attempts: i32,
    /// `None` if it never had its turn.
    pub last_error: Option<String>,
    pub received_at: Time,
}

#[derive(FromRow)]
pub struct DeadLane {
    #[sqlx(flatten)]
    pub record: Record<Lane>,
    pub letters: i64,
}

pub async fn list(db: impl PgExecutor<'_>, scope: &Scope, page: &Page) -> Result<Vec<DeadLetter>> {
    let query = sqlx::query_as(
        "SELECT * FROM owed
         WHERE dead AND ($1::text IS NULL OR tenant_id = $1)
           AND ($2::text[] IS NULL OR project_id = ANY($2))
           AND delivery_id > $3
         ORDER BY delivery_id LIMIT $4",
    )
    .bind(scope.tenant_id().map(TenantId::as_str))
    .bind(scope.project_ids())
    .bind(&page.after)
    .bind(page.fetch_limit());
    Ok(query.fetch_all(db).await?)
}

/// Locks the dead lanes in `scope`, or only the one that holds the letter `holding`.
pub async fn lock_lanes(
    tx: &mut Tx,
    scope: &Scope,
    holding: Option<&DeliveryId>,
) -> Result<Vec<DeadLane>> {
    let query = sqlx::query_as(
        "SELECT *, (SELECT count(*) FROM deliveries
                    WHERE lane_id = lanes.id AND delivered_at IS NULL) AS letters
         FROM lanes
         WHERE dead AND id IN (
             SELECT lane_id FROM owed
             WHERE ($1::text IS NULL OR tenant_id = $1)
           AND ($2::text[] IS NULL OR project_id = ANY($2))
               AND ($3::text IS NULL OR delivery_id = $3))
         ORDER BY id FOR NO KEY UPDATE",
    )
    .bind(scope.tenant_id().map(TenantId::as_str))
    .bind(scope.project_ids())
    .bind(holding.map(DeliveryId::as_str));
    Ok(query.fetch_all(&mut **tx).await?)
}

/// Whether there is such a delivery, dead or not.
pub async fn is_known(db: impl PgExecutor<'_>, scope: &Scope, id: &DeliveryId) -> Result<bool> {
    let query = sqlx::query(
        "SELECT FROM deliveries JOIN events USING (event_id)
         WHERE ($1::text IS NULL OR tenant_id = $1)
           AND ($2::text[] IS NULL OR project_id = ANY($2))
           AND delivery_id = $3",
    )
    .bind(scope.tenant_id().map(TenantId::as_str))
    .bind(scope.project_ids())
    .bind(id.as_str());
    Ok(query.fetch_optional(db).await?.is_some())
}
