//! Whoever writes here has [the turn](super::events::begin_turn).

use domain::{AlertId, NodeId, page::Page, time::Time};
use proto::events::v1::Severity;
use sqlx::{PgExecutor, types::Json};
use store::{
    Result,
    postgres::{Tx, column},
};

use super::events::{Sight, bind_sight, in_sight};
use crate::model::Alert;

/// How many alerts one round of upkeep takes.
const BATCH: i64 = 500;

#[derive(Default)]
pub struct Filter {
    pub alert_id: Option<AlertId>,
    pub firing: Option<bool>,
    pub min_severity: Severity,
    pub name: Option<String>,
    pub node_id: Option<NodeId>,
}

fn unwrapped(rows: Vec<Json<Alert>>) -> Vec<Alert> {
    rows.into_iter().map(|Json(alert)| alert).collect()
}

/// Newest first.
pub async fn list(
    db: impl PgExecutor<'_>,
    sight: &Sight,
    filter: &Filter,
    page: &Page,
) -> Result<Vec<Alert>> {
    let query = sqlx::query_scalar(concat!(
        "SELECT alert FROM alerts WHERE ",
        in_sight!(),
        " AND ($5::text IS NULL OR alert_id = $5) AND ($6::bool IS NULL OR firing = $6)
          AND (alert -> 'severity')::int4 >= $7 AND ($8::text IS NULL OR alert ->> 'name' = $8)
          AND ($9::text IS NULL OR alert ->> 'node_id' = $9) AND ($10 = '' OR alert_id < $10)
          ORDER BY alert_id DESC LIMIT $11"
    ));
    let query = bind_sight!(query, sight)
        .bind(&filter.alert_id)
        .bind(filter.firing)
        .bind(i32::from(filter.min_severity))
        .bind(&filter.name)
        .bind(&filter.node_id)
        .bind(&page.after)
        .bind(page.fetch_limit());
    Ok(unwrapped(query.persistent(false).fetch_all(db).await?))
}

/// The latest alert with each fingerprint.
pub async fn latest(tx: &mut Tx, fingerprints: &[&str]) -> Result<Vec<Alert>> {
    let query = sqlx::query_scalar(
        "SELECT DISTINCT ON (fingerprint) alert FROM alerts WHERE fingerprint = ANY($1)
         ORDER BY fingerprint, firing DESC, alert_id DESC",
    );
    Ok(unwrapped(query.bind(fingerprints).persistent(false).fetch_all(&mut **tx).await?))
}

/// Those that are firing on these machines, and are nobody's.
pub async fn unowned(tx: &mut Tx, machines: &[&str]) -> Result<Vec<Alert>> {
    let query = sqlx::query_scalar(
        "SELECT alert FROM alerts WHERE firing AND tenant_id IS NULL AND machine_id = ANY($1)",
    );
    Ok(unwrapped(query.bind(machines).fetch_all(&mut **tx).await?))
}

/// Those that have outlasted the maintenance which silenced them, or were not repeated by `expired_by`.
pub async fn needing_upkeep(
    db: impl PgExecutor<'_>,
    now: Time,
    expired_by: Option<Time>,
) -> Result<Vec<Alert>> {
    let query = sqlx::query_scalar(
        "SELECT alert FROM alerts
         WHERE firing AND (expires_at < $2 OR silenced AND machine_id NOT IN (
             SELECT machine_id FROM maintenance WHERE starts_at <= $1 AND $1 < ends_at))
         LIMIT $3",
    );
    Ok(unwrapped(query.bind(now).bind(expired_by).bind(BATCH).fetch_all(db).await?))
}

/// No two of them may have one id.
pub async fn save(tx: &mut Tx, alerts: &[Alert]) -> Result<()> {
    if alerts.is_empty() {
        return Ok(());
    }
    sqlx::query(
        "INSERT INTO alerts (alert_id, alert, for_tenant, for_project, expires_at)
         SELECT * FROM unnest($1::text[], $2::jsonb[], $3::bool[], $4::bool[], $5::timestamptz[])
         ON CONFLICT (alert_id) DO UPDATE
         SET alert = excluded.alert, for_tenant = excluded.for_tenant,
             for_project = excluded.for_project, expires_at = excluded.expires_at",
    )
    .bind(column(alerts, |alert| alert.id.as_str()))
    .bind(column(alerts, Json))
    .bind(column(alerts, Alert::for_tenant))
    .bind(column(alerts, Alert::for_project))
    .bind(column(alerts, |alert| alert.expires_at))
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Like [`save`], for one that a service has raised. Its resolution keeps who acknowledged it.
pub async fn save_told(tx: &mut Tx, mut alert: Alert) -> Result<()> {
    if !alert.firing {
        let query = sqlx::query_scalar("SELECT alert FROM alerts WHERE alert_id = $1");
        let known: Option<Json<Alert>> = query.bind(&alert.id).fetch_optional(&mut **tx).await?;
        alert.acknowledged = known.map(|Json(known)| known.acknowledged).unwrap_or_default();
    }
    save(tx, &[alert]).await
}
