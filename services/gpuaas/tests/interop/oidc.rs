//! `oidc-provider` as an issuer that we trust and log in at, and `jose` as a verifier of our own tokens.

use std::process::Stdio;

use client::oidc::{self, Registration};
use loadtest::site::{Browser, Shown};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{
    harness::{Stack, Tenant, text},
    tools,
};

const SECRET: &str = "every-clients-secret";
const NODES: &str = "/api/baremetal-manager/nodes";

struct Provider {
    issuer: String,
    _process: Child,
}

impl Provider {
    async fn start() -> Self {
        let client = |audience, tenant_id| {
            let claims = json!({"domain_id": tenant_id, "roles": ["Tenant Viewer"]});
            json!({"secret": SECRET, "audience": audience, "claims": claims})
        };
        let clients = json!({
            "viewer": client("gpuaas", "acme"),
            "for-another-api": client("payroll", "acme"),
            "for-another-tenant": client("gpuaas", "globex"),
        });
        Self::run(tools::node("oidc/provider.cjs").arg(clients.to_string())).await
    }

    async fn run(node: &mut Command) -> Self {
        node.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = node.kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let issuer = lines.next_line().await.unwrap().expect("the provider did not start");
        Self { issuer, _process: process }
    }

    async fn token(&self, client_id: &str) -> String {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let request =
            http.post(format!("{}/token", self.issuer)).basic_auth(client_id, Some(SECRET));
        let reply = request.form(&[("grant_type", "client_credentials")]).send().await.unwrap();
        text(&reply.error_for_status().unwrap().json::<Value>().await.unwrap()["access_token"])
            .into()
    }
}

#[tokio::test]
async fn we_accept_its_token_and_jose_accepts_ours() {
    let (provider, stranger) = tokio::join!(Provider::start(), Provider::start());
    let port = devstack::ports::pick().unwrap();
    let open_address = format!("127.0.0.1:{}", port.number());
    let settings = format!(
        "edge.api.token_only_listen = '{open_address}'
         orbiter-auth.identity.providers = [{{ name = 'other', issuer = '{}', realm = 'acme' }}]",
        provider.issuer,
    );
    let stack = Stack::start(1, &settings).await;
    let (acme, _) =
        tokio::join!(stack.onboard("acme", json!({})), stack.onboard("globex", json!({})));

    let token = provider.token("viewer").await;
    let viewer = stack.portal().bearing(&token);
    assert_eq!(viewer.items("/api/tenants").await, std::slice::from_ref(&acme.record));
    viewer.post(Tenant::ALLOCATE, &acme.body(json!({}))).await.expect(403);
    let known = acme.admin.items("/api/principals?subject=viewer").await;
    assert_eq!(known[0]["provider"], "other");
    for bad in [
        provider.token("for-another-api").await,
        provider.token("for-another-tenant").await,
        stranger.token("viewer").await,
    ] {
        stack.portal().bearing(&bad).get(NODES).await.expect(401);
    }

    let routes = "/realms/acme/protocol/openid-connect";
    let exchange = json!({
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token": token,
        "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
    });
    let issued = stack.portal().post(&format!("{routes}/token"), &exchange).await.expect(200);
    let ours = text(&issued["access_token"]);
    let verify = async |token: &str| {
        let mut node = tools::node("oidc/verify.cjs");
        node.env("NODE_EXTRA_CA_CERTS", stack.file("ca"));
        tools::run(node.args([&format!("https://{open_address}{routes}/certs"), token])).await
    };
    let claims: Value = verify(ours).await.succeeded().parse().unwrap();
    assert_eq!(
        (&claims["domain_id"], &claims["roles"]),
        (&json!("acme"), &json!(["Tenant Viewer"]))
    );

    let (signed, their_signature) =
        (ours.rsplit_once('.').unwrap().0, token.rsplit_once('.').unwrap().1);
    verify(&format!("{signed}.{their_signature}")).await.failed("signature verification failed");
}

/// Follows redirects for as long as they stay at the provider.
async fn pass_through(browser: &mut Browser, mut page: Shown) -> Shown {
    while page.status == 303 && !page.header("location").contains("/login/callback") {
        page = browser.get(page.header("location")).await.unwrap();
    }
    page
}

#[tokio::test]
async fn people_log_in_there_from_a_browser_and_from_a_terminal() {
    let server = Provider::run(&mut tools::node("oidc/logins.cjs")).await;
    let registration =
        Registration { client_id: "gpuaas".into(), client_secret: None, ca_pem: None };
    let provider = oidc::Provider::discover(&server.issuer, registration).await.unwrap();
    let http = || reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let mut browser = Browser::new(http(), &server.issuer).unwrap();
    let is_refused = |outcome| matches!(outcome, Err(oidc::Error::Refused { code, .. }) if code == "invalid_grant");

    let begin =
        || provider.begin_login("http://127.0.0.1/login/callback".parse().unwrap()).unwrap();
    let (url, attempt) = begin();
    let asked = browser.get(url.as_str()).await.unwrap();
    let back: reqwest::Url =
        pass_through(&mut browser, asked).await.header("location").parse().unwrap();
    let query = std::collections::HashMap::<_, _>::from_iter(back.query_pairs());
    assert_eq!(query["state"], attempt.state());
    assert!(is_refused(provider.finish_login(&begin().1, &query["code"]).await));
    let tokens = provider.finish_login(&attempt, &query["code"]).await.unwrap();
    let renewed =
        provider.refresh(&tokens.refresh_token.unwrap()).await.unwrap().refresh_token.unwrap();
    provider.revoke(&renewed).await.unwrap();
    assert!(is_refused(provider.refresh(&renewed).await));

    let login = provider.begin_device_login().await.unwrap();
    let mut browser = Browser::new(http(), &server.issuer).unwrap();
    let form = browser.get(login.verification_uri.as_str()).await.unwrap();
    let consent = [
        ("xsrf", form.input("xsrf").unwrap()),
        ("user_code", &login.user_code),
        ("confirm", "yes"),
    ];
    let sent = browser.post(login.verification_uri.as_str(), &consent).await.unwrap();
    assert_eq!(pass_through(&mut browser, sent).await.status, 200);
    assert!(provider.finish_device_login(&login).await.unwrap().refresh_token.is_some());
}
