//! One tenant's clusters. A single client changes them, so its last word must hold.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    Workload,
    tenants::{POLL, Tenant},
};
use crate::{
    api::Page,
    audit::{
        clusters::{CLUSTERS, Cluster, ClusterState, Wish},
        ids::ClusterId,
    },
    torture::portal::{Request, Told},
};

const AT_ONCE: usize = 2;

impl Workload {
    /// Leaves a Slurm cluster that has run a job.
    pub(super) async fn found_first_cluster(&self) -> Result<()> {
        let tenant = self.onboard("clustered", 10).await?;
        let tenant = self.cluster_tenant.get_or_init(|| tenant);
        self.portal
            .journal
            .lock()
            .secrets
            .insert(("a cluster's admin.conf".into(), "sim-admin-".into()));
        self.portal
            .journal
            .lock()
            .secrets
            .insert(("a kubeconfig".into(), "sim-token-gpuaas".into()));
        let id = self
            .found(tenant, json!({"kind": "SLURM", "control_plane_flavor": "cpu-32"}), 1)
            .await?
            .context("no room for a cluster")?;
        loop {
            match self.clusters().await?.first().map(|it| it.state) {
                Some(ClusterState::Active) => return self.run_job(&id, "workers-1").await,
                state => ensure!(
                    state == Some(ClusterState::Provisioning),
                    "the first cluster is {state:?}"
                ),
            }
            sleep(POLL).await;
        }
    }

    pub(super) async fn use_cluster(&self, rng: &mut Rng) -> Result<()> {
        let (tenant, live) = (self.cluster_tenant()?, self.clusters().await?);
        let Some(Cluster { cluster_id: id, kind, .. }) = live.get(rng.usize(..AT_ONCE)) else {
            let shape = json!({"kind": if rng.bool() { "SLURM" } else { "KUBERNETES" }, "control_plane_count": if rng.u8(..3) == 0 { 3 } else { 1 }});
            return self.found(tenant, shape, rng.u32(1..=2)).await.map(drop);
        };
        let (token, path) = (&tenant.admin.token, format!("{CLUSTERS}/{id}"));
        let shown: Value = self.portal.insist(&token.get(&path)).await.answer.json()?;
        let member = rng
            .choice(shown["members"].as_array().context("a cluster has no members")?)
            .context("a cluster has no member")?;
        match rng.u8(..12) {
            0 => self.delete_cluster(id, false).await?,
            1..=4 => {
                let count = rng.u32(..=3);
                let told = self
                    .insist_on(
                        tenant,
                        token.post(format!("{path}/scale"), &json!({"worker_count": count})),
                    )
                    .await?;
                if let Some(wish) = self.portal.journal.lock().clusters.get_mut(id) {
                    wish.is_in_doubt |= told.in_doubt && !told.answer.is_success();
                    wish.workers = if told.answer.is_success() { count } else { wish.workers };
                }
            }
            5 | 6 => {
                let replace = format!(
                    "{path}/nodes/{}/replace",
                    member["node_id"].as_str().unwrap_or_default()
                );
                self.try_to(&token.post(replace, &json!({}))).await?;
            }
            7 => drop(
                self.insist_on(
                    tenant,
                    token.post(format!("{path}/upgrade"), &json!({"kubernetes_version": "1.34"})),
                )
                .await?,
            ),
            // Once, since a cluster that has lost its control plane makes none for good.
            8 => drop(
                self.portal.attempt(&token.post(format!("{path}/kubeconfig"), &json!({}))).await,
            ),
            9 => self.probe_cluster(id, rng).await?,
            _ if kind == "SLURM" && shown["state"] == "ACTIVE" => {
                self.run_job(id, member["name"].as_str().unwrap_or_default()).await?
            }
            _ => {}
        }
        Ok(())
    }

    /// For a site that has healed.
    pub async fn delete_clusters(&self) -> Result<()> {
        for Cluster { cluster_id, state, .. } in self.clusters().await? {
            self.delete_cluster(&cluster_id, state == ClusterState::Active).await?;
        }
        Ok(())
    }

    /// `None` after a shortage.
    async fn found(
        &self,
        tenant: &Tenant,
        mut body: Value,
        workers: u32,
    ) -> Result<Option<ClusterId>> {
        (body["cluster_name"], body["tenant_id"], body["project_id"]) =
            (tenant.next_key().into(), json!(tenant.id), "main".into());
        (body["flavor"], body["worker_count"], body["kubernetes_version"]) =
            ("h100-8".into(), workers.into(), "1.33".into());
        let request =
            tenant.admin.token.post(CLUSTERS, &body).with("idempotency-key", tenant.next_key());
        let (one, other) = tokio::join!(self.portal.insist(&request), self.portal.insist(&request));
        let mut accepted = None;
        for answer in [one.answer, other.answer].iter().filter(|it| !super::nodes::is_shortage(it))
        {
            let id = answer.json::<Cluster>()?.cluster_id;
            self.portal
                .journal
                .lock()
                .clusters
                .insert(id.clone(), Wish { workers, ..Wish::default() });
            accepted = Some(id);
        }
        Ok(accepted)
    }

    async fn delete_cluster(&self, id: &ClusterId, is_calm: bool) -> Result<()> {
        let request = self.cluster_tenant()?.admin.token.delete(format!("{CLUSTERS}/{id}"));
        self.portal.insist(&request).await.answer.json::<Value>()?;
        let mut journal = self.portal.journal.lock();
        let wish = journal.clusters.entry(id.clone()).or_default();
        (wish.is_deleted, wish.was_deleted_in_calm) = (true, is_calm);
        Ok(())
    }

    /// It is over at once, and took 80 GPU-seconds.
    async fn run_job(&self, id: &ClusterId, node: &str) -> Result<()> {
        let job = json!({"node": node, "gpus": 8, "age": 10, "seconds": 10});
        // The cluster may just have lost the node.
        if self.portal.sim.post::<Value>(&format!("/clusters/{id}/jobs"), job).await.is_ok() {
            let mut journal = self.portal.journal.lock();
            journal
                .clusters
                .entry(id.clone())
                .or_insert(Wish { is_in_doubt: true, ..Wish::default() })
                .gpu_seconds += 80;
        }
        Ok(())
    }

    /// Those that have not been deleted, oldest first.
    async fn clusters(&self) -> Result<Vec<Cluster>> {
        let list = self.cluster_tenant()?.admin.token.get(format!("{CLUSTERS}?page_size=1000"));
        let mut all = self.portal.insist(&list).await.answer.json::<Page<Cluster>>()?.items;
        all.retain(|it| !it.has_ended() && it.state != ClusterState::Releasing);
        Ok(all)
    }

    /// A change may meet a conflict or a shortage, and nothing else.
    async fn insist_on(&self, tenant: &Tenant, request: Request<'_>) -> Result<Told> {
        let request = request.with("idempotency-key", tenant.next_key());
        let told = self.portal.insist(&request).await;
        ensure!(
            matches!(told.answer.status, 202 | 409 | 422),
            "{request} got {}",
            told.answer.text
        );
        Ok(told)
    }

    fn cluster_tenant(&self) -> Result<&Tenant> {
        self.cluster_tenant.get().context("no tenant has clusters")
    }
}
