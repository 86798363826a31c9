//! Usage that belongs to nobody yet. It has no owner, so these queries take no scope.

use domain::{Error, money::Decimal, page::Page, time::Time};
use prost::Message;
use proto::events::v1::Event;
use sqlx::PgExecutor;
use store::{
    Result,
    postgres::{Tx, column},
};

use crate::model::{intake::storable, meter::Meter, slurm::Job};

#[derive(sqlx::FromRow)]
pub struct Unattributed {
    pub id: String,
    pub resource_id: String,
    pub reason: String,
    pub meter: Option<String>,
    pub quantity: Option<Decimal>,
    pub starts_at: Option<Time>,
    pub ends_at: Option<Time>,
    pub event: Option<Vec<u8>>,
}

/// Goes by the event's digest, since its id may be what is wrong with it.
pub async fn keep_unreadable(db: impl PgExecutor<'_>, event: &Event, why: &Error) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO unattributed (id, resource_id, reason, event)
         VALUES ('event/' || encode(sha256($3), 'hex'), $1, $2, $3) ON CONFLICT DO NOTHING",
    );
    let reason = storable(&format!("its event cannot be read: {why}"));
    query
        .bind(storable(&event.resource_id))
        .bind(reason)
        .bind(event.encode_to_vec())
        .execute(db)
        .await?;
    Ok(())
}

pub async fn keep_jobs(db: impl PgExecutor<'_>, jobs: &[(Job, &Event)]) -> Result<()> {
    sqlx::query(
        "INSERT INTO unattributed (id, resource_id, quantity, starts_at, ends_at, event, meter, reason)
         SELECT *, 'SLURM_GPU_HOURS', 'its cluster is not known'
         FROM unnest($1::text[], $2::text[], $3::numeric[], $4::timestamptz[], $5::timestamptz[], $6::bytea[])
         ORDER BY 1 ON CONFLICT DO NOTHING",
    )
    .bind(column(jobs, |(job, _)| format!("job/{}", job.record_id())))
    .bind(column(jobs, |(job, _)| job.cluster_id.as_str()))
    .bind(column(jobs, |(job, _)| Meter::SlurmGpuHours.quantity(job.gpu_millis)))
    .bind(column(jobs, |(job, _)| job.span.from))
    .bind(column(jobs, |(job, _)| job.span.to))
    .bind(column(jobs, |(_, event)| event.encode_to_vec()))
    .execute(db)
    .await?;
    Ok(())
}

/// Removes a few of the jobs whose cluster is known by now, and returns their events.
pub async fn take_jobs(tx: &mut Tx) -> Result<Vec<Event>> {
    let query = sqlx::query_scalar(
        "DELETE FROM unattributed WHERE id IN (
             SELECT id FROM unattributed u JOIN usage_records r ON r.record_id = u.resource_id
             WHERE id ^@ 'job/' AND r.kind = 'CLUSTER' ORDER BY id LIMIT $1 FOR UPDATE OF u)
         RETURNING event",
    );
    let events: Vec<Vec<u8>> = query.bind(super::BATCH).fetch_all(&mut **tx).await?;
    events.iter().map(|bytes| Event::decode(&**bytes).map_err(store::Error::broken)).collect()
}

pub async fn list(db: impl PgExecutor<'_>, page: &Page) -> Result<Vec<Unattributed>> {
    let query = sqlx::query_as("SELECT * FROM unattributed WHERE id > $1 ORDER BY id LIMIT $2");
    Ok(query.bind(&page.after).bind(page.fetch_limit()).fetch_all(db).await?)
}
