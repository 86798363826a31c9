//! The flows that handle secrets. Each notes the secrets that it sends or is given.

use base64::{Engine, engine::general_purpose::STANDARD};
use domain::Service;
use loadtest::audit::secrets::Secrets;
use serde_json::{Value, json};

use super::{EMERGENCY_ACCOUNT, EMERGENCY_SECRET, MARKER};
use crate::{
    collector::Collector,
    harness::{Api, Stack, Tenant, eventually, text},
    sites::suite::client::new_uuid,
};

const TOKEN: &str = "protocol/openid-connect/token";
const LOGOUT: &str = "protocol/openid-connect/logout/backchannel-logout";
const EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";
const NODES: &str = "/api/baremetal-manager/nodes";
const LAST_TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
/// Each end of a secret is searched for alone, so that one cut short or mistyped is found too.
const NEEDLE_LENGTH: usize = 20;

pub struct Flows<'a> {
    stack: &'a Stack,
    /// Named like the marker, as are its realm, its administrator and each correlation id.
    pub tenant: Tenant,
    portal: Api,
    https: reqwest::Client,
    pub secrets: Secrets,
    /// Each refusal that a secret in its right place got.
    pub errors: Vec<String>,
}

impl<'a> Flows<'a> {
    pub async fn onboard(stack: &'a Stack) -> Self {
        let mut flows = Self {
            stack,
            tenant: stack.onboard(MARKER, json!({})).await,
            portal: stack.portal().with("x-correlation-id", MARKER),
            https: stack.inner.portal_https().unwrap().build().unwrap(),
            secrets: Secrets::new(),
            errors: Vec::new(),
        };
        let token = flows.portal_token("the administrator's token", json!({"sub": MARKER})).await;
        flows.tenant.admin = flows.portal.bearing(&token);
        flows
    }

    /// Keys are made, replayed, used, mistyped, rotated and revoked.
    pub async fn keys(&mut self) {
        let (account_id, keys) = self.service_account(MARKER).await;
        let admin = self.tenant.admin.clone();
        let keyed = admin.with("idempotency-key", "first-key");
        let key = keyed.post(&keys, &json!({"kind": "API_KEY"})).await.expect(201);
        assert_eq!(keyed.post(&keys, &json!({"kind": "API_KEY"})).await.expect(201), key);
        let api_key = self.note("an API key", &key["secret"]);
        self.call_with(&api_key, 200).await;
        self.call_with(&mistyped(&api_key), 401).await;

        let rotate = format!("{keys}/{}/rotate", text(&key["key_id"]));
        let keyed = admin.with("idempotency-key", "rotation");
        let successor = keyed.post(&rotate, &json!({})).await.expect(201);
        assert_eq!(keyed.post(&rotate, &json!({})).await.expect(201), successor);
        let rotated = self.note("a rotated API key", &successor["secret"]);
        self.call_with(&rotated, 200).await;
        admin.delete(&format!("{keys}/{}", text(&successor["key_id"]))).await.expect(200);
        self.await_refusal_of(&api_key).await;
        self.await_refusal_of(&rotated).await;

        let key = admin.post(&keys, &json!({})).await.expect(201);
        let secret = self.note("a client secret", &key["secret"]);
        let grant = ("grant_type", "client_credentials");
        let form = |secret| [grant, ("client_id", &*account_id), ("client_secret", secret)];
        let issued = self.issue(MARKER, &form(&secret)).await;
        self.call_with(text(&issued["access_token"]), 200).await;
        let wrong = mistyped(&secret);
        self.refused(MARKER, &form(&wrong)).await;

        let basic = self.form(MARKER, TOKEN, &[grant]).basic_auth(&account_id, Some(&secret));
        let issued: Value = basic.send().await.unwrap().json().await.unwrap();
        self.note("a token for a Basic header", &issued["access_token"]);
    }

    /// An exchange, a refresh, the reuse of a refresh token, and a back-channel logout.
    pub async fn logins(&mut self) {
        let login = json!({"sub": "traveller", "sid": "journey"});
        let token = self.portal_token("an exchanged token", login).await;
        let first = self.issue(MARKER, &exchange(&token)).await;
        let form =
            [("grant_type", "refresh_token"), ("refresh_token", text(&first["refresh_token"]))];
        let second = self.issue(MARKER, &form).await;
        self.call_with(text(&second["access_token"]), 200).await;
        self.refused(MARKER, &form).await;
        self.await_refusal_of(text(&second["access_token"])).await;

        let events = json!({"http://schemas.openid.net/event/backchannel-logout": {}});
        let logout =
            json!({"sub": "traveller", "sid": "journey", "typ": "Logout", "events": events});
        let logout = self.portal_token("a logout token", logout).await;
        let ended = self.form(MARKER, LOGOUT, &[("logout_token", &logout)]).send().await.unwrap();
        assert_eq!(ended.status(), 200);
        self.await_refusal_of(&token).await;
    }

    pub async fn emergency(&mut self) {
        let secret = self.note("the emergency secret", &EMERGENCY_SECRET.into());
        let client_id = format!("emergency:{EMERGENCY_ACCOUNT}");
        let form = |secret| {
            let grant = ("grant_type", "client_credentials");
            [grant, ("client_id", &*client_id), ("client_secret", secret), ("reason", "a drill")]
        };
        let wrong = mistyped(&secret);
        self.refused("platform", &form(&wrong)).await;
        let issued = self.issue("platform", &form(&secret)).await;
        self.call_with(text(&issued["access_token"]), 200).await;
    }

    /// A token that we refuse may be good elsewhere, or once a clock is put right.
    pub async fn bad_tokens(&mut self) {
        for (name, claims) in [
            ("an expired token", json!({"exp": 1_600_000_000})),
            ("another audience's token", json!({"aud": "account"})),
            ("an untrusted issuer's token", json!({"iss": "https://issuer.invalid"})),
            ("another tenant's token", json!({"domain_id": "elsewhere"})),
            ("an ID token", json!({"typ": "ID"})),
        ] {
            let token = self.portal_token(name, claims).await;
            self.call_with(&token, 401).await;
            self.refused(MARKER, &exchange(&token)).await;
        }
        let opaque = self.note("an opaque token", &"planted-opaque-41f9b7e2c6d03a85e1b4".into());
        self.call_with(&opaque, 401).await;
    }

    /// The slips of someone who sets up a client. An error may quote these back to their sender.
    pub async fn misplaced_secrets(&mut self) {
        let (account_id, keys) = self.service_account("clumsy").await;
        let (admin, portal) = (self.tenant.admin.clone(), self.portal.clone());
        let grant = ("grant_type", "client_credentials");
        let refresh = ("grant_type", "refresh_token");
        for (field, rest) in [
            ("client_id", &[grant, ("client_secret", &account_id)][..]),
            ("grant_type", &[]),
            ("subject_token_type", &[("grant_type", EXCHANGE), ("subject_token", "x")]),
            ("refresh_token", &[refresh]),
        ] {
            let secret = self.key_sent_as(field, &keys).await;
            let form = [rest, &[(field, &secret)]].concat();
            let status = self.form(MARKER, TOKEN, &form).send().await.unwrap().status();
            assert!(status.is_client_error(), "{field}: {status}");
        }
        for field in ["password", "flavor", "project_id", "network_id", "ssh_keys"] {
            let secret = self.key_sent_as(field, &keys).await;
            let value = if field == "ssh_keys" { json!([secret]) } else { json!(secret) };
            self.tenant.order(json!({field: value})).await.expect(400);
        }
        for field in ["access_token", "tenant_id"] {
            let secret = self.key_sent_as(field, &keys).await;
            admin.get(&format!("{NODES}?{field}={secret}")).await.expect(400);
        }
        let secret = self.key_sent_as("key_id", &keys).await;
        admin.delete(&format!("{keys}/{secret}")).await.expect(400);

        let secret = self.key_sent_as("a bearer token", &keys).await;
        portal.bearing(&secret).get(NODES).await.expect(401);
        let secret = self.key_sent_as("Basic credentials to the API", &keys).await;
        let basic = format!("Basic {}", STANDARD.encode(format!("{account_id}:{secret}")));
        portal.with("authorization", &basic).get(NODES).await.expect(401);
    }

    /// A webhook that refuses every call, so that failures are logged too.
    pub async fn subscriptions(&mut self) {
        let path = self.note("a webhook's path", &"planted-path-5d8c1f7a92e04b63a7c1".into());
        let token = self.note("a webhook's token", &"planted-bearer-0e6a3c9d47b1f852c4d9".into());
        let (keyed, fields) = (
            self.tenant.admin.with("idempotency-key", "a-hook"),
            json!({"bearer_token": token, "event_types": ["*"]}),
        );
        let subscribed = self.stack.subscribe(&keyed, (503, &path), fields).await;
        self.note("a signing secret", &subscribed["secret"]);
        let own = format!("/api/alerts/subscriptions/{}", text(&subscribed["subscription_id"]));
        self.note(
            "a rotated signing secret",
            &keyed.post(&format!("{own}/rotate-secret"), &json!({})).await.expect(200)["secret"],
        );
        self.errors
            .push(keyed.post(&format!("{own}/test"), &json!({})).await.expect(200).to_string());
        for url in [format!("http://127.0.0.1/{path}"), format!("https://me:{token}@127.0.0.1/")] {
            self.errors.push(
                self.tenant
                    .admin
                    .post("/api/alerts/subscribe", &json!({"url": url}))
                    .await
                    .expect(400)
                    .to_string(),
            );
        }
    }

    /// An order with secrets in its cloud-init data: refused, accepted and replayed.
    pub async fn order(&mut self) -> Value {
        let secret = self.note("user_data", &"planted-password-93be5a0c7d1f48e6b2a9".into());
        for broken in [json!(secret), json!([secret])] {
            let refusal = self.tenant.order(json!({"user_data": broken})).await;
            self.errors.push(refusal.expect(400).to_string());
        }
        let body = self.tenant.body(json!({"user_data": format!("#!/bin/sh\necho {secret}")}));
        let keyed = self.tenant.admin.with("idempotency-key", "the-order");
        let order = keyed.post(Tenant::ALLOCATE, &body).await.expect(202);
        assert_eq!(keyed.post(Tenant::ALLOCATE, &body).await.expect(202), order);
        self.tenant.admin.await_node(&order, "ACTIVE").await
    }

    pub async fn release(&self, node: &Value) {
        self.tenant.release(node).await;
        self.stack.await_webhooks(text(&node["node_id"]), 2).await;
    }

    /// Spans and audit records travel in order, so those of one last order come after all others.
    pub async fn await_last_word(&self, collector: &Collector) {
        let traceparent = format!("00-{LAST_TRACE}-b7ad6b7169203331-01");
        let admin = self.tenant.admin.with("traceparent", &traceparent);
        let order = admin.post(Tenant::ALLOCATE, &self.tenant.body(json!({}))).await.expect(202);
        let project = json!({"project_id": "last-word"});
        admin.post(&format!("/api/tenants/{MARKER}/projects"), &project).await.expect(201);
        let operator = self.stack.operator().await;
        let site = json!({"site_id": new_uuid()});
        operator.with("traceparent", &traceparent).post("/api/sites", &site).await.expect(201);

        admin.get("/api/orbiter/clusters").await.expect(200);
        for &service in Service::ALL {
            collector.await_span(service, LAST_TRACE).await;
        }
        for id in [text(&order["order_id"]), "last-word", text(&site["site_id"])] {
            eventually("the last audit records", || async {
                operator
                    .get("/api/audit/records?page_size=1000")
                    .await
                    .text
                    .contains(id)
                    .then_some(())
            })
            .await;
        }
    }

    pub fn note(&mut self, name: &str, secret: &Value) -> String {
        // Of a JWT, only the signature is secret.
        let part = text(secret).rsplit('.').next().unwrap();
        let ends = [&part[..NEEDLE_LENGTH], &part[part.len() - NEEDLE_LENGTH..]];
        self.secrets.extend(ends.map(|end| (name.to_owned(), end.to_owned())));
        text(secret).to_owned()
    }

    async fn portal_token(&mut self, name: &str, extra: Value) -> String {
        let mut claims = json!({"domain_id": MARKER, "roles": ["Tenant Administrator"]});
        claims.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        self.note(name, &self.stack.token(MARKER, claims).await.into())
    }

    /// Its id, and the path of its keys.
    async fn service_account(&self, name: &str) -> (String, String) {
        let path = format!("/api/tenants/{MARKER}/projects/main/service-accounts");
        let body =
            json!({"name": name, "roles": ["Cell Viewer"], "routes": [format!("GET {NODES}")]});
        let account = self.tenant.admin.post(&path, &body).await.expect(201);
        let account_id = text(&account["account_id"]);
        (account_id.to_owned(), format!("{path}/{account_id}/keys"))
    }

    /// A client secret for one slip alone, so that a leak names the slip.
    async fn key_sent_as(&mut self, slip: &str, keys: &str) -> String {
        let key = self.tenant.admin.post(keys, &json!({})).await.expect(201);
        self.note(&format!("a client secret sent as {slip}"), &key["secret"])
    }

    async fn call_with(&mut self, token: &str, status: u16) {
        let reply = self.portal.bearing(token).get(NODES).await.expect(status);
        self.errors.extend((status != 200).then(|| reply.to_string()));
    }

    async fn await_refusal_of(&mut self, token: &str) {
        let caller = self.portal.bearing(token);
        let refusal = || async { Some(caller.get(NODES).await).filter(|it| it.status == 401) };
        self.errors.push(eventually("a token to be refused", refusal).await.text.clone());
    }

    async fn issue(&mut self, realm: &str, form: &[(&str, &str)]) -> Value {
        let reply = self.form(realm, TOKEN, form).send().await.unwrap();
        let issued: Value = reply.json().await.unwrap();
        assert!(issued["access_token"].is_string(), "{form:?}: {issued}");
        for name in ["access_token", "refresh_token"] {
            if issued[name].is_string() {
                self.note(&format!("an issued {name}"), &issued[name]);
            }
        }
        issued
    }

    async fn refused(&mut self, realm: &str, form: &[(&str, &str)]) {
        let reply = self.form(realm, TOKEN, form).send().await.unwrap();
        assert!(reply.status().is_client_error(), "{form:?}: {reply:?}");
        self.errors.push(reply.text().await.unwrap());
    }

    fn form(&self, realm: &str, route: &str, form: &[(&str, &str)]) -> reqwest::RequestBuilder {
        let url = format!("{}/realms/{realm}/{route}", self.stack.inner.manifest.api);
        self.https.post(url).header("x-correlation-id", MARKER).form(form)
    }
}

fn exchange(token: &str) -> [(&str, &str); 3] {
    [("grant_type", EXCHANGE), ("subject_token", token), ("subject_token_type", ACCESS_TOKEN)]
}

fn mistyped(secret: &str) -> String {
    let (start, last) = secret.split_at(secret.len() - 1);
    format!("{start}{}", if last == "0" { "4" } else { "0" })
}
