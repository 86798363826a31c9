//! Repeats, upgrades, snapshots, and the ends that nobody asks for.

use aws_lc_rs::digest::{SHA256, digest};
use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::onboard;
use crate::harness::{
    cluster::{CLUSTERS, member, names},
    text,
};

#[tokio::test]
async fn a_repeated_request_builds_one_cluster() {
    let (site, tenant) = onboard("stutterer", json!({})).await;
    let (portal, body) = (
        tenant.admin.with("x-correlation-id", "one-click"),
        tenant.cluster_body(json!({"worker_count": 1})),
    );
    let answers = futures::future::join_all((0..4).map(|_| portal.post(CLUSTERS, &body))).await;
    let first = answers[0].expect(202);
    assert!(answers.iter().all(|answer| answer.expect(202) == first));
    assert_eq!(tenant.nodes().await.len(), 2);
    tenant.admin.post(CLUSTERS, &body).await.refused(409, "CONFLICT", "named train");

    // Both the key and the name last only as long as the cluster.
    tenant.cluster(&site, &first).delete().await;
    let second = portal.post(CLUSTERS, &body).await.expect(202);
    assert_ne!(second["cluster_id"], first["cluster_id"]);
    tenant.cluster(&site, &second).delete().await;
    tenant.assert_has_no_cluster().await;
}

#[tokio::test]
async fn an_upgrade_rolls_through_one_minor_version() {
    let (site, tenant) = onboard("upgrader", json!({})).await;
    let cluster = tenant
        .active_cluster(&site, json!({"control_plane_count": 3, "kubernetes_version": "v1.32"}))
        .await;
    let to = |version: &str| json!({"kubernetes_version": version, "drain_seconds": 1});
    cluster.post("/upgrade", to("1.34")).await.refused(
        400,
        "INVALID_ARGUMENT",
        "skips a minor version",
    );

    cluster.run_pod("stubborn", "workers-2", 8, true).await;
    let stopped = cluster.change("/upgrade", to("1.33")).await;
    assert!(text(&stopped["operation_error"]).contains("default/stubborn"), "{stopped:#}");
    let versions = |cluster: &Value| {
        Vec::from_iter(
            names(cluster).iter().map(|it| member(cluster, it)["kubelet_version"].clone()),
        )
    };
    assert_eq!(versions(&stopped), ["v1.33.4", "v1.33.4", "v1.33.4", "v1.33.4", "v1.32.9"]);
    cluster.post("/upgrade", to("1.34")).await.refused(400, "INVALID_ARGUMENT", "to 1.33 first");
    cluster.post("/upgrade", to("1.32")).await.refused(400, "INVALID_ARGUMENT", "older");

    cluster.guard("stubborn", false).await;
    let done = cluster.change("/upgrade", json!({"kubernetes_version": "1.33"})).await;
    assert_eq!(
        (versions(&done), &done["operation_error"]),
        (vec![json!("v1.33.4"); 5], &json!(""))
    );
    assert_eq!(
        cluster.history(&["upgrade"]).await,
        Vec::from_iter(names(&done).iter().map(|it| format!("upgrade {it}")))
    );
    cluster.until(|it| it["gpus_available"] == 16).await;

    let grown = cluster.change("/scale", json!({"worker_count": 3})).await;
    assert_eq!(member(&grown, "workers-3")["kubelet_version"], "v1.33.4");
    cluster.delete().await;
}

#[tokio::test]
async fn a_snapshot_is_sealed_and_outlasts_its_cluster() {
    let (site, tenant) = onboard("archivist", json!({})).await;
    let cluster = tenant.active_cluster(&site, json!({"worker_count": 1})).await;
    let listed = async |count: usize| {
        let is_done = |it: &Value| {
            it["items"].as_array().unwrap().len() == count
                && text(&it["next_at"]).parse::<DateTime<Utc>>().unwrap() > Utc::now()
        };
        tenant.admin.until(&cluster.path("/snapshots"), is_done).await
    };
    let first = listed(1).await;
    let at = |time: &Value| text(time).parse::<DateTime<Utc>>().unwrap();
    assert_eq!(
        ((at(&first["next_at"]) - at(&first["items"][0]["taken_at"])).num_minutes() + 30) / 60,
        6
    );

    // Together they fill more than one chunk.
    for name in ["one", "two"] {
        let (metadata, data) = (
            json!({"name": name, "namespace": "default"}),
            json!({"text": "tell-tale ".repeat(60_000)}),
        );
        cluster.sim_post("/apply", json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})).await;
    }
    cluster.post("/snapshots", json!({})).await.expect(202);
    cluster.post("/snapshots", json!({})).await.refused(429, "RATE_LIMITED", "10 minutes");
    let snapshot = listed(2).await["items"][1].take();
    cluster.delete().await;

    let id = text(&snapshot["snapshot_id"]);
    let stored =
        site.inner.read(format!("snapshots/etcd/archivist/{}/{id}.sealed", cluster.id)).unwrap();
    assert!(stored.lines().count() == 2 && !stored.contains("tell-tale"));
    let file = cluster.post(&format!("/snapshots/{id}/download"), json!({})).await;
    assert_eq!(file.text.matches("tell-tale").count(), 120_000);
    assert_eq!(hex::encode(digest(&SHA256, file.text.as_bytes())), snapshot["sha256"]);
}

#[tokio::test]
async fn a_cluster_ends_with_its_project_or_its_credit() {
    let (site, tenant) = onboard("leaver", json!({})).await;
    let (doomed, unpaid) = tokio::join!(
        tenant.active_cluster(&site, json!({"project_id": "other", "worker_count": 1})),
        tenant.active_cluster(&site, json!({"worker_count": 1})),
    );
    let project = "/api/tenants/leaver/projects/other";
    tenant.admin.delete(project).await.expect(409);
    assert!(tenant.admin.delete(&format!("{project}?cascade=true")).await.is_success());
    doomed.await_state("RELEASED").await;
    assert_eq!(unpaid.read().await["state"], "ACTIVE");

    let terms = json!({"action": "RELEASE", "grace_seconds": 1});
    site.operator().await.put("/api/metering/prepaid/leaver", &terms).await.expect(200);
    assert_eq!(
        unpaid.await_state("RELEASED").await["reason"],
        "its budget or prepaid credit was used up"
    );
    tenant.assert_has_no_cluster().await;
}
