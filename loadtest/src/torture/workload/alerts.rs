//! Subscriptions, the feed, and faults that a tenant makes up.

use anyhow::{Result, ensure};
use chrono::Utc;
use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    Workload,
    tenants::{POLL, Tenant},
};
use crate::{
    api::Page,
    audit::{
        devices::Envelope,
        journal::{Release, Span},
        views::{Node, NodeState},
    },
};

const SUBSCRIPTIONS: &str = "/api/alerts/subscriptions";
/// How many times a node is looked at before its tenant stops waiting for a replacement.
const LOOKS: usize = 10;

#[derive(Deserialize)]
struct Subscribed {
    subscription_id: String,
    secret: String,
}

impl Workload {
    pub(super) async fn subscribe_for_good(&self, tenant: &Tenant) -> Result<()> {
        self.subscribe(tenant, 200).await?;
        self.portal.journal.lock().subscribers.push(tenant.id.clone());
        Ok(())
    }

    /// Its webhook refuses every call, so it is deleted with letters owed.
    pub(super) async fn subscribe_for_a_while(&self, rng: &mut Rng) -> Result<()> {
        let tenant = self.any_tenant(rng)?;
        let (token, id) = (&tenant.admin.token, self.subscribe(&tenant, 503).await?);
        let rotate = token.post(format!("{SUBSCRIPTIONS}/{id}/rotate-secret"), &json!({}));
        self.note_secret(
            self.portal
                .insist(&rotate.with("idempotency-key", tenant.next_key()))
                .await
                .answer
                .json()?,
        );
        let test = token.post(format!("{SUBSCRIPTIONS}/{id}/test"), &json!({}));
        let tested: Value = self.portal.insist(&test).await.answer.json()?;
        ensure!(tested["delivered"] == false, "a test passed on a webhook that refuses: {tested}");
        let told = self.portal.insist(&token.delete(format!("{SUBSCRIPTIONS}/{id}"))).await;
        ensure!(
            told.answer.is_success() || told.in_doubt && told.answer.status == 404,
            "{}",
            told.answer.text
        );
        Ok(())
    }

    async fn subscribe(&self, tenant: &Tenant, status: u16) -> Result<String> {
        let mut body = self.site.subscriber(status, &tenant.id.0)?;
        body["event_types"] = json!(["node.*", "alert.*"]);
        let request = tenant
            .admin
            .token
            .post("/api/alerts/subscribe", &body)
            .with("idempotency-key", tenant.next_key());
        Ok(self.note_secret(self.portal.insist(&request).await.answer.json()?))
    }

    fn note_secret(&self, Subscribed { subscription_id, secret }: Subscribed) -> String {
        self.portal.journal.lock().secrets.insert(("a subscription's secret".into(), secret));
        subscription_id
    }

    pub(super) async fn follow_feed(&self) -> Result<()> {
        let cursor =
            self.portal.journal.lock().feed.last().map_or("start".into(), ToString::to_string);
        let request = self.operator.get(format!("/api/events?after={cursor}"));
        let page: Page<Envelope> = self.portal.insist(&request).await.answer.json()?;
        self.portal.journal.lock().feed.extend(page.items.into_iter().map(|event| event.id));
        Ok(())
    }

    /// The machine is sound, so the node may be replaced, and nobody is credited.
    pub(super) async fn fake_a_fault(&self, rng: &mut Rng) -> Result<()> {
        let tenant = self.any_tenant(rng)?;
        let nodes = self.list(&tenant.admin, NodeState::Active).await?;
        let Some(Node { node_id, machine_id, .. }) = rng.choice(&nodes) else { return Ok(()) };
        let (token, path, began_at) =
            (&tenant.admin.token, format!("/api/baremetal-manager/{node_id}"), Utc::now());
        self.try_to(&token.put(format!("{path}/auto-replace"), &json!({"auto_replace": true})))
            .await?;

        let name = format!("Fault{:016x}", rng.u64(..));
        let labels = json!({
            "alertname": name, "audience": "both", "fault": "fatal",
            "machine_id": machine_id, "node_id": node_id, "tenant_id": "racer",
        });
        let mut alert = json!({"labels": labels, "startsAt": began_at});
        self.raise(&alert).await;
        for _ in 0..LOOKS {
            if self
                .portal
                .insist(&token.get(format!("{path}/status")))
                .await
                .answer
                .json::<Node>()?
                .has_ended()
            {
                break;
            }
            sleep(POLL).await;
        }
        // Whatever came of the alert, the lease ends between the opting in and this answer.
        let told = self
            .portal
            .insist(&token.post(format!("{path}/release"), &json!({"drain": true})))
            .await;
        told.answer.json::<Node>()?;
        let span = Span { sent_at: began_at, ..told.span };
        self.portal.journal.lock().releases.push(Release {
            node_id: node_id.clone(),
            drain: true,
            span,
        });

        alert["endsAt"] = json!(Utc::now());
        self.raise(&alert).await;
        self.portal.journal.lock().alerts.insert(name, tenant.id.clone());
        Ok(())
    }

    async fn raise(&self, alert: &Value) {
        while self.intake.send(std::slice::from_ref(alert)).await.is_err() {
            sleep(POLL).await;
        }
    }
}
