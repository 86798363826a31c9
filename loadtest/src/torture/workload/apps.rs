//! One tenant's apps. A single client changes them, so its last word must hold.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Workload, nodes::Wish, tenants::Tenant};
use crate::{
    api::Page,
    audit::{
        apps::{INSTANCES, Instance, InstanceState, manifest},
        journal::Key,
        views::{Node, NodeState},
    },
    torture::PATIENCE,
    wait,
};

pub struct Team {
    tenant: Tenant,
    /// All of a launch but its name and its node.
    launch: Value,
}

impl Workload {
    /// Leaves one instance.
    pub(super) async fn publish_app(&self) -> Result<()> {
        let tenant = self.onboard("app-team", 2).await?;
        let create = async |path: &str, body: &Value| {
            let request =
                tenant.admin.token.post(path, body).with("idempotency-key", tenant.next_key());
            self.portal.insist(&request).await.answer.json::<Value>()
        };
        let mut body = json!({"tenant_id": tenant.id, "project_id": "main", "name": "web"});
        let app_id = create("/api/apps/catalog", &body).await?["app_id"].take();
        for (route, body) in ["artifacts", "versions"].into_iter().zip(manifest()) {
            create(
                &format!("/api/apps/catalog/{}/{route}", app_id.as_str().unwrap_or_default()),
                &body,
            )
            .await?;
        }
        let mut launch = body.clone();
        body["value"] = self.canary.as_str().into();
        launch["secrets"] =
            json!({"token": create("/api/apps/secrets", &body).await?["secret_id"]});
        (launch["app_id"], launch["app_version"]) = (app_id, "1".into());
        self.place(&tenant, &tenant.members[0], Wish::one(Key::Idempotency)).await?;
        let team = self.team.get_or_init(|| Team { tenant, launch });
        let first = || async { Ok(self.list(&team.tenant.admin, NodeState::Active).await?.pop()) };
        self.launch(team, &wait::until("a node for apps", PATIENCE, first).await?).await
    }

    pub(super) async fn use_app(&self, rng: &mut Rng) -> Result<()> {
        let team @ Team { tenant, .. } = self.team.get().context("no tenant has apps")?;
        let (token, nodes) =
            (&tenant.admin.token, self.list(&tenant.admin, NodeState::Active).await?);
        let Some(node) = rng.choice(&nodes) else {
            return self
                .place(tenant, &tenant.members[0], Wish::one(Key::Idempotency))
                .await
                .map(drop);
        };
        let list = token.get(format!("{INSTANCES}?page_size=1000"));
        let mut live = self.portal.insist(&list).await.answer.json::<Page<Instance>>()?.items;
        live.retain(|it| {
            !matches!(it.state, InstanceState::Decommissioning | InstanceState::Decommissioned)
        });
        let Some(Instance { instance_id: id, .. }) = live.get(rng.usize(..4)) else {
            return self.launch(team, node).await;
        };

        let act = |action: &str| token.post(format!("{INSTANCES}/{id}/{action}"), &json!({}));
        let (request, wished) = match rng.u8(..16) {
            0 => return self.release(token, &node.node_id, rng.bool()).await,
            1 => {
                return self
                    .try_to(&token.post(
                        format!("/api/baremetal-manager/{}/reboot", node.node_id),
                        &json!({}),
                    ))
                    .await
                    .map(drop);
            }
            2 | 3 => return self.probe_instance(id, rng).await,
            4..=6 => (token.delete(format!("{INSTANCES}/{id}")), InstanceState::Decommissioned),
            7..=10 => (act("stop"), InstanceState::Stopped),
            11..=13 => (act("start"), InstanceState::Running),
            _ => (act("restart"), InstanceState::Running),
        };
        let answer =
            self.portal.insist(&request.with("idempotency-key", tenant.next_key())).await.answer;
        // Its lease may just have ended.
        ensure!(matches!(answer.status, 202 | 409), "instance {id} got {}", answer.text);
        if answer.is_success() {
            self.portal.journal.lock().instances.insert(id.clone(), wished);
        }
        Ok(())
    }

    async fn launch(&self, Team { tenant, launch }: &Team, node: &Node) -> Result<()> {
        let mut body = launch.clone();
        (body["name"], body["node_id"]) =
            (tenant.next_key().into(), node.node_id.0.as_str().into());
        let request =
            tenant.admin.token.post(INSTANCES, &body).with("idempotency-key", tenant.next_key());
        let (one, other) = tokio::join!(self.portal.insist(&request), self.portal.insist(&request));
        // The node may be full, or just have been released.
        for answer in [one.answer, other.answer].iter().filter(|it| it.status != 409) {
            let id = answer.json::<Instance>()?.instance_id;
            self.portal.journal.lock().instances.insert(id, InstanceState::Running);
        }
        Ok(())
    }
}
