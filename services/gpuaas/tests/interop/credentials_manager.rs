//! The credentials manager as the sites' issuer. Another stack plays it, with its `/v1/pki` routes.

use pki::Leaf;
use serde_json::json;
use tokio::process::Command;

use crate::{
    harness::{BINARY, Stack, eventually, text},
    suite::{
        certificates::assert_verifies,
        client::{Applicant, Holder, Listener, done},
    },
    tools,
};

const MANAGER: &str = r#"
[site-manager.compatibility]
callers = ["spiffe://gpuaas/client/sites"]
server_names = ["127.0.0.1"]
"#;

#[tokio::test]
async fn sites_live_on_its_certificates() {
    let manager = Stack::start(1, MANAGER).await;
    let files = manager.dir.join("caller");
    let issue_ours = async || {
        let mut issue = Command::new(BINARY);
        issue.args(["pki", "issue", "client/sites", "--out"]).arg(&files);
        issue.arg("--config").arg(manager.dir.join("config/site-manager.toml"));
        tools::run(&mut issue).await.succeeded();
    };
    issue_ours().await;
    let (url, dir) = (text(&manager.manifest["sites"]), files.display());
    let settings = format!(
        "[site-manager.sites]
         hosts = ['127.0.0.1']
         [site-manager.credentials_manager]
         url = '{url}'
         ca_file = '{dir}/ca.pem'
         certificate = '{dir}/sites.pem'
         key = '{dir}/sites.key'"
    );
    let stack = Stack::start(1, &settings).await;
    let roots = manager.inner.read("pki/ca.pem").unwrap();
    let sites = Listener::trusting(&stack, "site-manager", &roots).await;

    let invitation = sites.invite(json!({})).await;
    let uuid = &invitation.uuid;
    let with_a_request = sites.redeem(&invitation, Some(&Applicant::new().csr)).await;
    with_a_request.refused(400, "INVALID_ARGUMENT", "leave csr out");

    // The manager stops accepting our certificate, and an operator replaces its files.
    let ours = Leaf::from_pem(&manager.inner.read("caller/sites.pem").unwrap()).unwrap();
    let revoke = format!("/api/pki/certificates/{}/revoke", ours.fingerprint);
    manager.operator().await.post(&revoke, &json!({"reason": "copied"})).await.expect(200);
    sites.redeem(&invitation, None).await.refused(503, "UNAVAILABLE", "check logs");
    issue_ours().await;

    let reply = sites.redeem(&invitation, None).await.expect(200);
    assert_verifies(&reply);
    assert_eq!(reply["cacertificate"], roots);
    let holder = Holder::of(&reply);
    done(&sites.call(&holder, "register", uuid).await);
    let renewed = Holder::of(&sites.call(&holder, "renew", uuid).await.expect(200));
    sites.call(&renewed, "heartbeat", uuid).await.expect(200);
    for holder in [&holder, &renewed] {
        let leaf = Leaf::from_pem(&holder.chain).unwrap();
        assert_eq!((leaf.not_after - leaf.not_before).num_days(), 90);
        assert_eq!(leaf.hosts, [format!("{uuid}.client.temporal.local")]);
        assert_eq!(leaf.identity, None);
    }

    // With no id in the certificates, only the inventory tells one site from another.
    let other = sites.invite(json!({})).await;
    sites.redeem(&other, None).await.expect(200);
    sites.call(&renewed, "register", &other.uuid).await.refused(
        403,
        "FORBIDDEN",
        "not this site's",
    );

    sites.delete(uuid).await;
    eventually("a refusal", || async { (!sites.admits(&renewed).await).then_some(()) }).await;
}
