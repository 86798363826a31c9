use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::onboard;
use crate::harness::{cluster::CLUSTERS, text};

#[tokio::test]
async fn a_kubeconfig_matches_its_callers_role_and_is_audited() {
    let (site, tenant) = onboard("keyed", json!({})).await;
    let cluster = tenant.new_cluster(&site, json!({"worker_count": 1})).await;
    cluster.await_state("ACTIVE").await;
    let caller = async |role: &str| {
        site.caller(
            "keyed",
            json!({"sub": role, "domain_id": "keyed", "project_id": "main", "roles": [role]}),
        )
        .await
    };
    let (viewer, deployer) = (caller("Cell Viewer").await, caller("Cell Container Admin").await);
    let (path, sealed) = (cluster.path("/kubeconfig"), cluster.path("/admin-kubeconfig"));
    let is_for = |reply: &Value, access: &str, namespace: &str| {
        reply["access"] == access && text(&reply["kubeconfig"]).contains(namespace)
    };

    let short = deployer.post(&path, &json!({"ttl_seconds": 600})).await.expect(200);
    assert!(is_for(&short, "ADMIN", "gpuaas-admins"), "{short}");
    assert!((1..=600).contains(
        &(text(&short["expires_at"]).parse::<DateTime<Utc>>().unwrap() - Utc::now()).num_seconds()
    ));
    assert!(is_for(&viewer.post(&path, &json!({})).await.expect(200), "VIEWER", "gpuaas-viewers"));
    assert!(is_for(
        &deployer.post(&path, &json!({"access": "VIEWER"})).await.expect(200),
        "VIEWER",
        "gpuaas-viewers"
    ));
    viewer.post(&path, &json!({"access": "ADMIN"})).await.refused(
        403,
        "FORBIDDEN",
        "kubernetes.manage",
    );
    deployer.post(&path, &json!({"ttl_seconds": 86_400})).await.refused(
        400,
        "INVALID_ARGUMENT",
        "ttl_seconds",
    );
    deployer.post(&sealed, &json!({})).await.refused(403, "FORBIDDEN", "clusters.unseal");
    deployer.post(CLUSTERS, &tenant.cluster_body(json!({"kind": "SLURM"}))).await.refused(
        403,
        "FORBIDDEN",
        "slurm.manage",
    );

    // The sealed one is the way in while the agent is down.
    cluster.sim_post("/faults", json!({"kind": "agent"})).await;
    let silent = cluster.await_state("DEGRADED").await;
    assert_eq!(
        (&silent["reason"], &silent["addons"][0]["state"]),
        (&json!("the cluster agent is silent"), &json!("UNKNOWN"))
    );
    viewer.post(&path, &json!({})).await.refused(503, "UNAVAILABLE", "agent is silent");
    assert!(is_for(
        &tenant.admin.post(&sealed, &json!({})).await.expect(200),
        "ADMIN",
        "sim-admin-"
    ));
    cluster.sim_post("/faults", json!({"kind": "none"})).await;
    cluster.await_state("ACTIVE").await;

    for (action, count) in [("CreateKubeconfig", 3), ("UnsealKubeconfig", 1)] {
        let records = format!("/api/audit/records?tenant_id=keyed&action={action}");
        let of_it = |record: &&Value| {
            record["entry"]["target"]["cluster_id"] == cluster.id
                && record["entry"]["result"] == "OK"
        };
        tenant
            .admin
            .until(&records, |it| {
                it["items"].as_array().unwrap().iter().filter(of_it).count() == count
            })
            .await;
    }
    cluster.delete().await;
    tenant.admin.post(&sealed, &json!({})).await.refused(409, "CONFLICT", "deleted");
}
