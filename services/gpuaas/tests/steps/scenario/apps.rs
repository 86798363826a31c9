//! The scenario of apps.

use loadtest::audit::apps::{INSTANCES, manifest};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Course, Run};

impl Run<'_> {
    pub(super) async fn run_app(&self) -> Course<()> {
        self.prepare().await;
        self.register("none").await?;
        let (ground, node_id) = (self.ground, self.start_node().await?);
        let mut body =
            json!({"tenant_id": self.tenant, "project_id": self.name, "name": self.name});
        let app_id = ground.post("/api/apps/catalog", body.clone()).await["app_id"].take();
        for (route, body) in ["artifacts", "versions"].into_iter().zip(manifest()) {
            ground
                .post(&format!("/api/apps/catalog/{}/{route}", app_id.as_str().unwrap()), body)
                .await;
        }
        (body["app_id"], body["app_version"], body["node_id"]) =
            (app_id, "1".into(), node_id.into());
        let id = self.change(Method::POST, INSTANCES, body).await?["instance_id"].take();
        let path = &format!("{INSTANCES}/{}", id.as_str().unwrap());

        let life = async {
            self.expect(path, "RUNNING", &["FAILED", "DECOMMISSIONED"]).await?;
            ground
                .saboteur
                .await_strike(self.plot, "compass-orchestrator/instances/WATCHING")
                .await;
            self.change(Method::POST, &format!("{path}/stop"), json!({})).await?;
            self.expect(path, "STOPPED", &["DECOMMISSIONED"]).await?;
            ground.saboteur.await_strike(self.plot, "compass-orchestrator/instances/STOPPED").await;
            Ok(())
        };
        let lived = life.await;
        self.change(Method::DELETE, path, Value::Null).await?;
        lived.and(self.expect(path, "DECOMMISSIONED", &[]).await)
    }
}
