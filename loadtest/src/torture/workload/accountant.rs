//! Closes months, and posts payments and corrections. Every request is sent twice at once.

use anyhow::{Context, Result};
use chrono::{Datelike, Months, Utc};
use fastrand::Rng;
use rust_decimal::{Decimal, RoundingStrategy};
use serde_json::{Value, json};

use super::{Workload, tenants::Tenant};
use crate::{
    api::Answer,
    audit::{
        journal::{Closing, Payment},
        ledger::Entry,
    },
    torture::portal::Request,
};

/// A round lies within one month, so only a commitment in the past gives it months to close.
const CONTRACT_MONTHS: u32 = 3;

impl Workload {
    pub(super) async fn keep_books(&self, tenant: &Tenant, rng: &mut Rng) -> Result<()> {
        let is_its = |closing: &Closing| closing.statement.tenant_id == tenant.id;
        if !self.portal.journal.lock().closings.iter().any(is_its) {
            self.close_past_months(tenant, Decimal::new(rng.i64(1..100_000), 4)).await?;
        }
        let paid = Decimal::new(rng.i64(2..100_000), 2);
        let entry = self.post(tenant, "top-ups", json!({"amount": paid}), -paid).await?;
        if rng.bool() {
            let returned = Decimal::new(1, 2);
            let body =
                json!({"amount": returned, "amends_entry_id": entry.entry_id, "reason": "torture"});
            self.post(tenant, "corrections", body, returned).await?;
        }
        Ok(())
    }

    async fn close_past_months(&self, Tenant { id, .. }: &Tenant, price: Decimal) -> Result<()> {
        let present = Utc::now().date_naive().with_day(1).context("a month has no first day")?;
        let start = |months_ago| present - Months::new(months_ago);
        let card = json!({
            "tenant_id": id, "currency": "USD",
            "effective_from": start(CONTRACT_MONTHS), "effective_to": present,
            "commitments": [{"flavor": "cpu-32", "nodes": 1, "price": price}],
        });
        self.twice(self.operator.put(format!("/api/metering/rate-cards/{id}"), &card)).await?;
        // It blocks nothing, but its reviews compete with everything else for the books.
        let budget = json!({"amount": "0.10"});
        self.twice(self.operator.put(format!("/api/metering/budgets/{id}/tight"), &budget)).await?;

        for months_ago in (1..=CONTRACT_MONTHS).rev() {
            let hours = (start(months_ago - 1) - start(months_ago)).num_hours();
            let committed = (price * Decimal::from(hours))
                .round_dp_with_strategy(2, RoundingStrategy::MidpointAwayFromZero);
            let path = format!(
                "/api/metering/statements/{id}/{}/close",
                start(months_ago).format("%Y-%m")
            );
            for answer in self.twice(self.operator.post(path, &json!({}))).await? {
                let closing = Closing { statement: answer.json()?, committed };
                self.portal.journal.lock().closings.push(closing);
            }
        }
        Ok(())
    }

    async fn post(
        &self,
        tenant: &Tenant,
        route: &str,
        mut body: Value,
        amount: Decimal,
    ) -> Result<Entry> {
        let (tenant_id, reference) = (tenant.id.clone(), tenant.next_key());
        body["reference"] = reference.as_str().into();
        let path = format!("/api/metering/ledger/{tenant_id}/{route}");
        let [answer, _] = self.twice(self.operator.post(path, &body)).await?;
        self.portal.journal.lock().payments.push(Payment { tenant_id, reference, amount });
        answer.json()
    }

    /// Both must succeed.
    async fn twice(&self, request: Request<'_>) -> Result<[Answer; 2]> {
        let (one, other) = tokio::join!(self.portal.insist(&request), self.portal.insist(&request));
        for told in [&one, &other] {
            told.answer.json::<Value>().with_context(|| request.to_string())?;
        }
        Ok([one.answer, other.answer])
    }
}
