//! The one shape of a refusal.

use reqwest::Method;
use serde_json::json;

use super::assert_has;
use crate::harness::{Site, Tenant};

#[tokio::test]
async fn each_refusal_is_a_problem_document_with_its_status_and_code() {
    const NOBODYS: &str = "/api/baremetal-manager/019cd72f-2b00-7c1e-8a54-3f6d0b9e41a7/status";
    let site = Site::shared().await;
    let tenant = site.onboard("refused", json!({"nodes": 1000})).await;
    let (admin, operator) = (&tenant.admin, site.operator().await);
    let keyed = admin.with("idempotency-key", "once");
    let projects = "/api/tenants/refused/projects";
    keyed.post(projects, &json!({"project_id": "first"})).await.expect(201);

    let unknown_field = tenant.order(json!({"colour": "red"})).await;
    let no_token = site.portal().get("/api/tenants").await;
    let no_right = admin.post("/api/metering/quota/refused", &json!({"nodes": 1})).await;
    let no_node = admin.get(NOBODYS).await;
    let taken = operator.post("/api/tenants", &json!({"tenant_id": "refused", "name": "B"})).await;
    let sold_out = tenant.order(json!({"count": 1000})).await;
    let reused = keyed.post(projects, &json!({"project_id": "second"})).await;
    let huge = admin.send(Method::POST, Tenant::ALLOCATE, vec![b' '; (1 << 20) + 1]).await;
    let greedy = tenant.order(json!({"count": 1001})).await;

    for (answer, status, code, cause) in [
        (unknown_field, 400, "INVALID_ARGUMENT", "colour"),
        (no_token, 401, "UNAUTHENTICATED", "token"),
        (no_right, 403, "FORBIDDEN", "quota.set"),
        (no_node, 404, "NOT_FOUND", "node"),
        (taken, 409, "CONFLICT", "refused"),
        (sold_out, 409, "NO_CAPACITY", "available"),
        (reused, 409, "IDEMPOTENCY_KEY_REUSED", "Idempotency-Key"),
        (huge, 413, "TOO_LARGE", "MiB"),
        (greedy, 422, "QUOTA_EXCEEDED", "nodes"),
    ] {
        assert_has(&answer.refused(status, code, cause), "type title");
    }
    tenant.assert_holds_nothing().await;
}
