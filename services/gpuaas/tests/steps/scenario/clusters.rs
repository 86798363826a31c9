//! The scenarios of clusters.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Course, Run};

const CLUSTERS: &str = "/api/orbiter/clusters";

impl Run<'_> {
    pub(super) async fn run_cluster(&self) -> Course<()> {
        self.prepare().await;
        let (one, other) = tokio::join!(self.register("none"), self.register("none"));
        one.and(other)?;
        let wish = json!({"kind": "SLURM", "kubernetes_version": "1.33", "flavor": self.name, "worker_count": 1});
        let path = &self.found("", wish).await?;
        let life = async {
            self.expect(path, "ACTIVE", &["FAILED"]).await?;
            for step in ["clusters/RUNNING", "chores/SNAPSHOTTING", "chores/COLLECTING"] {
                self.ground
                    .saboteur
                    .await_strike(self.plot, &format!("compass-orchestrator/{step}"))
                    .await;
            }
            for (route, body) in [
                ("upgrade", json!({"kubernetes_version": "1.34"})),
                ("scale", json!({"worker_count": 0})),
            ] {
                self.change(Method::POST, &format!("{path}/{route}"), body).await?;
                self.expect(path, "ACTIVE", &[]).await?;
            }
            Ok(())
        };
        let lived = life.await;
        lived.and(self.delete_cluster(path).await)
    }

    pub(super) async fn adopt_cluster(&self) -> Course<()> {
        self.prepare().await;
        let kubeconfig = "clusters: [{name: lab, cluster: {server: 'https://192.0.2.10'}}]";
        let path = self.found("/register", json!({"kubeconfig_secret": kubeconfig})).await?;
        self.ground
            .saboteur
            .await_strike(self.plot, "compass-orchestrator/clusters/AWAITING_AGENT")
            .await;
        self.delete_cluster(&path).await
    }

    /// Gives its path.
    async fn found(&self, route: &str, mut body: Value) -> Course<String> {
        (body["cluster_name"], body["tenant_id"], body["project_id"]) =
            (self.name.into(), self.tenant.into(), self.name.into());
        let id =
            self.change(Method::POST, &format!("{CLUSTERS}{route}"), body).await?["cluster_id"]
                .take();
        self.ground.saboteur.assign(id.as_str().unwrap(), self.plot);
        Ok(format!("{CLUSTERS}/{}", id.as_str().unwrap()))
    }

    async fn delete_cluster(&self, path: &str) -> Course<()> {
        self.change(Method::DELETE, path, Value::Null).await?;
        self.expect(path, "RELEASED", &["FAILED"]).await
    }
}
