//! A cluster that is set up wrongly, or down.

use serde_json::json;
use tokio::process::Command;

use super::{
    cluster::{CRD, Cluster, shipped},
    shared,
};
use crate::{
    harness::{BINARY, Stack, eventually},
    suite::client::{Listener, done},
    tools,
};

#[tokio::test]
async fn a_start_fails_with_what_the_cluster_lacks() {
    let (stack, cluster) = (shared().await, Cluster::start().await);
    cluster.kubectl(&["apply", "-f", shipped("rbac.yaml").to_str().unwrap()]).await;
    let kubeconfig = cluster.kubeconfig("csm").await;
    let start = async || {
        let mut replica = Command::new(BINARY);
        replica.args(["serve", "site-manager", "--config"]);
        replica.arg(stack.dir.join("config/site-manager.toml"));
        for listener in ["MESH__LISTEN", "MESH__ADMIN_LISTEN", "SITES__LISTEN"] {
            replica.env(format!("GPUAAS__{listener}"), "127.0.0.1:0");
        }
        tools::run(replica.env("GPUAAS__KUBERNETES__KUBECONFIG", &kubeconfig)).await
    };
    let remove = async |object: &str, path: &str| {
        cluster.install().await;
        let patch = json!([{"op": "remove", "path": path}]).to_string();
        cluster.kubectl(&["patch", object, "--type=json", "-p", &patch]).await;
    };
    start().await.failed("sites.forge.nvidia.io is not installed; apply deploy/crds/sites.yaml");

    // As in NVIDIA's definition.
    let status = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties";
    remove(CRD, &format!("{status}/lineageid")).await;
    start().await.failed("would drop what we write; apply deploy/crds/sites.yaml");

    remove(CRD, "/spec/versions/0/subresources").await;
    start().await.failed("it has no status subresource");

    remove("role/site-manager", "/rules/1").await;
    start().await.failed("deploy/crds/rbac.yaml has what we need");
}

#[tokio::test]
async fn an_outage_is_a_503_and_loses_nothing() {
    let mut cluster = Cluster::start().await;
    cluster.install().await;
    let settings = format!("[site-manager.sites]\n{}", cluster.settings("csm").await);
    let stack = Stack::start(1, &settings).await;
    let sites = Listener::of(&stack, "site-manager").await;
    let ((uuid, holder), invitation) = (sites.member().await, sites.invite(json!({})).await);

    cluster.api_server.kill().await;
    sites.redeem(&invitation, None).await.expect(503);
    sites.call(&holder, "register", &uuid).await.expect(503);
    sites.admin.get("/v1/site").await.expect(503);

    // While it starts, the API server must not make the site look deleted either.
    cluster.api_server.resume().await;
    let site = eventually("the API server to be back", || async {
        Some(sites.admin.get(&format!("/v1/site/{uuid}")).await).filter(|it| it.status != 503)
    });
    site.await.expect(200);
    cluster.await_ready().await;
    done(&sites.call(&holder, "register", &uuid).await);
    sites.join(&invitation).await;
}
