//! The driver of our own Keycloak, against the simulator.

use std::time::Duration;

use axum::{Json, Router, http::StatusCode, routing::post};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use domain::{Code, Result};
use futures::future::try_join_all;
use orbiter_auth::drivers::keycloak_admin::{Config, KeycloakAdmin};
use reconcile::Claim;
use serde_json::{Value, json};
use simulator::Simulator;
use tempfile::TempDir;

const LINK_SECRET: &str = "the-link-secret";

struct Site {
    simulator: Simulator,
    http: reqwest::Client,
    dir: TempDir,
}

impl Site {
    async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    async fn start_with(adjust: impl FnOnce(&mut simulator::Config)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut config = simulator::Config::on_free_ports(dir.path(), 0);
        adjust(&mut config);
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { simulator: Simulator::start(config).await.unwrap(), http, dir }
    }

    fn portal(&self) -> String {
        format!("http://{}", self.simulator.addresses().idp)
    }

    fn driver(&self) -> Driver {
        self.driver_with(|_| {})
    }

    fn driver_with(&self, adjust: impl FnOnce(&mut Value)) -> Driver {
        Driver::new(&self.portal(), adjust).unwrap()
    }

    fn control(&self, path: &str) -> String {
        format!("http://{}{path}", self.simulator.addresses().control)
    }

    async fn post(&self, path: &str, body: Value) -> reqwest::Response {
        self.http.post(self.control(path)).json(&body).send().await.unwrap()
    }

    async fn fault(&self, kind: &str) {
        self.post("/devices/keycloak/faults", json!({"kind": kind}))
            .await
            .error_for_status()
            .unwrap();
    }

    async fn realms(&self) -> Vec<Value> {
        let response = self.http.get(self.control("/keycloak/realms")).send().await.unwrap();
        response.json::<Value>().await.unwrap()["items"].as_array().unwrap().clone()
    }

    /// Creates a realm as an operator would.
    async fn import(&self, realm: Value) {
        let login = simulator::Credentials::default();
        let url = format!("{}/auth/realms/master/protocol/openid-connect/token", self.portal());
        let request = (self.http.post(url).form(&[("grant_type", "client_credentials")]))
            .basic_auth(login.keycloak_client_id, Some(login.keycloak_client_secret));
        let issued: Value = request.send().await.unwrap().json().await.unwrap();
        let request = self.http.post(format!("{}/auth/admin/realms", self.portal())).json(&realm);
        let response = request.bearer_auth(issued["access_token"].as_str().unwrap()).send().await;
        response.unwrap().error_for_status().unwrap();
    }

    /// The claims of a user of `acme`, for whom the portal asserts more than it should.
    async fn log_in(&self) -> reqwest::Result<Value> {
        let login = json!({
            "realm": "acme",
            "subject": "ann",
            "roles": ["Cell VM Admin", "Tenant Viewer", "Platform Super Admin"],
            "attributes": {"domain_id": "other", "org_id": "o1", "project_id": "p1", "acr": "gold"},
        });
        let issued: Value =
            self.post("/keycloak/token", login).await.error_for_status()?.json().await?;
        let payload = issued["access_token"].as_str().unwrap().split('.').nth(1).unwrap();
        Ok(serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).unwrap()).unwrap())
    }
}

struct Driver {
    admin: KeycloakAdmin,
    claim: Claim,
}

impl Driver {
    fn new(server: &str, adjust: impl FnOnce(&mut Value)) -> anyhow::Result<Self> {
        let login = simulator::Credentials::default();
        let mut settings = json!({
            "url": format!("{server}/auth"),
            "client_id": login.keycloak_client_id,
            "client_secret": login.keycloak_client_secret,
            "link": {"protocol": "oidc", "client_id": "broker", "client_secret": LINK_SECRET},
        });
        adjust(&mut settings);
        let config: Config = serde_json::from_value(settings)?;
        assert!(!format!("{config:?}").contains(LINK_SECRET));
        let admin = KeycloakAdmin::new(&config, server, "gpuaas")?;
        Ok(Self { admin, claim: Claim::lasting(Duration::from_mins(10)) })
    }

    async fn ensure(&self, realm: &str, tenant: &str) -> Result<()> {
        self.admin
            .ensure_realm(&realm.parse().unwrap(), &tenant.parse().unwrap(), &self.claim)
            .await
    }

    async fn remove(&self, realm: &str, tenant: &str) -> Result<()> {
        self.admin
            .remove_realm(&realm.parse().unwrap(), &tenant.parse().unwrap(), &self.claim)
            .await
    }
}

fn assert_our_claims(site: &Site, claims: &Value) {
    let expected = json!({
        "iss": format!("{}/auth/realms/acme", site.portal()),
        "typ": "Bearer",
        "aud": "gpuaas",
        "sub": "ann",
        "roles": ["Cell VM Admin", "Tenant Viewer"],
        "realm_name": "acme",
        "domain_id": "t1",
        "org_id": "o1",
        "project_id": "p1",
        "amr": [],
        "auth_time": claims["iat"],
        "exp": claims["iat"].as_i64().unwrap() + 300,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&claims[name], value, "{name}");
    }
}

#[tokio::test]
async fn a_realm_turns_the_portals_login_into_our_claims() {
    let site = Site::start().await;
    site.driver().ensure("acme", "t1").await.unwrap();

    let claims = site.log_in().await.unwrap();
    assert_our_claims(&site, &claims);
    assert_eq!(claims["acr"], "gold");

    let realm = &site.realms().await[0];
    assert_eq!(realm["tenant_id"], "t1");
    let roles = realm["roles"].as_array().unwrap();
    assert!(roles.len() == 8 && !roles.contains(&json!("Platform Super Admin")));
    let settings = &realm["settings"];
    assert!(settings["revokeRefreshToken"] == true && settings["refreshTokenMaxReuse"] == 0);
    let ours = &realm["user_attributes"].as_array().unwrap()[2..];
    assert!(ours.len() == 3 && ours.iter().all(|it| it["permissions"]["edit"] == json!(["admin"])));
}

#[tokio::test]
async fn a_saml_link_follows_the_portals_keys() {
    let site = Site::start().await;
    let driver = site.driver_with(|it| it["link"] = json!({"protocol": "saml"}));
    driver.ensure("acme", "t1").await.unwrap();
    site.post("/realms/acme/keys", json!({"retire_old": true})).await;

    let claims = site.log_in().await.unwrap();
    assert_our_claims(&site, &claims);
    assert_eq!(claims["acr"], "1");
}

#[tokio::test]
async fn a_saml_link_with_a_certificate_trusts_no_other() {
    let site = Site::start().await;
    let url = format!("{}/realms/acme/protocol/saml/descriptor", site.portal());
    let descriptor = site.http.get(url).send().await.unwrap().text().await.unwrap();
    let (_, rest) = descriptor.split_once("<ds:X509Certificate>").unwrap();
    let (head, tail) = rest.split_once('<').unwrap().0.split_at(64);
    let file = site.dir.path().join("portal.pem");
    let pem = format!("-----BEGIN CERTIFICATE-----\n{head}\n{tail}\n-----END CERTIFICATE-----\n");
    std::fs::write(&file, pem).unwrap();

    let link = json!({"protocol": "saml", "signing_certificate_file": file});
    site.driver_with(|it| it["link"] = link).ensure("acme", "t1").await.unwrap();
    assert_our_claims(&site, &site.log_in().await.unwrap());
    site.post("/realms/acme/keys", json!({})).await;
    assert_eq!(site.log_in().await.unwrap_err().status(), Some(StatusCode::BAD_GATEWAY));
}

#[tokio::test]
async fn a_lost_reply_or_login_changes_nothing_the_second_time() {
    let site = Site::start().await;
    let driver = site.driver();
    driver.remove("acme", "t1").await.unwrap();

    site.fault("lose_replies").await;
    assert!(driver.ensure("acme", "t1").await.unwrap_err().is_transient());
    let made = site.realms().await;
    assert_eq!(made.len(), 1);
    site.fault("none").await;
    driver.ensure("acme", "t1").await.unwrap();
    site.fault("expire_login").await;
    driver.ensure("acme", "t1").await.unwrap();
    site.driver().ensure("acme", "t1").await.unwrap();
    assert_eq!(site.realms().await, made);

    site.fault("down").await;
    assert!(driver.remove("acme", "t1").await.unwrap_err().is_transient());
    site.fault("none").await;
    for _ in 0..2 {
        driver.remove("acme", "t1").await.unwrap();
        assert!(site.realms().await.is_empty());
    }
}

#[tokio::test]
async fn a_replica_removes_a_realm_that_is_newer_than_its_token() {
    let site = Site::start().await;
    let replica = site.driver();
    replica.remove("acme", "t1").await.unwrap();
    site.driver().ensure("acme", "t1").await.unwrap();

    replica.remove("acme", "t1").await.unwrap();
    assert!(site.realms().await.is_empty());
}

#[tokio::test]
async fn a_strangers_realm_is_neither_taken_nor_removed() {
    let site = Site::start().await;
    let driver = site.driver();
    driver.ensure("acme", "t1").await.unwrap();
    site.import(json!({"realm": "staff"})).await;
    let before = site.realms().await;

    for realm in ["acme", "staff", "master"] {
        assert_eq!(driver.ensure(realm, "t2").await.unwrap_err().code, Code::Conflict, "{realm}");
        driver.remove(realm, "t2").await.unwrap();
    }
    assert_eq!(site.realms().await, before);
}

#[tokio::test]
async fn a_realm_that_lacks_a_part_is_not_taken_for_finished() {
    let site = Site::start().await;
    site.import(json!({"realm": "acme", "attributes": {"gpuaas.tenant_id": "t1"}})).await;
    let error = site.driver().ensure("acme", "t1").await.unwrap_err();
    assert_eq!(
        error.detail,
        r#"realm acme lacks the role "Tenant Super Administrator" in Keycloak"#
    );
}

#[tokio::test]
async fn nothing_is_written_once_the_claim_has_run_out() {
    let site = Site::start().await;
    site.driver().ensure("acme", "t1").await.unwrap();
    let before = site.realms().await;

    let late = Driver { claim: Claim::lasting(Duration::ZERO), ..site.driver() };
    assert!(late.ensure("other", "t2").await.unwrap_err().is_transient());
    assert!(late.remove("acme", "t1").await.unwrap_err().is_transient());
    assert_eq!(site.realms().await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_tenants_at_once_need_no_second_attempt() {
    let site = Site::start().await;
    let driver = site.driver();
    let names: Vec<_> = (0..100).map(|number| format!("t{number}")).collect();

    try_join_all(names.iter().map(|name| driver.ensure(name, name))).await.unwrap();
    assert_eq!(site.realms().await.len(), 100);
    try_join_all(names.iter().map(|name| driver.remove(name, name))).await.unwrap();
    assert!(site.realms().await.is_empty());
}

#[tokio::test]
async fn what_an_operator_can_put_right_is_waited_for() {
    let site = Site::start_with(|config| config.keycloak_tokens_grow = true).await;
    let locked_out = site.driver_with(|it| it["client_secret"] = "a-wrong-secret".into());
    let error = locked_out.ensure("acme", "t1").await.unwrap_err();
    assert!(error.is_transient() && !domain::chain(&error).contains("a-wrong-secret"));

    for number in 0..131 {
        site.import(json!({"realm": format!("r{number}")})).await;
    }
    let error = site.driver().ensure("acme", "t1").await.unwrap_err();
    assert!(error.is_transient() && domain::chain(&error).contains("lightweight"), "{error:?}");
}

/// A Keycloak that answers an import with `status` and the request, and hides every realm.
async fn grudging_keycloak(status: StatusCode) -> Driver {
    let login = async || Json(json!({"access_token": "token"}));
    let router = Router::new()
        .route("/auth/realms/master/protocol/openid-connect/token", post(login))
        .route("/auth/admin/realms", post(move |request: String| async move { (status, request) }))
        .fallback(StatusCode::FORBIDDEN);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    Driver::new(&server, |_| {}).unwrap()
}

#[tokio::test]
async fn a_refused_import_is_classed_and_never_quoted() {
    for (status, code) in [
        (StatusCode::BAD_REQUEST, Code::Conflict),
        (StatusCode::FORBIDDEN, Code::Unavailable),
        (StatusCode::INTERNAL_SERVER_ERROR, Code::Unavailable),
    ] {
        let error = grudging_keycloak(status).await.ensure("acme", "t1").await.unwrap_err();
        assert_eq!(error.code, code);
        assert_eq!(domain::chain(&error), format!("{}: {status}", error.detail));
    }
}

#[tokio::test]
async fn a_realm_that_a_new_token_cannot_read_is_a_strangers() {
    let driver = grudging_keycloak(StatusCode::CONFLICT).await;
    assert_eq!(driver.ensure("acme", "t1").await.unwrap_err().code, Code::Conflict);
    driver.remove("acme", "t1").await.unwrap();
}

#[test]
fn a_bad_setting_is_named() {
    let empty = tempfile::NamedTempFile::new().unwrap();
    let file = |protocol| json!({"protocol": protocol, "signing_certificate_file": empty.path()});
    for (key, value, named) in [
        ("url", json!("ftp://127.0.0.1"), "url"),
        ("timeout", json!("0s"), "timeout"),
        ("client_secret", json!(""), "client_secret"),
        ("link", json!({"protocol": "oidc", "client_secret": "s"}), "link.client_id"),
        ("link", json!({"protocol": "oidc", "client_id": "c"}), "link.client_secret"),
        ("link", json!({"protocol": "saml", "client_secret": "s"}), "link.client_secret"),
        ("link", file("oidc"), "link.signing_certificate_file"),
        ("link", file("saml"), "link.signing_certificate_file"),
    ] {
        let error = Driver::new("http://127.0.0.1", |it| it[key] = value).err().unwrap();
        assert!(
            error.to_string().starts_with(&format!("bad setting `keycloak.{named}`")),
            "{error}"
        );
    }
}
