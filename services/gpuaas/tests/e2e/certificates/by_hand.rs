//! The `gpuaas pki` commands, as the manual uses them.

use std::{fs, path::Path};

use domain::Service;
use pki::{Leaf, files::Pair};
use serde_json::json;

use super::{on_disk, pids, read, replace_root, revocation::revoke};
use crate::harness::{
    Site, Stack,
    command::{Running, failure, gpuaas, success},
    eventually, text,
};

async fn issue(site: &Site, out: &str, args: &[&str]) -> std::process::Output {
    // An outage hides the file.
    let files = ["config/site-manager.toml", "config/site-manager.hidden"];
    let config = files.into_iter().find(|file| site.dir.join(file).exists()).unwrap();
    let command = ["pki", "issue", "--config", config, "--out", out];
    gpuaas(&site.dir, &[&command, args].concat(), &[]).await
}

#[tokio::test]
async fn a_revoked_service_comes_back_with_an_issued_key_and_no_restart() {
    let stack = Stack::start(1, "").await;
    let (started_with, operator) = (pids(&stack), stack.operator().await);
    let await_status = async |status| {
        let answer = || operator.get("/api/alerts/dead-letters");
        eventually("alert-relay", || async { (answer().await.status == status).then_some(()) })
            .await;
    };
    revoke(&stack, &on_disk(&stack, "alert-relay").fingerprint.to_string()).await;
    await_status(503).await;

    let outage = stack.take_down("site-manager");
    success(&issue(&stack, "pki", &["alert-relay"]).await);
    await_status(200).await;
    outage.end().await;
    assert_eq!(pids(&stack)["alert-relay"], started_with["alert-relay"]);

    fs::copy(stack.dir.join("pki/edge.pem"), stack.dir.join("pki/robot.pem")).unwrap();
    for (args, cause) in [
        (&["api"][..], "--host"),
        (&["portal", "--request", "pki/ca.pem"], "cannot use pki/ca.pem"),
        (&["client/robot"], "someone else's"),
    ] {
        assert!(failure(&issue(&stack, "pki", args).await).contains(cause), "{cause}");
    }
    for name in ["node/n1", "site/7f3c9a52-1d4e-4b8a-9c60-2e5f8d1b7a34", "client/issuer"] {
        assert_eq!(issue(&stack, "pki", &[name]).await.status.code(), Some(2), "{name}");
    }
}

#[tokio::test]
async fn keep_renews_a_clients_files_and_follows_the_root() {
    let stack = Stack::start(1, "site-manager.lifetimes.client = '1m'").await;
    success(&issue(&stack, "robot", &["client/robot"]).await);
    let dir = stack.dir.join("robot");
    let url = text(&stack.manifest["sites"]);
    let args = ["pki", "keep", "--url", url, "--dir", ".", "--interval", "1s", "client/robot"];
    let mut keeping = Running::start(&dir, &args, &[]);

    replace_root(&stack).await;
    let bundle = stack.inner.read("pki/ca.pem").unwrap();
    eventually("the new bundle", || async {
        (fs::read_to_string(dir.join("ca.pem")).unwrap() == bundle).then_some(())
    })
    .await;
    keeping.stop().await;
    let (chain, _) = Pair::named(&dir, "robot").read().unwrap();
    pki::Roots::from_pem(&bundle).unwrap().vouch_for(&chain).unwrap();
}

async fn rotate_offline(site: &Site, vault: &Path, flags: &[&str]) {
    let request = read(site, "/api/pki").await["next_issuer_request"].take();
    fs::write(vault.join("request.pem"), text(&request)).unwrap();
    let args = [&["pki", "sign-issuer", "--dir", ".", "request.pem"], flags].concat();
    let chain = success(&gpuaas(vault, &args, &[]).await);
    let rotate = json!({"chain": chain});
    let rotated = site.operator().await.post("/api/pki/issuer/rotate", &rotate).await.expect(200);
    assert_eq!(rotated["issuer"]["name"], Leaf::from_pem(&chain).unwrap().subject);
}

#[tokio::test]
async fn an_offline_root_signs_the_next_intermediate_and_its_own_successor() {
    let (stack, vault) = (Stack::start(1, "").await, tempfile::tempdir().unwrap());
    for name in ["ca.key", "ca.pem"] {
        fs::copy(stack.dir.join("pki").join(name), vault.path().join(name)).unwrap();
    }
    fs::remove_file(stack.dir.join("pki/ca.key")).unwrap();
    let operator = stack.operator().await;
    operator.post("/api/pki/roots/rotate", &json!({})).await.refused(409, "CONFLICT", "offline");

    rotate_offline(&stack, vault.path(), &[]).await;
    rotate_offline(&stack, vault.path(), &["--new-root"]).await;
    let issuer = read(&stack, "/api/pki").await["issuer"]["name"].take();
    for holder in Service::ALL.iter().map(|it| it.name()).chain(["api", "portal"]) {
        eventually(holder, || async { (on_disk(&stack, holder).issuer == issuer).then_some(()) })
            .await;
    }
    stack.onboard("offline", json!({})).await.active_node(json!({})).await;
}
