//! Kubernetes clusters, on the model of an API server.

use chrono::{DateTime, Utc};
use serde_json::json;

use crate::harness::{
    Site,
    cluster::{CLUSTERS, member, names, number},
    text,
};

#[tokio::test]
async fn a_cluster_is_registered_billed_and_torn_down() {
    let site = Site::shared().await;
    let tenant = site.onboard("builder", json!({"clusters": 1})).await;
    let wish = json!({"control_plane_count": 3, "addons": ["lustre-csi"]});
    let accepted = tenant.order_cluster(wish).await.expect(202);
    assert_eq!(accepted["nodes"].as_array().unwrap().len(), 5);
    let cluster = tenant.cluster(&site, &accepted);
    let active = cluster.await_state("ACTIVE").await;
    assert_eq!([&active["gpus_total"], &active["gpus_available"]], [16, 16]);
    assert_eq!(active["kubernetes_version"], "1.34.3");
    assert_eq!(cluster.truth().await["etcd"].as_array().unwrap().len(), 3);
    let charts = ["cilium", "gpu-operator", "kube-state-metrics", "lustre-csi"];
    assert_eq!(cluster.history(&["helm"]).await, charts.map(|it| format!("helm {it}")));
    let all_ready = charts.map(|name| (json!(name), json!("READY")));
    cluster
        .until(|it| {
            it["addons"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| (it["name"].clone(), it["state"].clone()))
                .eq(all_ready.clone())
        })
        .await;
    assert_eq!(
        cluster.truth().await["releases"]["gpu-operator"]["chart"],
        "oci://localhost:5000/charts/gpu-operator"
    );

    let heard = cluster.await_registration(|it| it["state"] == "ACTIVE").await.remove(0);
    assert_eq!([&heard["node_count"], &heard["gpus_total"]], [5, 16]);
    assert_eq!(heard["gpu_labels"]["nvidia.com/gpu.product"], "NVIDIA-H100-80GB-HBM3");
    cluster.run_pod("job", "workers-1", 3, false).await;
    assert_eq!(
        member(&cluster.until(|it| it["gpus_available"] == 13).await, "workers-1")["gpus_used"],
        3
    );

    let worker = cluster.node("workers-1").await;
    tenant.admin.release(&worker, json!({})).await.refused(409, "CONFLICT", &cluster.id);
    tenant.order_cluster(json!({"cluster_name": "second"})).await.refused(
        422,
        "QUOTA_EXCEEDED",
        "clusters",
    );

    let released = cluster.delete().await;
    assert!(
        released["nodes"].as_array().unwrap().iter().all(|node| node["state"] == "RELEASED"),
        "{released:#}"
    );
    assert_eq!(cluster.history(&["reset"]).await.len(), 5);
    tenant.assert_has_no_cluster().await;
    cluster.await_registration(|it| it["state"] == "RELEASED").await;
    assert_eq!(tenant.admin.items(CLUSTERS).await[0]["state"], "RELEASED");

    let at = |field: &str| text(&released[field]).parse::<DateTime<Utc>>().unwrap();
    let held = (at("billed_until") - at("active_at")).num_milliseconds();
    let usage = "/api/metering/usage?tenant_id=builder&from=2020-01-01&to=2100-01-01";
    tenant
        .admin
        .until(usage, |it| (number(&it["totals"]["cluster_hours"]) * 3.6e6).round() as i64 == held)
        .await;
    for action in ["CreateCluster", "DeleteCluster"] {
        let path = format!("/api/audit/records?tenant_id=builder&action={action}");
        tenant.admin.until(&path, |it| it.to_string().contains(&cluster.id)).await;
    }
}

#[tokio::test]
async fn workers_scale_by_count_by_name_and_by_pool() {
    let site = Site::shared().await;
    let tenant = site.onboard("elastic", json!({})).await;
    let cluster = tenant.active_cluster(&site, json!({})).await;
    assert_eq!(cluster.change("/scale", json!({"worker_count": 4})).await["gpus_total"], 32);
    cluster.await_registration(|it| it["node_count"] == 5 && it["state"] == "ACTIVE").await;

    // The idle go first.
    cluster.run_pod("busy", "workers-4", 8, false).await;
    cluster.until(|it| it["gpus_available"] == 24).await;
    let named = cluster.node("workers-1").await;
    let shrunk = cluster
        .change("/scale", json!({"worker_count": 2, "remove_node_ids": [named["node_id"]]}))
        .await;
    assert_eq!(names(&shrunk), ["control-plane-1", "workers-2", "workers-4"]);
    assert!(cluster.objects("nodes").await.keys().eq(names(&shrunk)));
    assert_eq!(tenant.quota().await["nodes"]["used"], 3);
    tenant.admin.await_node(&named, "RELEASED").await;

    let pool = json!({"name": "serving", "flavor": "h100-8", "worker_count": 1, "labels": {"team": "ml"}, "taints": ["only=ml:NoSchedule"]});
    cluster.change("/pools", pool).await;
    assert_eq!(
        cluster.change("/scale", json!({"pool": "serving", "worker_count": 2})).await["worker_count"],
        4
    );
    let node = cluster.objects("nodes").await["serving-2"].clone();
    assert_eq!(
        [&node["metadata"]["labels"]["team"], &node["spec"]["taints"][0]["key"]],
        ["ml", "only"]
    );
    cluster.post("/scale", json!({"worker_count": 1})).await.refused(
        400,
        "INVALID_ARGUMENT",
        "name a `pool`",
    );

    tenant.admin.delete(&cluster.path("/pools/workers")).await.expect(202);
    assert_eq!(
        names(&cluster.await_state("ACTIVE").await),
        ["control-plane-1", "serving-1", "serving-2"]
    );
    assert!(cluster.objects("pods").await.is_empty());
    tenant.admin.delete(&cluster.path("/pools/serving")).await.refused(
        409,
        "CONFLICT",
        "keeps one pool",
    );
    cluster.delete().await;
    tenant.assert_has_no_cluster().await;
}
