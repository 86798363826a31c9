//! Ordering, reading and releasing nodes.

use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use fastrand::Rng;
use futures::future::{join_all, try_join_all};
use serde_json::json;
use tokio::time::sleep;

use super::{
    Workload,
    tenants::{Tenant, User},
};
use crate::{
    api::{Answer, Page},
    audit::{
        ids::{IntentId, NetworkId, NodeId},
        journal::{Key, Order, Reading, Receipt, Release},
        views::{Node, NodeState},
    },
    torture::portal::Token,
};

pub const ALLOCATE: &str = "/api/baremetal-manager/allocate";

pub struct Wish {
    pub flavor: &'static str,
    pub count: usize,
    pub network: Option<NetworkId>,
    pub key: Key,
    /// How many copies of the request are sent in each wave. Those of one wave race each other.
    pub waves: &'static [usize],
    /// A suspension or a deletion may turn it away.
    pub contested: bool,
}

impl Wish {
    pub fn one(key: Key) -> Self {
        Self { flavor: "h100-8", count: 1, network: None, key, waves: &[1], contested: false }
    }
}

impl Workload {
    pub(super) async fn order(&self, tenant: &Tenant, rng: &mut Rng) -> Result<()> {
        let flavor = if rng.u8(..10) == 0 { "cpu-32" } else { "h100-8" };
        let count = if rng.bool() { 1 } else { rng.usize(2..=5) };
        let key = [Key::None, Key::Correlation, Key::Idempotency, Key::Idempotency][rng.usize(..4)];
        let waves = [&[1][..], &[1, 1], &[2], &[3, 1]][rng.usize(..4)];
        let (user, regret) = (tenant.anyone(rng), rng.u64(..8000));
        let receipt =
            self.place(tenant, user, Wish { flavor, count, waves, ..Wish::one(key) }).await?;

        // Now and then a node is released on its way up, in whatever phase it has reached.
        if let Some(node) = receipt.iter().flat_map(|it| &it.nodes).next().filter(|_| regret < 1500)
        {
            sleep(Duration::from_millis(regret)).await;
            self.release(&user.token, &node.node_id, regret % 2 == 0).await?;
        }
        Ok(())
    }

    pub(super) async fn place(
        &self,
        tenant: &Tenant,
        user: &User,
        wish: Wish,
    ) -> Result<Option<Receipt>> {
        let (Wish { flavor, count, network, key, waves, contested }, name) =
            (wish, tenant.next_key());
        let mut order = Order {
            intent: IntentId(format!("{}/{name}", tenant.id)),
            tenant_id: tenant.id.clone(),
            project_id: user.project(),
            count,
            key,
            sent_at: Utc::now(),
            receipts: Vec::new(),
            in_doubt: false,
        };
        let body = json!({
            "flavor": flavor, "os_image": "ubuntu-24.04", "count": count,
            "tenant_id": order.tenant_id, "project_id": order.project_id,
            "labels": {"intent": order.intent},
            "network_id": network,
            "user_data": format!("#!/bin/sh\necho root:{} | chpasswd\n", self.canary),
        });
        let request = user.token.post(ALLOCATE, &body);
        let header = match key {
            Key::None => None,
            Key::Idempotency => Some("idempotency-key"),
            Key::Correlation => Some("x-correlation-id"),
        };
        let mut answers = Vec::new();
        if let Some(header) = header {
            let request = request.with(header, name);
            for &copies in waves {
                for told in join_all((0..copies).map(|_| self.portal.insist(&request))).await {
                    order.in_doubt |= told.in_doubt;
                    answers.push(told.answer);
                }
            }
        } else {
            answers.extend(self.portal.attempt(&request).await);
            order.in_doubt = answers.is_empty();
        }
        let accepted =
            answers.iter().filter(|it| !(is_shortage(it) || contested && is_closure(it)));
        order.receipts = accepted.map(Answer::json).collect::<Result<_>>()?;

        let receipt = order.receipts.first().cloned();
        self.portal.journal.lock().orders.push(order);
        Ok(receipt)
    }

    /// Releases a few of the ACTIVE nodes that someone of this tenant can see.
    pub(super) async fn give_back(&self, tenant: &Tenant, rng: &mut Rng) -> Result<()> {
        let (user, drain, how_many) = (tenant.anyone(rng), rng.u8(..3) == 0, rng.usize(1..=3));
        let active = self.list(user, NodeState::Active).await?;
        let oldest = active.iter().take(how_many);
        try_join_all(oldest.map(|it| self.release(&user.token, &it.node_id, drain))).await.map(drop)
    }

    /// Names no tenant or project, and so gets whatever the user may see.
    pub(super) async fn list(&self, user: &User, state: NodeState) -> Result<Vec<Node>> {
        let request = user.token.get(format!("/api/baremetal-manager/nodes?state={state}"));
        let nodes = self.portal.insist(&request).await.answer.json::<Page<Node>>()?.items;
        let read = |node: &Node| Reading { reader: user.scope.clone(), node: node.clone() };
        self.portal.journal.lock().readings.extend(nodes.iter().map(read));
        Ok(nodes)
    }

    pub(super) async fn release(&self, token: &Token, id: &NodeId, drain: bool) -> Result<()> {
        let path = format!("/api/baremetal-manager/{id}/release");
        let told = self.portal.insist(&token.post(path, &json!({"drain": drain}))).await;
        told.answer.json::<Node>()?;
        let release = Release { node_id: id.clone(), drain, span: told.span };
        self.portal.journal.lock().releases.push(release);
        Ok(())
    }
}

/// The only refusals that a sound order may meet.
pub(super) fn is_shortage(answer: &Answer) -> bool {
    ["QUOTA_EXCEEDED", "NO_CAPACITY"].iter().any(|code| answer.code().as_deref() == Some(code))
}

/// The tenant is deleted, the project is, or one of them takes no orders.
fn is_closure(answer: &Answer) -> bool {
    matches!(answer.status, 401 | 404 | 409)
}
