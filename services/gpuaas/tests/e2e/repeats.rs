//! Repeated and racing requests.

use futures::future::join_all;
use serde_json::json;

use crate::harness::{Site, Tenant};

#[tokio::test]
async fn a_key_gets_its_first_answer_again() {
    let site = Site::shared().await;
    let tenant = site.onboard("keyed", json!({"nodes": 0})).await;
    let (keyed, body) = (tenant.admin.with("idempotency-key", "k1"), tenant.body(json!({})));

    // A refusal is not remembered.
    keyed.post(Tenant::ALLOCATE, &body).await.expect(422);
    site.operator().await.post("/api/metering/quota/keyed", &json!({"nodes": 1})).await.expect(200);

    // With room for one node, a twin that reserved its own quota would be refused.
    let twins = join_all((0..8).map(|_| keyed.post(Tenant::ALLOCATE, &body))).await;
    let (first, repeats): (Vec<_>, Vec<_>) =
        (twins.iter().filter(|it| !it.text.contains("IN_PROGRESS")))
            .partition(|answer| answer.header("idempotent-replayed").is_none());
    assert_eq!(first.len(), 1, "{first:?}");
    let order = first[0].expect(202);
    repeats.iter().for_each(|repeat| assert_eq!(repeat.expect(202), order));

    tenant.release(&order).await;
    let late = keyed.post(Tenant::ALLOCATE, &body).await;
    assert_eq!((late.expect(202), late.header("idempotent-replayed")), (order, Some("true")));
    let other = tenant.body(json!({"project_id": "other"}));
    keyed.post(Tenant::ALLOCATE, &other).await.refused(409, "IDEMPOTENCY_KEY_REUSED", "different");
    assert_eq!(tenant.nodes().await.len(), 1);
}

#[tokio::test]
async fn a_repeat_is_authorized_afresh() {
    let site = Site::shared().await;
    let tenant = site.onboard("demoted", json!({})).await;
    let order = async |role: &str| {
        let claims = json!({"sub": "same-person", "domain_id": "demoted", "roles": [role]});
        let caller = site.caller("demoted", claims).await.with("idempotency-key", "k1");
        caller.post(Tenant::ALLOCATE, &tenant.body(json!({}))).await
    };
    let first = order("Tenant Administrator").await.expect(202);
    order("Tenant Viewer").await.expect(403);
    assert_eq!(order("Tenant Administrator").await.expect(202), first);
}

#[tokio::test]
async fn a_correlation_id_is_a_key_while_the_order_lives() {
    let site = Site::shared().await;
    let tenant = site.onboard("unkeyed", json!({})).await;
    let (caller, body) = (tenant.admin.with("x-correlation-id", "c1"), tenant.body(json!({})));
    let first = caller.post(Tenant::ALLOCATE, &body).await.expect(202);
    assert_eq!(caller.post(Tenant::ALLOCATE, &body).await.expect(202), first);

    let other = caller.post(Tenant::ALLOCATE, &tenant.body(json!({"project_id": "other"}))).await;
    assert_ne!(other.expect(202)["node_id"], first["node_id"]);

    tenant.release(&first).await;
    assert_ne!(caller.post(Tenant::ALLOCATE, &body).await.expect(202)["node_id"], first["node_id"]);
    assert_eq!(tenant.nodes().await.len(), 3);
}

#[tokio::test]
async fn racing_orders_never_pass_the_quota() {
    let site = Site::shared().await;
    let tenant = site.onboard("racer", json!({"gpus": 24})).await;
    let answers = join_all((0..24).map(|_| tenant.order(json!({})))).await;
    let count = |status| answers.iter().filter(|answer| answer.status == status).count();
    assert_eq!((count(202), count(422)), (3, 21), "{answers:?}");
    assert_eq!(tenant.quota().await["gpus"], json!({"limit": 24, "used": 24, "level": "CRITICAL"}));

    // Released on their way up, wherever that finds them.
    for node in tenant.nodes().await {
        tenant.release(&node).await;
    }
    tenant.assert_holds_nothing().await;
}
