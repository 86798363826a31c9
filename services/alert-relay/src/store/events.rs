use std::collections::HashSet;

use domain::{ProjectId, TenantId};
use prost::Message;
use store::{
    Result,
    postgres::{Tx, column},
};

use crate::model::Received;

/// Returns the ids of those that were not stored yet.
pub async fn insert(tx: &mut Tx, events: &[Received]) -> Result<HashSet<String>> {
    // In the order of their ids, so that replicas with the same events cannot deadlock.
    let query = sqlx::query_scalar(
        "INSERT INTO events (event_id, type, tenant_id, project_id, resource_id, event)
         SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::bytea[])
         ORDER BY 1 ON CONFLICT DO NOTHING RETURNING event_id",
    )
    .bind(column(events, |event| event.id.as_str()))
    .bind(column(events, |event| event.raw.r#type.as_str()))
    .bind(column(events, |event| event.tenant_id.as_ref().map(TenantId::as_str)))
    .bind(column(events, |event| event.project_id.as_ref().map(ProjectId::as_str)))
    .bind(column(events, |event| event.raw.resource_id.as_str()))
    .bind(column(events, |event| event.raw.encode_to_vec()));
    Ok(query.fetch_all(&mut **tx).await?.into_iter().collect())
}
