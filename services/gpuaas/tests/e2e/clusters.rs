//! Clusters on the model of an API server. The interop suite has the real programs.

mod access;
mod adoption;
mod failures;
mod life;
mod refusals;
mod repair;
mod scaling;
mod slurm;

use serde_json::{Value, json};

use crate::harness::{Shared, Site, Stack, Tenant, cluster::Cluster, eventually, text};

const SETTINGS: &str = "
    [compass-orchestrator]
    software.kubernetes_versions = ['1.32.9', '1.33.4', '1.34.3']
    slurm.collect_every = '1s'
    agents.silence = '25s'
";

/// The tests break only their own tenants' machines.
async fn onboard(tenant: &str, quota: Value) -> (Site, Tenant) {
    static SHARED: Shared = Shared::new();
    let site = SHARED.site(Stack::start(128, SETTINGS)).await;
    let tenant = site.onboard(tenant, quota).await;
    (site, tenant)
}

impl Cluster<'_> {
    /// With a budget that lets it never be evicted, if it is `guarded`.
    pub async fn run_pod(&self, name: &str, node: &str, gpus: u32, guarded: bool) {
        let metadata = json!({"name": name, "namespace": "default", "labels": {"app": name}});
        let container = json!({"resources": {"limits": {"nvidia.com/gpu": gpus.to_string()}}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": node, "containers": [container]}});
        self.sim_post("/apply", pod).await;
        self.guard(name, guarded).await;
    }

    async fn guard(&self, name: &str, guarded: bool) {
        let spec = json!({"maxUnavailable": u8::from(!guarded), "selector": {"matchLabels": {"app": name}}});
        let metadata = json!({"name": name, "namespace": "default"});
        self.sim_post("/apply", json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec})).await;
    }

    /// As the API server has them, by name.
    pub async fn objects(&self, resource: &str) -> serde_json::Map<String, Value> {
        let list = self.site.sim(&format!("/clusters/{}/proxy/api/v1/{resource}", self.id)).await;
        list["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| (text(&it["metadata"]["name"]).to_owned(), it.clone()))
            .collect()
    }

    async fn break_member(&self, name: &str, kind: &str) {
        self.site.break_machine(text(&self.node(name).await["machine_id"]), kind).await;
    }

    async fn power(&self, name: &str, action: &str) {
        let path = format!("/api/baremetal-manager/{}", text(&self.node(name).await["node_id"]));
        self.admin.post(&format!("{path}/{action}"), &json!({})).await.expect(202);
        self.admin.until(&format!("{path}/status"), |node| node["operation"] == "NONE").await;
    }

    async fn replace(&self, name: &str) -> String {
        format!("/nodes/{}/replace", text(&self.node(name).await["node_id"]))
    }

    /// Waits until the last that the portal has heard of it is as `wanted`, and gives all of that.
    pub async fn await_registration(&self, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        eventually("a registration with the portal", || async {
            let inbox = self.site.sim("/inbox").await;
            let calls = inbox["items"].as_array().unwrap().iter();
            let calls = calls.filter(|call| {
                call["path"] == "/api/orbiter/clusters/register" && call["status"] == 200
            });
            let bodies = calls.map(|call| text(&call["body"]).parse::<Value>().unwrap());
            Some(Vec::from_iter(bodies.filter(|body| body["cluster_id"] == self.id)))
                .filter(|all| all.last().is_some_and(&wanted))
        })
        .await
    }
}

impl Tenant {
    pub async fn assert_has_no_cluster(&self) {
        self.assert_holds_nothing().await;
        assert_eq!(self.quota().await["clusters"]["used"], 0);
    }
}
