//! A dead letter is a delivery that is still owed in a dead lane. It belongs to its endpoint's owner.

use domain::{
    DeliveryId, EndpointId, Scope, TenantId,
    page::Page,
    time::{self, Time},
};
use sqlx::{FromRow, PgExecutor};
use store::{Result, postgres::Tx};

#[derive(FromRow)]
pub struct DeadLetter {
    pub delivery_id: String,
    pub endpoint_id: String,
    pub subscribed: bool,
    pub event_id: String,
    pub r#type: String,
    pub tenant_id: Option<String>,
    pub project_id: Option<String>,
    pub resource_id: String,
    pub attempts: i32,
    /// `None` if it never had its turn.
    pub last_error: Option<String>,
    pub received_at: Time,
}

/// Some of the letters to the endpoints in `scope`.
pub struct Choice<'a> {
    pub scope: &'a Scope,
    /// Whom the event is about.
    pub tenant_id: Option<TenantId>,
    pub endpoint_id: Option<EndpointId>,
    pub delivery_id: Option<DeliveryId>,
}

/// A query with the letters of a [`Choice`] as the table `chosen`, which takes five parameters.
macro_rules! with_chosen {
    ($make:ident, $choice:expr, $sql:literal) => {
        sqlx::$make(concat!(
            "WITH chosen AS (
                 SELECT * FROM owed
                 WHERE dead AND ($1::text IS NULL OR owner_tenant = $1)
                   AND ($2::text[] IS NULL OR owner_project = ANY($2))
                   AND ($3::text IS NULL OR tenant_id = $3) AND ($4::text IS NULL OR endpoint_id = $4)
                   AND ($5::text IS NULL OR delivery_id = $5))",
            $sql
        ))
        .bind($choice.scope.tenant_id())
        .bind($choice.scope.project_ids())
        .bind(&$choice.tenant_id)
        .bind(&$choice.endpoint_id)
        .bind(&$choice.delivery_id)
        .persistent(false)
    };
}

pub async fn list(
    db: impl PgExecutor<'_>,
    choice: &Choice<'_>,
    page: &Page,
) -> Result<Vec<DeadLetter>> {
    let query = with_chosen!(
        query_as,
        choice,
        "SELECT * FROM chosen WHERE delivery_id > $6 ORDER BY delivery_id LIMIT $7"
    );
    Ok(query.bind(&page.after).bind(page.fetch_limit()).fetch_all(db).await?)
}

pub async fn endpoints(tx: &mut Tx, choice: &Choice<'_>) -> Result<Vec<String>> {
    let query = with_chosen!(query_scalar, choice, "SELECT DISTINCT endpoint_id FROM chosen");
    Ok(query.fetch_all(&mut **tx).await?)
}

/// Revives the lanes that hold the letters, at the `locked` endpoints. Says how many letters they have.
pub async fn replay(tx: &mut Tx, choice: &Choice<'_>, locked: &[String]) -> Result<i64> {
    let query = with_chosen!(
        query_scalar,
        choice,
        ", revived AS (
             UPDATE lanes SET dead = false, failures = 0, retry_at = $7
             WHERE endpoint_id = ANY($6) AND (endpoint_id, lane) IN (SELECT endpoint_id, lane FROM chosen)
             RETURNING endpoint_id, lane)
         SELECT count(*) FROM deliveries JOIN revived USING (endpoint_id, lane) WHERE delivered_at IS NULL"
    );
    Ok(query.bind(locked).bind(time::now()).fetch_one(&mut **tx).await?)
}

/// Whether there is such a delivery, dead or not.
pub async fn is_known(db: impl PgExecutor<'_>, scope: &Scope, id: &DeliveryId) -> Result<bool> {
    let query = sqlx::query(
        "SELECT FROM deliveries JOIN endpoints ON endpoints.id = endpoint_id
         WHERE ($1::text IS NULL OR owner_tenant = $1)
           AND ($2::text[] IS NULL OR owner_project = ANY($2)) AND delivery_id = $3",
    );
    let query = query.bind(scope.tenant_id()).bind(scope.project_ids()).bind(id);
    Ok(query.fetch_optional(db).await?.is_some())
}
