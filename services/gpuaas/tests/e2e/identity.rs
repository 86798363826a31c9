//! Who may call: the hierarchy, memberships, machines' access, revocation and a tenant's life.

mod emergency;
mod hierarchy;
mod lifecycle;
mod machines;
mod memberships;
mod oauth;
mod revocation;
mod trail;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Answer, Api, Site, Tenant, eventually, text};

const FLAVORS: &str = "/api/baremetal-manager/flavors";
const NODES: &str = "/api/baremetal-manager/nodes";

/// The audit entry of a request, once it has arrived.
pub async fn audited(reader: &Api, answer: &Answer) -> Value {
    let path =
        format!("/api/audit/records?correlation_id={}", answer.header("x-correlation-id").unwrap());
    eventually("an audit record", || async {
        Some(reader.items(&path).await.pop()?["entry"].take())
    })
    .await
}

/// A change of access reaches the edge a moment after its reply.
async fn await_status(api: &Api, path: &str, status: u16) -> Answer {
    eventually(&format!("{status} from {path}"), || async {
        Some(api.get(path).await).filter(|answer| answer.status == status)
    })
    .await
}

/// Posts a form to one of a realm's OAuth routes.
async fn oauth(api: &Api, realm: &str, route: &str, form: &[(&str, &str)]) -> Answer {
    let body = form.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>();
    let path = format!("/realms/{realm}/protocol/openid-connect/{route}");
    api.send(Method::POST, &path, body.join("&")).await
}

#[track_caller]
fn assert_oauth_error(answer: &Answer, status: u16, error: &str) {
    assert_eq!(answer.expect(status)["error"], error, "{}", answer.text);
    assert_eq!(answer.header("content-type"), Some("application/json"));
}

impl Site {
    /// A token of one of a tenant's people, with `claims` on top.
    async fn token_of(&self, tenant: &Tenant, subject: &str, role: &str, claims: Value) -> String {
        let mut all = json!({"sub": subject, "domain_id": tenant.id, "roles": [role]});
        all.as_object_mut().unwrap().extend(claims.as_object().unwrap().clone());
        self.token(&tenant.id, all).await
    }

    async fn person(&self, tenant: &Tenant, subject: &str, role: &str, claims: Value) -> Api {
        self.portal().bearing(&self.token_of(tenant, subject, role, claims).await)
    }

    pub async fn exchange(&self, realm: &str, token: &str) -> Answer {
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("subject_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("subject_token", token),
        ];
        oauth(&self.portal(), realm, "token", &form).await
    }

    async fn refresh(&self, realm: &str, tokens: &Value) -> Answer {
        let form =
            [("grant_type", "refresh_token"), ("refresh_token", text(&tokens["refresh_token"]))];
        oauth(&self.portal(), realm, "token", &form).await
    }

    fn holder_of(&self, tokens: &Value) -> Api {
        self.portal().bearing(text(&tokens["access_token"]))
    }
}

impl Tenant {
    fn path(&self, rest: &str) -> String {
        format!("/api/tenants/{}{rest}", self.id)
    }

    /// The path of the principal with this subject.
    async fn principal(&self, subject: &str) -> String {
        let found = self.admin.items(&format!("/api/principals?subject={subject}")).await;
        format!("/api/principals/{}", text(&found[0]["principal_id"]))
    }

    /// The path of a new service account in `main` that may list flavors and nodes.
    async fn service_account(&self, name: &str) -> String {
        let routes = [format!("GET {FLAVORS}"), format!("GET {NODES}")];
        let body = json!({"name": name, "roles": ["Cell VM Admin"], "routes": routes});
        let accounts = self.path("/projects/main/service-accounts");
        let account = self.admin.post(&accounts, &body).await.expect(201);
        format!("{accounts}/{}", text(&account["account_id"]))
    }

    async fn key(&self, account: &str, body: Value) -> Value {
        self.admin.post(&format!("{account}/keys"), &body).await.expect(201)
    }
}
