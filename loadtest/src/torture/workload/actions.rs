//! What tenants do with the nodes that they have.

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::Workload;
use crate::{
    audit::{ids::NodeId, journal::Release, views::NodeState},
    torture::portal::{Request, Token, Told},
};

/// A node remembers 32 phases, and the checks need all of them.
const ROOM_IN_HISTORY: usize = 14;

impl Workload {
    pub(super) async fn act_on_a_node(&self, rng: &mut Rng) -> Result<()> {
        let tenant = self.any_tenant(rng)?;
        let mut nodes = self.list(&tenant.admin, NodeState::Active).await?;
        nodes.retain(|node| node.progress.history.len() < ROOM_IN_HISTORY);
        let Some(node) = rng.choice(&nodes) else { return Ok(()) };
        let (token, id) = (&tenant.admin.token, &node.node_id);
        let actions = ["reboot", "power-off", "power-on", "reinstall", "terminal", "report"];
        let action = actions[rng.usize(..actions.len())];
        if action == "report" {
            return self.end_at_once(token, id, action).await;
        }
        let request = token.post(format!("/api/baremetal-manager/{id}/{action}"), &json!({}));
        let told = self.try_to(&request.with("idempotency-key", tenant.next_key())).await?;
        let answer: Option<Value> = told.map(|told| told.answer.json()).transpose()?;
        if let Some(ticket) = answer.as_ref().and_then(|answer| answer["ticket"].as_str()) {
            self.portal
                .journal
                .lock()
                .secrets
                .insert(("a terminal's ticket".into(), ticket.into()));
        }
        Ok(())
    }

    /// A report or a forced end, either of which stops the bill as a release does.
    pub(super) async fn end_at_once(&self, token: &Token, id: &NodeId, action: &str) -> Result<()> {
        let request = token
            .post(format!("/api/baremetal-manager/{id}/{action}"), &json!({"reason": "torture"}));
        if let Some(Told { span, .. }) = self.try_to(&request).await? {
            self.portal.journal.lock().releases.push(Release {
                node_id: id.clone(),
                drain: false,
                span,
            });
        }
        Ok(())
    }

    /// `None` if another client's request, or an earlier attempt at this one, stood in the way.
    pub(super) async fn try_to(&self, request: &Request<'_>) -> Result<Option<Told>> {
        let told = self.portal.insist(request).await;
        ensure!(
            told.answer.is_success() || told.answer.status == 409,
            "{request}: {}",
            told.answer.text
        );
        Ok(told.answer.is_success().then_some(told))
    }
}
