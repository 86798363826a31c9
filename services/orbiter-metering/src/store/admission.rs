//! What nodes, storage and clusters share when they take quota or give it back. The caller has locked the
//! tenant's account.

use domain::{ProjectId, QuotaBreach, Scope, TenantId, time};
use proto::events::v1::Severity;
use store::{Database, Error, Postgres, Result, Transaction, postgres::Tx};

use super::{accounts, books, budgets, events, rate_cards};
use crate::model::{
    alert::{Topic, alert},
    budget::Budget,
    quota::{Amounts, Quota},
    record::Resource,
};

/// Returns the quota as it was before the order. `nodes` has one of each kind in the order.
pub async fn admit(
    tx: &mut Tx,
    tenant_id: &TenantId,
    project_id: Option<&ProjectId>,
    amounts: Amounts,
    nodes: &[&Resource],
) -> Result<Quota> {
    let quota = accounts::quota(&mut **tx, &Scope::Tenant(tenant_id.clone())).await?;
    quota.admit(project_id, amounts)?;
    if amounts.0.iter().any(|&amount| amount > 0) {
        let mut guards = budgets::list(&mut **tx, tenant_id).await?;
        guards.retain(|budget| budget.guards(project_id));
        guards.iter().find_map(Budget::refusal).map_or(Ok(()), Err)?;
        for node in nodes.iter().filter(|_| !guards.is_empty()) {
            check_priced(tx, tenant_id, node).await?;
        }
    }
    Ok(quota)
}

/// Time without a rate uses up no budget, so it would get past every one.
async fn check_priced(tx: &mut Tx, tenant_id: &TenantId, node: &Resource) -> Result<()> {
    let books = books::load(&mut **tx, &Scope::Tenant(tenant_id.clone())).await?;
    if rate_cards::schedule(tx, &books).await?.prices(node, time::now()) {
        return Ok(());
    }
    let (flavor, currency) = (&node.flavor, books.currency);
    let detail = format!("no rate card prices {flavor} in {currency}, and spending is limited");
    Err(domain::Error::conflict(detail).into())
}

/// Passes an order's outcome on. A refusal's event needs a transaction of its own, since the
/// order's was rolled back.
pub async fn announce_refusal(
    db: &Postgres,
    tenant_id: &TenantId,
    project_id: Option<&ProjectId>,
    outcome: Result<()>,
) -> Result<()> {
    if let Err(Error::Refused(refusal)) = &outcome
        && let Some(QuotaBreach { resource, limit, used, requested }) = refusal.quota.as_deref()
    {
        let numbers = [("limit", limit), ("used", used), ("requested", requested)];
        let details = numbers.map(|(key, number)| (key, number.to_string()));
        let details = details.into_iter().chain([("resource", resource.clone())]);
        let summary = format!("an order was refused: {refusal}");
        let alert = alert("QuotaExceeded", Severity::Warning, project_id, summary, details);
        let mut tx = db.begin().await?;
        events::notify(db, &mut tx, tenant_id, Topic::Quota, "quota.exceeded", alert).await?;
        tx.commit().await?;
    }
    outcome
}

/// Announces each level that was crossed, upwards or downwards, and returns the quota.
pub async fn announce_levels(db: &Postgres, tx: &mut Tx, tenant_id: &TenantId) -> Result<Quota> {
    let quota = accounts::quota(&mut **tx, &Scope::Tenant(tenant_id.clone())).await?;
    events::announce(db, tx, tenant_id, Topic::Quota, quota.conditions()).await?;
    Ok(quota)
}

/// Like [`announce_levels`], but quicker, for when use can only have fallen.
pub async fn announce_fall(db: &Postgres, tx: &mut Tx, tenant_id: &TenantId) -> Result<()> {
    if !events::firing(tx, tenant_id, Topic::Quota).await?.is_empty() {
        announce_levels(db, tx, tenant_id).await?;
    }
    Ok(())
}
