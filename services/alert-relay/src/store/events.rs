use domain::{ProjectId, TenantId};
use prost::Message;
use store::{Result, postgres::Tx};

use crate::model::Received;

/// False if the event was already stored.
pub async fn insert(tx: &mut Tx, event: &Received) -> Result<bool> {
    let query = sqlx::query(
        "INSERT INTO events (event_id, type, tenant_id, project_id, resource_id, event)
         VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
    )
    .bind(event.id.as_str())
    .bind(&event.raw.r#type)
    .bind(event.tenant_id.as_ref().map(TenantId::as_str))
    .bind(event.project_id.as_ref().map(ProjectId::as_str))
    .bind(&event.raw.resource_id)
    .bind(event.raw.encode_to_vec());
    Ok(query.execute(&mut **tx).await?.rows_affected() == 1)
}
