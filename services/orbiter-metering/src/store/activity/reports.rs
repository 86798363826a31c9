//! Pages of a tenant's leases, for the routes.

use domain::{NodeId, Scope};
use sqlx::{
    PgExecutor, Postgres, Row,
    postgres::{PgArguments, PgRow},
    query::Query,
};
use store::Result;

use super::lease;
use crate::{
    model::{
        activity::{
            holder::Lease,
            report::{Discrepancy, RolledUp, TOLERANCE_PERCENT},
        },
        window::Window,
    },
    store::tenant,
};

/// The first `limit` leases after a node id that reach into a window.
pub struct Selection<'a> {
    pub scope: &'a Scope,
    pub window: Window,
    pub node_id: Option<&'a NodeId>,
    pub after: &'a str,
    pub limit: i64,
}

macro_rules! selected {
    () => {
        " l.tenant_id = $1 AND ($2::text[] IS NULL OR l.project_id = ANY($2))
          AND ($5::text IS NULL OR l.node_id = $5) AND l.node_id > $6 AND l.machine_id <> ''
          AND greatest(l.active_at, $3) < least(l.billed_until, $4) "
    };
}

/// Joined to `leases l`: the part of the window for which that lease's hours are rolled up. A pass
/// under way has written some leases' hours beyond `read_until`, and their held time goes as far.
macro_rules! rolled_up {
    () => {
        concat!(
            staleness!(),
            "CROSS JOIN activity_progress p
             CROSS JOIN LATERAL (SELECT
                 greatest(l.active_at, $3, p.read_from) AS span_from,
                 least(l.billed_until, $4, date_trunc('hour', stale.since, 'UTC'), greatest(p.read_until, (
                     SELECT max(seen_until) FROM activity_hours h
                     WHERE h.node_id = l.node_id AND h.device IN ('GPU', 'CPU')
                       AND h.hour = date_trunc('hour', p.read_until, 'UTC')))) AS span_to
                 OFFSET 0) AS span "
        )
    };
}

impl Selection<'_> {
    fn query(&self, sql: &'static str) -> Result<Query<'static, Postgres, PgArguments>> {
        Ok(sqlx::query(sql)
            .bind(tenant(self.scope)?)
            .bind(self.scope.project_ids())
            .bind(self.window.from)
            .bind(self.window.to)
            .bind(self.node_id.map(NodeId::as_str))
            .bind(self.after)
            .bind(self.limit))
    }
}

pub async fn with_gpus(db: impl PgExecutor<'_>, selection: &Selection<'_>) -> Result<Vec<Lease>> {
    let sql = concat!(
        "SELECT * FROM leases l WHERE",
        selected!(),
        "AND gpus > 0 ORDER BY node_id LIMIT $7"
    );
    selection.query(sql)?.fetch_all(db).await?.iter().map(lease).collect()
}

/// The window is whole hours.
pub async fn rolled_up(
    db: impl PgExecutor<'_>,
    selection: &Selection<'_>,
) -> Result<Vec<RolledUp>> {
    let sql = concat!(
        "SELECT l.*, span.* FROM leases l",
        rolled_up!(),
        "WHERE",
        selected!(),
        "AND span_from < span_to ORDER BY l.node_id LIMIT $7"
    );
    selection.query(sql)?.fetch_all(db).await?.iter().map(with_span).collect()
}

/// The window is whole hours.
pub async fn discrepancies(
    db: impl PgExecutor<'_>,
    selection: &Selection<'_>,
) -> Result<Vec<Discrepancy>> {
    let sql = concat!(
        "SELECT l.*, span.*, measured FROM leases l",
        rolled_up!(),
        "CROSS JOIN LATERAL (
             SELECT coalesce(sum(measured_millis), 0)::int8 AS measured,
                    l.gpus * extract(epoch FROM span_to - span_from) * 1000 AS held
             FROM activity_hours h
             WHERE h.node_id = l.node_id AND h.device = 'GPU'
               AND h.hour >= date_trunc('hour', span_from, 'UTC') AND h.hour < span_to) AS sums
         WHERE",
        selected!(),
        "AND span_from < span_to AND abs(held - measured) * 100 > held * $8
         ORDER BY l.node_id LIMIT $7"
    );
    let rows = selection.query(sql)?.bind(TOLERANCE_PERCENT).fetch_all(db).await?;
    let discrepancy =
        |row| Ok(Discrepancy { of: with_span(row)?, measured_millis: row.try_get("measured")? });
    rows.iter().map(discrepancy).collect()
}

fn with_span(row: &PgRow) -> Result<RolledUp> {
    let span = Window { from: row.try_get("span_from")?, to: row.try_get("span_to")? };
    Ok(RolledUp { lease: lease(row)?, span })
}
