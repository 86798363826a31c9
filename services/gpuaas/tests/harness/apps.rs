//! Publishing and launching apps.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Answer, Api, Site, Tenant, text};

pub const CATALOG: &str = "/api/apps/catalog";
pub const INSTANCES: &str = "/api/apps/instances";
pub const SECRETS: &str = "/api/apps/secrets";
pub const PUBLIC_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";

pub fn image(name: &str) -> String {
    format!("registry.example.com/team/{name}@sha256:{}", "ab".repeat(32))
}

pub fn merged(mut base: Value, top: Value) -> Value {
    base.as_object_mut().unwrap().extend(top.as_object().unwrap().clone());
    base
}

/// One container with a public and a private endpoint, and `fields` on top.
pub fn manifest(fields: Value) -> Value {
    let service = json!({
        "artifact": "main",
        "args": ["serve", "--greeting={{ parameters.greeting }}"],
        "env": {"GREETING": "{{ parameters.greeting }}", "TOKEN": "{{ secrets.token }}"},
        "gpus": true,
        "mounts": {"data": "/data"},
    });
    let base = json!({
        "version": "1",
        "parameters": {"type": "object", "properties": {"greeting": {"type": "string", "default": "hello"}}},
        "artifacts": {"main": image("web")},
        "resources": {"gpus": {"max": 8}},
        "storage": {"data": {}},
        "secrets": {"token": {}},
        "endpoints": {
            "web": {"service": "main", "port": 8080, "exposure_modes": ["platform_proxy"]},
            "admin": {"service": "main", "port": 9090},
        },
        "execution": {"renderer": "container", "services": {"main": service}},
        "member_roles": {"worker": {}, "head": {"max": 1}},
    });
    merged(base, fields)
}

pub fn app_path(app: &Value) -> String {
    format!("{CATALOG}/{}", text(&app["app_id"]))
}

pub fn path(instance: &Value) -> String {
    format!("{INSTANCES}/{}", text(&instance["instance_id"]))
}

pub fn endpoint<'a>(instance: &'a Value, name: &str) -> &'a Value {
    instance["endpoints"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

impl Api {
    pub async fn add_artifact(&self, app: &Value, image: &str) -> Value {
        let (repository, digest) = image.split_once('@').unwrap();
        self.post(
            &format!("{}/artifacts", app_path(app)),
            &json!({"repository": repository, "digest": digest}),
        )
        .await
        .expect(201)
    }

    pub async fn add_version(&self, app: &Value, manifest: impl Into<Vec<u8>>) -> Answer {
        self.send(Method::POST, &format!("{}/versions", app_path(app)), manifest).await
    }

    /// Publishes its images first.
    pub async fn publish(&self, app: &Value, manifest: &Value) {
        for image in manifest["artifacts"].as_object().into_iter().flat_map(|it| it.values()) {
            self.add_artifact(app, text(image)).await;
        }
        self.add_version(app, manifest.to_string()).await.expect(201);
    }

    /// Asks for something such as `stop`, and waits for the state that it leads to.
    pub async fn bring(&self, instance: &Value, action: &str, state: &str) -> Value {
        self.post(&format!("{}/{action}", path(instance)), &json!({})).await.expect(202);
        self.await_state(&path(instance), state).await
    }
}

/// All in the project `main`.
impl Tenant {
    pub fn owned(&self, fields: Value) -> Value {
        merged(json!({"tenant_id": self.id, "project_id": "main"}), fields)
    }

    pub async fn app(&self, name: &str) -> Value {
        self.admin.post(CATALOG, &self.owned(json!({"name": name}))).await.expect(201)
    }

    pub async fn published(&self, name: &str, manifest: &Value) -> Value {
        let app = self.app(name).await;
        self.admin.publish(&app, manifest).await;
        app
    }

    pub async fn secret(&self, fields: Value) -> Value {
        self.admin.post(SECRETS, &self.owned(fields)).await.expect(201)
    }

    pub async fn launch(&self, app: &Value, node: &Value, fields: Value) -> Answer {
        let usual = json!({"name": app["name"], "app_id": app["app_id"], "app_version": "1", "node_id": node["node_id"]});
        self.admin.post(INSTANCES, &self.owned(merged(usual, fields))).await
    }

    pub async fn running(&self, app: &Value, node: &Value, fields: Value) -> Value {
        self.admin
            .await_state(&path(&self.launch(app, node, fields).await.expect(202)), "RUNNING")
            .await
    }

    /// A service account's key, which holds its `account_id` and its `secret`.
    pub async fn account(&self, project: &str, name: &str, kind: &str, routes: &[&str]) -> Value {
        let accounts = format!("/api/tenants/{}/projects/{project}/service-accounts", self.id);
        let body = json!({"name": name, "roles": ["Cell Administrator"], "routes": routes});
        let account = self.admin.post(&accounts, &body).await.expect(201);
        self.admin
            .post(
                &format!("{accounts}/{}/keys", text(&account["account_id"])),
                &json!({"kind": kind}),
            )
            .await
            .expect(201)
    }
}

impl Site {
    pub async fn project_token(&self, tenant: &Tenant, project: &str, role: &str) -> String {
        let subject = format!("{project} {role}");
        self.token(
            &tenant.id,
            json!({"sub": subject, "domain_id": tenant.id, "project_id": project, "roles": [role]}),
        )
        .await
    }

    /// A caller of the ingress: without a certificate, and following no redirect.
    pub fn visitor(&self) -> reqwest::ClientBuilder {
        self.https().redirect(reqwest::redirect::Policy::none())
    }

    /// The simulated container of an instance's service, or null.
    pub async fn container(&self, node: &Value, instance: &Value, service: &str) -> Value {
        let name = format!("gpuaas-{}-{service}", text(&instance["instance_id"]));
        self.hardware(node).await["docker"]["containers"][name].clone()
    }
}
