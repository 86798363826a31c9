//! Credits the outages that a burn-in has confirmed.

use domain::{NodeId, Scope, TenantId, time};
use proto::events::v1::Severity;
use store::{Database, Postgres, Result, Transaction};

use super::{budgets::enforce, closing};
use crate::{
    model::{
        alert::{Topic, alert},
        outage::Outage,
        window::Window,
    },
    store::{books, events, outages, records},
};

/// Only held time counts, and none of it twice. So a repeat, or an operator's own credit, adds nothing.
pub async fn credit(
    db: &Postgres,
    tenant_id: &TenantId,
    Outage { node_id, span, reason }: &Outage,
) -> Result<()> {
    let mut tx = db.begin().await?;
    let books = books::lock(&mut tx, &Scope::Tenant(tenant_id.clone())).await?;
    let lease = records::lease(&mut tx, &books, node_id).await?;
    let past = span.clip(span.from, time::now());
    let Some(span) = lease.zip(past).and_then(|(lease, past)| lease.within(past)) else {
        return Ok(());
    };
    let parts = uncredited(span, node_id, &outages::overlapping(&mut tx, &books, span).await?);
    if parts.is_empty() {
        return Ok(());
    }
    for &span in &parts {
        outages::insert(
            &mut tx,
            &books,
            &Outage { node_id: node_id.clone(), span, reason: reason.clone() },
        )
        .await?;
    }
    closing::amend(&mut tx, &books).await?;

    let seconds = parts.iter().map(|part| part.millis()).sum::<i64>() as f64 / 1000.0;
    let summary = format!("{seconds} s of node {node_id} are credited: {reason}");
    let mut notice =
        alert("OutageCredited", Severity::Info, None, summary, [("seconds", seconds.to_string())]);
    notice.node_id = node_id.to_string();
    events::notify(db, &mut tx, tenant_id, Topic::Billing, "balance.credited", notice).await?;
    enforce(db, &mut tx, &books).await?;
    tx.commit().await
}

/// `credited` is sorted by start.
fn uncredited(span: Window, node_id: &NodeId, credited: &[Outage]) -> Vec<Window> {
    let (mut from, mut parts) = (span.from, Vec::new());
    for earlier in credited.iter().filter(|outage| outage.node_id == *node_id) {
        parts.extend(span.clip(from, earlier.span.from));
        from = from.max(earlier.span.to);
    }
    parts.extend(span.clip(from, span.to));
    parts
}
