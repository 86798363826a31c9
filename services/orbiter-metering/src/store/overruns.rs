//! Leases whose series may hold the next holder's samples, because service discovery was stale.

use domain::{NodeId, Scope, time::Time};
use sqlx::PgExecutor;
use store::{Result, postgres::column};

/// Takes each lease's latest scrape. No machine is erased and deployed again within the two minutes
/// that a target may linger.
pub async fn note(db: impl PgExecutor<'_>, scrapes: &[(NodeId, Time)]) -> Result<()> {
    sqlx::query(
        "INSERT INTO overruns
         SELECT tenant_id, node_id
         FROM unnest($1::text[], $2::timestamptz[]) AS scrape (node_id, at) JOIN leases l USING (node_id)
         WHERE billed_until < at AND (billed_until + interval '2 minutes' < at OR EXISTS (
             SELECT FROM leases next
             WHERE next.machine_id = l.machine_id AND next.active_at BETWEEN l.billed_until AND at
               AND next.node_id <> l.node_id))
         ORDER BY 1, 2 ON CONFLICT DO NOTHING",
    )
    .bind(column(scrapes, |(node_id, _)| node_id.as_str()))
    .bind(column(scrapes, |(_, at)| *at))
    .execute(db)
    .await?;
    Ok(())
}

pub async fn list(db: impl PgExecutor<'_>, scope: &Scope) -> Result<Vec<NodeId>> {
    let query =
        sqlx::query_scalar("SELECT node_id FROM overruns WHERE tenant_id = $1 ORDER BY node_id");
    Ok(query.bind(scope.tenant_id()).fetch_all(db).await?)
}
