use serde_json::json;

use super::onboard;
use crate::harness::cluster::{CLUSTERS, names};

#[tokio::test]
async fn bad_input_is_refused_by_name_and_takes_nothing() {
    let (_, tenant) = onboard("careless", json!({})).await;
    let network = tenant.admin.items("/api/network-manager/networks").await.remove(0);
    let pool = |name: &str, more: serde_json::Value| {
        let mut pool = json!({"name": name, "flavor": "h100-8", "worker_count": 1});
        pool.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        json!({"pools": [pool]})
    };
    for (fields, cause) in [
        (json!({"control_plane_count": 2}), "control_plane_count: must be 1, 3 or 5"),
        (json!({"control_plane_count": 0}), "control_plane_count"),
        (json!({"control_plane_count": 7}), "control_plane_count"),
        (json!({"worker_count": 0}), "worker_count: must be from 1"),
        (json!({"worker_count": -1}), "worker_count"),
        (json!({"worker_count": 1023, "control_plane_count": 3}), "at most 1024 nodes"),
        (json!({"cluster_name": "Big_Train"}), "cluster_name"),
        (json!({"cluster_name": "a".repeat(64)}), "cluster_name"),
        (json!({"flavor": "tpu"}), "flavor: \"tpu\" is unknown"),
        (json!({"control_plane_flavor": "tpu"}), "control_plane_flavor"),
        (json!({"kubernetes_version": "1.29"}), "the choices are [1.32.9, 1.33.4, 1.34.3]"),
        (
            json!({"pod_subnet": "10.96.0.0/12", "service_subnet": "10.100.0.0/16"}),
            "overlaps service_subnet",
        ),
        (json!({"pod_subnet": network["worker_cidr"]}), "overlaps the nodes' network"),
        (json!({"service_subnet": "10.250.0.0/20"}), "service_subnet: 10.250.0.0/20 overlaps"),
        (json!({"pod_subnet": "172.30.0.0/23"}), "too small for 3 nodes"),
        (json!({"pod_subnet": "172.30.0.1/16"}), "host bits"),
        (json!({"pod_subnet": "everything"}), "not an IPv4 CIDR"),
        (json!({"addons": ["slurm"]}), "addons"),
        (json!({"ssh_keys": ["hello"]}), "ssh_keys[0]"),
        (json!({"kind": "SLURM", "state_volume_id": "absent"}), "state_volume_id"),
        (pool("workers", json!({})), "pools[0].name"),
        (pool("spare", json!({"flavor": "tpu"})), "pools[0].flavor"),
        (pool("spare", json!({"labels": {"node-role.kubernetes.io/gpu": ""}})), "reserved"),
        (pool("spare", json!({"labels": {"team": "a,b=c"}})), "pools[0].labels"),
        (pool("spare", json!({"taints": ["gpu=yes"]})), "KEY=VALUE:EFFECT"),
    ] {
        tenant.order_cluster(fields).await.refused(400, "INVALID_ARGUMENT", cause);
    }
    assert!(tenant.admin.items(CLUSTERS).await.is_empty() && tenant.nodes().await.is_empty());
}

#[tokio::test]
async fn a_shortage_takes_no_node() {
    let (site, tenant) = onboard("pinched", json!({"nodes": 200, "gpus": 24})).await;
    let refusal = tenant.order_cluster(json!({"worker_count": 3})).await.refused(
        422,
        "QUOTA_EXCEEDED",
        "gpus",
    );
    assert_eq!([&refusal["limit"], &refusal["used"], &refusal["requested"]], [24, 0, 32]);
    tenant
        .order_cluster(
            json!({"worker_count": 1, "control_plane_count": 5, "control_plane_flavor": "cpu-32"}),
        )
        .await
        .refused(409, "NO_CAPACITY", "cpu-32");
    assert!(tenant.admin.items(CLUSTERS).await.is_empty() && tenant.nodes().await.is_empty());

    let cluster = tenant
        .active_cluster(&site, json!({"worker_count": 1, "pod_subnet": "172.30.0.0/22"}))
        .await;
    cluster.post("/scale", json!({"worker_count": 3})).await.refused(422, "QUOTA_EXCEEDED", "gpus");
    cluster.post("/scale", json!({"worker_count": 4})).await.refused(
        400,
        "INVALID_ARGUMENT",
        "too small for 5 nodes",
    );
    cluster.post("/scale", json!({})).await.refused(400, "INVALID_ARGUMENT", "worker_count");
    let control_plane = cluster.node("control-plane-1").await["node_id"].take();
    cluster.post("/scale", json!({"remove_node_ids": [control_plane]})).await.refused(
        400,
        "INVALID_ARGUMENT",
        "no worker",
    );
    let after = cluster.read().await;
    assert_eq!(
        (&after["state"], &after["worker_count"], tenant.nodes().await.len()),
        (&json!("ACTIVE"), &json!(1), 2)
    );
    assert_eq!(names(&cluster.change("/scale", json!({"worker_count": 2})).await).len(), 3);

    cluster.delete().await;
    cluster.post("/scale", json!({"worker_count": 1})).await.refused(409, "CONFLICT", "deleted");
    tenant.assert_has_no_cluster().await;
}
