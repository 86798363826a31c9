use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::onboard;
use crate::harness::{cluster::names, text};

const KUBECONFIG: &str = "\
apiVersion: v1
kind: Config
current-context: lab
clusters:
- name: lab
  cluster:
    server: https://192.0.2.10:6443
contexts:
- name: lab
  context: {cluster: lab, user: admin}
users:
- name: admin
  user:
    token: planted-token
";

fn node(name: &str) -> Value {
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "allocatable": {"nvidia.com/gpu": "4"}});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status})
}

#[tokio::test]
async fn a_cluster_built_elsewhere_is_adopted_and_only_deregistered() {
    let (site, tenant) = onboard("adopter", json!({})).await;
    let foreign = site.sim_post("/clusters", json!({})).await;
    let there = format!("/clusters/{}", text(&foreign["name"]));
    let apply = async |objects: Value| site.sim_post(&format!("{there}/apply"), objects).await;
    apply(node("rig-1")).await;
    let registered =
        tenant.register_cluster("lab", text(&foreign["kubeconfig"]), 2).await.expect(202);
    assert_eq!(registered["state"], "PENDING");
    let cluster = tenant.cluster(&site, &registered);

    apply(text(&registered["agent_manifest"]).parse().unwrap()).await;
    assert_eq!(cluster.await_state("DEGRADED").await["reason"], "1 of 2 nodes are Ready");
    apply(node("rig-2")).await;
    let active = cluster.await_state("ACTIVE").await;
    assert_eq!((names(&active), &active["gpus_total"]), (vec!["rig-1", "rig-2"], &json!(8)));
    cluster.await_registration(|it| it["node_count"] == 2 && it["gpu_type"] == "A100").await;
    cluster.post("/scale", json!({"worker_count": 1})).await.refused(409, "CONFLICT", "adopted");

    // Whoever copies a manifest that was used gets nothing by it.
    let copy = site.sim_post("/clusters", json!({})).await;
    let copy = format!("/clusters/{}/apply", text(&copy["name"]));
    site.sim_post(&copy, node("intruder")).await;
    site.sim_post(&copy, text(&registered["agent_manifest"]).parse().unwrap()).await;
    crate::harness::eventually("a refusal", || async {
        site.log("simulator").contains("the token was already used").then_some(())
    })
    .await;
    apply(node("rig-3")).await;
    cluster.until(|it| names(it) == ["rig-1", "rig-2", "rig-3"]).await;

    // A new manifest moves the agent, and dismisses the earlier one.
    let renewed = cluster.post("/agent-manifest", json!({})).await.expect(200);
    site.sim_post(&copy, text(&renewed["agent_manifest"]).parse().unwrap()).await;
    cluster.until(|it| names(it) == ["intruder"]).await;

    cluster.delete().await;
    cluster.await_registration(|it| it["state"] == "RELEASED").await;
    assert_eq!(
        site.sim(&format!("{there}/proxy/api/v1/nodes")).await["items"].as_array().unwrap().len(),
        3
    );
    tenant.assert_has_no_cluster().await;
    assert_eq!(
        crate::harness::cluster::number(&tenant.usage().await["totals"]["cluster_hours"]),
        0.
    );
}

#[tokio::test]
async fn a_kubeconfig_is_read_as_people_save_it_and_must_hold_all_that_it_needs() {
    let (site, tenant) = onboard("importer", json!({})).await;
    let windows = format!("\u{feff}{}", KUBECONFIG.replace('\n', "\r\n"));
    let utf_16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for (nth, file) in
        [KUBECONFIG, &windows, &STANDARD.encode(KUBECONFIG), &STANDARD.encode(utf_16)]
            .into_iter()
            .enumerate()
    {
        let registered = tenant.register_cluster(&format!("lab-{nth}"), file, 0).await.expect(202);
        let cluster = tenant.cluster(&site, &registered);
        assert_eq!(cluster.read().await["endpoint"], "https://192.0.2.10:6443");
        assert!(
            text(&cluster.post("/admin-kubeconfig", json!({})).await.expect(200)["kubeconfig"])
                .contains("planted-token")
        );
        cluster.delete().await;
    }
    let with = |line: &str| format!("{KUBECONFIG}    {line}\n");
    for (file, cause) in [
        (with("exec: {command: aws}"), "`exec` plugin"),
        (with("auth-provider: {name: gcp}"), "`auth-provider` plugin"),
        (with("client-key: /etc/key.pem"), "`client-key` refers to a file"),
        (with("tokenFile: /etc/token"), "`tokenFile` refers to a file"),
        (
            KUBECONFIG.replace("    server:", "    certificate-authority: ca.pem\n    server:"),
            "refers to a file",
        ),
        (KUBECONFIG.replace("https", "http"), "https://"),
        (with("- [planted-token"), "see line"),
        ("planted-token".into(), "no kubeconfig"),
    ] {
        let refusal =
            tenant.register_cluster("lab", &file, 0).await.refused(400, "INVALID_ARGUMENT", cause);
        assert!(!refusal.to_string().contains("planted-token"), "{refusal}");
    }
}
