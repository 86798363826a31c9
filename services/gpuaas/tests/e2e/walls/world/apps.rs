//! The world's apps.

use serde_json::{Value, json};

use super::{World, fresh};
use crate::{
    harness::apps::{
        CATALOG, INSTANCES, PUBLIC_KEY, SECRETS, app_path, image, manifest, merged, path,
    },
    walls::{
        callers::allowed_routes,
        things::{Fields, Kind, Things},
    },
};

impl World {
    /// Leaves an instance at rest on the project's node, with a key and an open operation.
    pub(super) async fn run_an_app(&self, things: &mut Things) {
        let account =
            self.add_account(things, &allowed_routes().each_ref().map(String::as_str)).await;
        things.controller = account["account_id"].as_str().unwrap().into();
        let app = self.app_resource(things, Kind::App).await;
        self.operator.publish(&app, &manifest(json!({}))).await;
        things.learn(Kind::App, &app);
        things.learn(Kind::Artifact, &self.operator.add_artifact(&app, &image("web")).await);
        for kind in [Kind::Secret, Kind::Instance, Kind::Operation] {
            let resource = self.app_resource(things, kind).await;
            things.learn(kind, &resource);
        }
        let is_at_rest = |it: &Value| {
            it["state"] == "RUNNING" && it["bootstrap_keys"][0]["state"] == "INSTALLED"
        };
        let instance = format!("{INSTANCES}/{}", &things[Kind::Instance]);
        self.operator
            .until(&instance, |it| is_at_rest(it) && it["progress"]["waiting_for"] != "")
            .await;
    }

    pub(super) async fn app_resource(&self, at: &Things, kind: Kind) -> Value {
        let body = |kinds: &[Kind], more| merged(Fields::from_iter(at.fields(kinds)).into(), more);
        let owned =
            |more| merged(body(&[Kind::Tenant, Kind::Project], json!({"name": fresh()})), more);
        match kind {
            Kind::App => self.operator.post(CATALOG, &owned(json!({}))).await.expect(201),
            Kind::Artifact => {
                let artifacts = format!("{}/artifacts", app_path(&body(&[Kind::App], json!({}))));
                self.operator
                    .post(&artifacts, &json!({"repository": "registry.example.com/spare"}))
                    .await
                    .expect(201)
            }
            Kind::Secret => {
                self.operator.post(SECRETS, &owned(json!({"kind": "SSH_KEY"}))).await.expect(201)
            }
            Kind::Instance => {
                let wish = json!({"app_version": "1", "tenant_wide": true, "controller_id": at.controller});
                let instance = self
                    .operator
                    .post(INSTANCES, &owned(body(&[Kind::App, Kind::Node], wish)))
                    .await
                    .expect(202);
                let key = format!("{}/bootstrap-keys/{}", path(&instance), &at[Kind::Node]);
                self.operator.put(&key, &json!({"public_key": PUBLIC_KEY})).await.expect(202);
                instance
            }
            Kind::Operation => {
                let wish = body(
                    &[Kind::Node],
                    json!({"action": "ADD", "member": fresh(), "role": "worker"}),
                );
                self.operator
                    .post(&format!("{INSTANCES}/{}/operations", &at[Kind::Instance]), &wish)
                    .await
                    .expect(202)
            }
            other => panic!("a {other:?} is no part of an app"),
        }
    }
}
