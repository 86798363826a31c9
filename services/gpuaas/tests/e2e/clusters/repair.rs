use serde_json::json;

use super::{SETTINGS, onboard};
use crate::harness::{
    Stack,
    cluster::{member, names},
    eventually, text,
};

#[tokio::test]
async fn a_failed_worker_degrades_its_cluster_and_is_replaced_within_the_quota() {
    let (site, tenant) = onboard("mender", json!({"nodes": 3})).await;
    let cluster = tenant.active_cluster(&site, json!({})).await;
    cluster.power("workers-1", "power-off").await;
    assert_eq!(cluster.await_state("DEGRADED").await["reason"], "workers-1: it is not Ready");
    cluster.await_registration(|it| it["state"] == "DEGRADED" && it["ready_node_count"] == 2).await;
    let (failed, replace) = (cluster.node("workers-1").await, cluster.replace("workers-1").await);
    let mended = cluster.change(&replace, json!({})).await;
    assert_eq!(names(&mended), ["control-plane-1", "workers-2", "workers-3"]);
    assert_ne!(cluster.node("workers-3").await["machine_id"], failed["machine_id"]);

    // One whose lease an operator ends leaves a gap.
    let force_end = format!(
        "/api/baremetal-manager/{}/force-end",
        text(&cluster.node("workers-2").await["node_id"])
    );
    assert!(site.operator().await.post(&force_end, &json!({"reason": "smoke"})).await.is_success());
    let lacking = cluster.until(|it| member(it, "workers-2")["stage"] == "LOST").await;
    assert_eq!((&lacking["state"], &lacking["gpus_total"]), (&json!("DEGRADED"), &json!(8)));
    assert_eq!(
        cluster.change(&cluster.replace("workers-2").await, json!({})).await["gpus_total"],
        16
    );
    cluster.delete().await;
    tenant.assert_has_no_cluster().await;
}

#[tokio::test]
async fn a_control_plane_node_leaves_etcd_first_and_never_at_the_cost_of_the_quorum() {
    let (site, tenant) = onboard("quorate", json!({})).await;
    let cluster =
        tenant.active_cluster(&site, json!({"control_plane_count": 3, "worker_count": 1})).await;
    cluster.power("control-plane-1", "power-off").await;
    cluster.await_state("DEGRADED").await;
    cluster
        .post(&cluster.replace("control-plane-2").await, json!({}))
        .await
        .refused(409, "CONFLICT", "quorum");

    let before = cluster.history(&[""]).await.len();
    cluster.change(&cluster.replace("control-plane-1").await, json!({})).await;
    cluster.change(&cluster.replace("control-plane-2").await, json!({})).await;
    let expected = [
        "etcd remove control-plane-1",
        "join control-plane-4",
        "etcd remove control-plane-2",
        "reset control-plane-2",
        "join control-plane-5",
    ];
    assert_eq!(cluster.history(&[""]).await[before..], expected);
    assert_eq!(cluster.truth().await["etcd"].as_array().unwrap().len(), 3);

    cluster.delete().await;
    tenant.assert_has_no_cluster().await;
}

#[tokio::test]
async fn the_only_control_plane_node_cannot_be_replaced() {
    let (site, tenant) = onboard("solitary", json!({})).await;
    let cluster = tenant.active_cluster(&site, json!({"worker_count": 1})).await;
    cluster
        .post(&cluster.replace("control-plane-1").await, json!({}))
        .await
        .refused(409, "CONFLICT", "quorum");
    cluster.break_member("workers-1", "kubelet").await;
    cluster.await_state("DEGRADED").await;
    cluster.break_member("workers-1", "none").await;
    cluster.await_state("ACTIVE").await;
    cluster.delete().await;
}

#[tokio::test]
async fn a_member_that_was_lost_while_etcd_had_no_quorum_is_removed_before_its_successor_joins() {
    let stack = Stack::start(1, &format!("{SETTINGS}deadlines.teardown = '2s'")).await;
    let tenant = stack.onboard("acme", json!({})).await;
    let cluster = tenant
        .active_cluster(
            &stack,
            json!({"control_plane_count": 3, "control_plane_flavor": "cpu-32", "worker_count": 1}),
        )
        .await;
    cluster.post(&cluster.replace("workers-1").await, json!({})).await.refused(
        409,
        "NO_CAPACITY",
        "still works",
    );

    for name in ["control-plane-2", "control-plane-3"] {
        cluster.power(name, "power-off").await;
    }
    let force_end = format!(
        "/api/baremetal-manager/{}/force-end",
        text(&cluster.node("control-plane-3").await["node_id"])
    );
    assert!(
        stack.operator().await.post(&force_end, &json!({"reason": "smoke"})).await.is_success()
    );
    cluster.until(|it| member(it, "control-plane-3")["stage"] == "LOST").await;
    assert_eq!(cluster.truth().await["etcd"].as_array().unwrap().len(), 3);

    cluster.power("control-plane-2", "power-on").await;
    let replace = cluster.replace("control-plane-3").await;
    eventually("the quorum", || async {
        cluster.post(&replace, json!({})).await.is_success().then_some(())
    })
    .await;
    cluster.await_state("ACTIVE").await;
    assert_eq!(
        cluster.history(&["etcd", "join control-plane-4"]).await,
        ["etcd remove control-plane-3", "join control-plane-4"]
    );

    // Without its control plane it can still be deleted.
    for name in ["control-plane-1", "control-plane-2"] {
        cluster.power(name, "power-off").await;
    }
    assert_eq!(cluster.truth().await["has_quorum"], false);
    cluster.delete().await;
    tenant.assert_has_no_cluster().await;
}
