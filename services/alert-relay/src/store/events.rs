//! The feed.

use std::collections::HashSet;

use domain::{EventId, Scope};
use prost::Message;
use sqlx::{FromRow, PgExecutor, types::Json};
use store::{
    Database, Postgres, Result,
    postgres::{Tx, column},
};

use crate::model::{Received, Types};

#[derive(FromRow)]
pub struct Entry {
    pub position: i64,
    pub event_id: EventId,
    /// A `gpuaas.events.v1.Event`.
    pub event: Vec<u8>,
    pub body: Vec<u8>,
}

/// Begins a transaction that may add to the feed, or change alerts or who is subscribed. These
/// take turns: an event that committed after a later one would be behind a reader's cursor.
pub async fn begin_turn(db: &Postgres) -> Result<Tx> {
    let mut tx = db.begin().await?;
    take_turn(&mut tx).await?;
    Ok(tx)
}

pub async fn take_turn(tx: &mut Tx) -> Result<()> {
    sqlx::query("SELECT pg_advisory_xact_lock(hashtext('the feed'))").execute(&mut **tx).await?;
    Ok(())
}

/// Returns those that were not stored yet.
pub async fn insert<'a>(tx: &mut Tx, events: &'a [Received]) -> Result<Vec<&'a Received>> {
    let query = sqlx::query_scalar(
        "INSERT INTO events (event_id, type, tenant_id, project_id, resource_id, for_tenant,
                             for_project, event, body, origin)
         SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[],
                              $6::bool[], $7::bool[], $8::bytea[], $9::bytea[], $10::jsonb[])
         ON CONFLICT DO NOTHING RETURNING event_id",
    )
    .bind(column(events, |event| event.id.as_str()))
    .bind(column(events, |event| event.raw.r#type.as_str()))
    .bind(column(events, |event| event.tenant_id.as_ref().map(|id| id.as_str())))
    .bind(column(events, |event| event.project_id.as_ref().map(|id| id.as_str())))
    .bind(column(events, |event| event.raw.resource_id.as_str()))
    .bind(column(events, Received::for_tenant))
    .bind(column(events, Received::for_project))
    .bind(column(events, |event| event.raw.encode_to_vec()))
    .bind(column(events, |event| event.letter().body))
    .bind(column(events, |event| Json(&event.origin)));
    let mut new: HashSet<EventId> = query.fetch_all(&mut **tx).await?.into_iter().collect();
    Ok(events.iter().filter(|event| new.remove(&event.id)).collect())
}

/// What a caller with the scope `caller` may see of `asked`.
#[derive(Clone)]
pub struct Sight {
    pub caller: Scope,
    pub asked: Scope,
}

/// The condition that a [`Sight`] puts on a row, with the parameters that [`bind_sight`] gives.
macro_rules! in_sight {
    () => {
        "($1::text IS NULL OR tenant_id = $1) AND ($2::text[] IS NULL OR project_id = ANY($2))
         AND (for_tenant OR $3) AND (for_project OR $4)"
    };
}

macro_rules! bind_sight {
    ($query:expr, $sight:expr) => {
        $query
            .bind($sight.asked.tenant_id())
            .bind($sight.asked.project_ids())
            .bind($sight.caller.tenant_id().is_none())
            .bind($sight.caller.project_ids().is_none())
    };
}
pub(super) use {bind_sight, in_sight};

impl Sight {
    pub fn whole(caller: &Scope) -> Self {
        Self { caller: caller.clone(), asked: caller.clone() }
    }
}

pub async fn after(
    db: impl PgExecutor<'_>,
    sight: &Sight,
    types: &Types,
    correlation_id: Option<&str>,
    position: i64,
    limit: i64,
) -> Result<Vec<Entry>> {
    let query = sqlx::query_as(concat!(
        "SELECT position, event_id, event, body FROM events WHERE ",
        in_sight!(),
        " AND ($5::text[] IS NULL OR type = ANY($5)) AND position > $6
          AND ($8::text IS NULL OR origin ->> 'correlation_id' = $8) ORDER BY position LIMIT $7"
    ));
    // Planned afresh, since the best index depends on which parameters are null.
    let query = bind_sight!(query, sight).bind(types.names()).bind(position).bind(limit);
    Ok(query.bind(correlation_id).persistent(false).fetch_all(db).await?)
}

/// That event, or with no id the newest.
pub async fn find(
    db: impl PgExecutor<'_>,
    sight: &Sight,
    id: Option<&str>,
) -> Result<Option<Entry>> {
    let query = sqlx::query_as(concat!(
        "SELECT position, event_id, event, body FROM events WHERE ",
        in_sight!(),
        " AND ($5::text IS NULL OR event_id = $5) ORDER BY position DESC LIMIT 1"
    ));
    Ok(bind_sight!(query, sight).bind(id).persistent(false).fetch_optional(db).await?)
}
