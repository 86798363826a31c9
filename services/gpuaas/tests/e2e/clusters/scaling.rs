use futures::future::join_all;
use serde_json::{Value, json};

use super::onboard;
use crate::harness::{
    cluster::{member, names},
    text,
};

#[tokio::test]
async fn a_budget_holds_a_drain_until_force_is_asked_for() {
    let (site, tenant) = onboard("guarded", json!({})).await;
    let cluster = tenant.active_cluster(&site, json!({})).await;
    cluster.run_pod("trainer", "workers-2", 8, true).await;
    let id = cluster.node("workers-2").await["node_id"].take();

    cluster.post("/scale", json!({"remove_node_ids": [id]})).await.expect(202);
    let held = cluster.until(|it| member(it, "workers-2")["blockers"][0].is_object()).await;
    let blocker = &member(&held, "workers-2")["blockers"][0];
    assert!(
        blocker["name"] == "default/trainer"
            && text(&blocker["reason"]).contains("disruption budget"),
        "{blocker}"
    );
    assert!(
        held["state"] == "SCALING" && text(&held["reason"]).contains("default/trainer"),
        "{held:#}"
    );

    // A request that sets no terms leaves those of a drain as they are.
    cluster
        .post("/scale", json!({"remove_node_ids": [id], "drain_seconds": 3600}))
        .await
        .expect(202);
    let deadline = member(&cluster.read().await, "workers-2")["drain_deadline"].clone();
    assert_ne!(deadline, member(&held, "workers-2")["drain_deadline"]);
    let later = cluster.post("/scale", json!({"worker_count": 1})).await.expect(202);
    assert_eq!(member(&later, "workers-2")["drain_deadline"], deadline);

    let kept = cluster.change("/scale", json!({"remove_node_ids": [id], "drain_seconds": 1})).await;
    assert!(
        text(&kept["operation_error"]).contains("workers-2 was not drained in time"),
        "{kept:#}"
    );
    assert_eq!(kept["worker_count"], 2);
    assert_eq!(cluster.objects("nodes").await["workers-2"]["spec"]["unschedulable"], false);
    assert!(cluster.objects("pods").await.contains_key("trainer"));

    let forced = cluster.change("/scale", json!({"remove_node_ids": [id], "force": true})).await;
    assert_eq!(
        (names(&forced), &forced["operation_error"]),
        (vec!["control-plane-1", "workers-1"], &json!(""))
    );

    // A deletion waits too, for as long as it is told to.
    cluster.run_pod("last", "workers-1", 8, true).await;
    tenant.admin.delete(&cluster.path("?drain_seconds=600")).await.expect(202);
    assert_eq!(
        cluster.until(|it| text(&it["reason"]).contains("default/last")).await["state"],
        "RELEASING"
    );
    cluster.power("control-plane-1", "power-off").await;
    assert_eq!(
        cluster.until(|it| !text(&it["reason"]).contains("default/last")).await["phase"],
        "DRAINING"
    );
    tenant.admin.delete(&cluster.path("?drain_seconds=0")).await.expect(202);
    cluster.await_state("RELEASED").await;
}

#[tokio::test]
async fn concurrent_requests_converge_on_the_last() {
    let (site, tenant) = onboard("fickle", json!({})).await;
    let cluster = tenant.active_cluster(&site, json!({})).await;
    let scale =
        async |count: u32| cluster.post("/scale", json!({"worker_count": count})).await.expect(202);
    let answers = join_all([5, 1, 4, 0, 6, 3].map(scale)).await;
    let last: &Value = answers.iter().max_by_key(|it| it["version"].as_u64()).unwrap();
    let count = last["worker_count"].as_u64().unwrap();
    let settled = cluster.await_state("ACTIVE").await;
    assert_eq!(
        (names(&settled).len() as u64, &settled["gpus_total"]),
        (count + 1, &json!(count * 8))
    );
    assert_eq!(tenant.quota().await["nodes"]["used"], count + 1);

    // A worker that is still draining is kept, and no other is ordered.
    let before = if count == 1 {
        settled
    } else {
        cluster.change("/scale", json!({"worker_count": 1})).await
    };
    let worker = names(&before)[1];
    cluster.run_pod("anchor", worker, 1, true).await;
    scale(0).await;
    cluster.until(|it| member(it, worker)["blockers"][0].is_object()).await;
    assert_eq!(names(&cluster.change("/scale", json!({"worker_count": 1})).await), names(&before));
    cluster.guard("anchor", false).await;
    cluster.delete().await;
    tenant.assert_has_no_cluster().await;
}
