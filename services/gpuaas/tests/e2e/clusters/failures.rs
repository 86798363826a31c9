//! What goes wrong on the way up.

use rustix::process::Signal;
use serde_json::json;

use super::SETTINGS;
use crate::harness::{
    Site, Stack,
    cluster::{member, names, number},
    text,
};

const GPU_MACHINES: [&str; 3] = ["m00004", "m00005", "m00006"];

async fn break_all(site: &Site, machines: &[&str], kind: &str) {
    for machine in machines {
        site.break_machine(machine, kind).await;
    }
}

#[tokio::test]
async fn a_cluster_is_active_only_with_every_worker_and_fails_without_any() {
    let stack = Stack::start(3, SETTINGS).await;
    let tenant = stack.onboard("acme", json!({})).await;
    let wish = json!({"control_plane_flavor": "cpu-32", "worker_count": 3});
    let await_machines = async || {
        tenant
            .admin
            .until("/api/baremetal-manager/flavors", |it| {
                it["items"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|it| it["name"] == "h100-8" && it["available"] == 3)
            })
            .await
    };

    break_all(&stack, &GPU_MACHINES, "kubeadm").await;
    let failed = tenant.new_cluster(&stack, wish.clone()).await.await_state("FAILED").await;
    assert!(text(&failed["reason"]).contains("the kubelet is not healthy"), "{failed:#}");
    tenant.assert_has_no_cluster().await;
    assert_eq!(number(&tenant.usage().await["totals"]["cluster_hours"]), 0.);

    await_machines().await;
    break_all(&stack, &GPU_MACHINES[1..], "none").await;
    let lacking = tenant.new_cluster(&stack, wish.clone()).await;
    let shown = lacking.await_state("DEGRADED").await;
    assert!(
        shown["gpus_total"] == 16 && text(&shown["reason"]).contains("could not join"),
        "{shown:#}"
    );
    assert_eq!(lacking.change("/scale", json!({"worker_count": 2})).await["gpus_total"], 16);
    lacking.delete().await;

    await_machines().await;
    stack.break_machine(GPU_MACHINES[0], "kubelet").await;
    let cluster = tenant.new_cluster(&stack, wish).await;
    let waiting = cluster
        .until(|it| {
            it["phase"] == "VERIFYING"
                && it["gpus_total"] == 16
                && text(&it["reason"]).contains("not Ready")
        })
        .await;
    assert_eq!((&waiting["state"], &waiting["active_at"]), (&json!("PROVISIONING"), &json!(null)));
    cluster.post("/scale", json!({"worker_count": 1})).await.refused(
        409,
        "CONFLICT",
        "not ACTIVE yet",
    );
    // Neither side forgets a cluster that is half built.
    stack.kill("simulator", Signal::TERM).await;
    stack.restart("compass-orchestrator", Signal::KILL).await;
    crate::harness::eventually("the simulator", || async {
        stack.inner.sim.break_machine(GPU_MACHINES[0], "none").await.ok()
    })
    .await;
    let active = cluster.await_state("ACTIVE").await;
    assert!(
        names(&active)[1..].iter().all(|name| member(&active, name)["gpus"] == 8),
        "{active:#}"
    );
}

#[tokio::test]
async fn a_cluster_can_be_deleted_in_any_phase() {
    let (site, tenant) = super::onboard("hasty", json!({})).await;
    for phase in ["AWAITING_NODES", "INITIALIZING", "NETWORKING", "JOINING", "EQUIPPING"] {
        let cluster = tenant.new_cluster(&site, json!({"worker_count": 1})).await;
        cluster
            .until(|it| {
                it["progress"]["history"].as_array().unwrap().iter().any(|it| it["phase"] == phase)
            })
            .await;
        cluster.delete().await;
        tenant.assert_has_no_cluster().await;
    }
}
