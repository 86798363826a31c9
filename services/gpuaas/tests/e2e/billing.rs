//! Money, from the portal's side. orbiter-metering's own tests have the arithmetic.

use serde_json::{Value, json};

use crate::harness::{Site, Tenant, eventually, text};

/// Waits until the portal has had these alerts of a tenant, and in this order.
async fn await_alerts(site: &Site, tenant: &Tenant, expected: &[&str]) -> Vec<Value> {
    eventually(&format!("the alerts {expected:?}"), || async {
        let inbox = site.sim("/inbox").await;
        let calls = inbox["items"].as_array().unwrap().iter();
        let calls = calls.filter(|call| call["path"] == "/ccp/webhooks/alerts");
        let mut events: Vec<Value> = calls.map(|it| text(&it["body"]).parse().unwrap()).collect();
        events.retain(|event| event["data"]["tenant_id"] == tenant.id);
        events.dedup();
        let describe = |it: &Value| format!("{} {}", text(&it["type"]), text(&it["data"]["name"]));
        let heard: Vec<_> =
            events.iter().map(|it| describe(it).replace("io.gpuaas.", "")).collect();
        assert!(heard.iter().zip(expected).all(|(heard, due)| heard == due), "{heard:?}");
        (heard.len() >= expected.len()).then_some(events)
    })
    .await
}

#[tokio::test]
async fn a_projects_part_of_the_quota_binds_at_once_and_the_portal_hears_of_it() {
    let site = Site::shared().await;
    let tenant = site.onboard("apportioned", json!({"gpus": 80})).await;
    let part = "/api/metering/quota/apportioned/projects/main";
    tenant.admin.post(part, &json!({"gpus": 88})).await.refused(409, "CONFLICT", "quota of 80");
    tenant.admin.post(part, &json!({"gpus": 8})).await.expect(200);

    let node = tenant.active_node(json!({})).await;
    let refusal = tenant.order(json!({})).await.refused(422, "QUOTA_EXCEEDED", "in project main");
    assert_eq!([&refusal["limit"], &refusal["used"], &refusal["requested"]], [8; 3]);
    tenant.release(&node).await;

    let expected = [
        "alert.firing QuotaWarning",
        "alert.firing QuotaCritical",
        "quota.exceeded QuotaExceeded",
        "alert.resolved QuotaCritical",
        "alert.resolved QuotaWarning",
    ];
    let refused = &await_alerts(&site, &tenant, &expected).await[2];
    assert_eq!(refused["data"]["details"]["resource"], "gpus");
    assert_eq!(refused["correlationid"], refusal["correlation_id"]);
}

#[tokio::test]
async fn spent_credit_blocks_orders_and_releases_nodes_until_it_is_topped_up() {
    let site = Site::shared().await;
    let (tenant, operator) = (site.onboard("prepaid", json!({})).await, site.operator().await);
    let pay = async |amount: &str, reference: &str| {
        let body = json!({"amount": amount, "reference": reference});
        operator.post("/api/metering/ledger/prepaid/top-ups", &body).await.expect(201)
    };
    pay("0.01", "first").await;
    let terms = json!({"action": "RELEASE", "grace_seconds": 1});
    operator.put("/api/metering/prepaid/prepaid", &terms).await.expect(200);

    let node =
        tenant.admin.await_node(&tenant.order(json!({})).await.expect(202), "RELEASED").await;
    assert_eq!(node["reason"], "its budget or prepaid credit was used up");
    let refusal = tenant.order(json!({})).await.expect(409);
    assert_eq!(refusal["reason"], "BUDGET_DEPLETED", "{refusal}");
    tenant.assert_holds_nothing().await;

    pay("1000", "second").await;
    tenant.release(&tenant.active_node(json!({})).await).await;
    let expected = [
        "balance.credited BalanceCredited",
        "alert.firing LowBalance",
        "alert.firing BalanceDepleted",
        "alert.firing NodesReleasing",
        "balance.credited BalanceCredited",
    ];
    await_alerts(&site, &tenant, &expected).await;
}

#[tokio::test]
async fn a_projects_budget_releases_only_its_unprotected_nodes() {
    let site = Site::shared().await;
    let (tenant, operator) = (site.onboard("thrifty", json!({})).await, site.operator().await);
    let (doomed, protected, elsewhere) = tokio::join!(
        tenant.active_node(json!({})),
        tenant.active_node(json!({})),
        tenant.active_node(json!({"project_id": "other"})),
    );
    let protect = async |is: bool| {
        let path = format!("/api/baremetal-manager/{}/protection", text(&protected["node_id"]));
        tenant.admin.put(&path, &json!({"protected": is})).await.expect(200)
    };
    protect(true).await;

    let budget =
        json!({"project_id": "main", "amount": "0.01", "action": "RELEASE", "grace_seconds": 0});
    let path = "/api/metering/budgets/thrifty/lean";
    tenant.admin.put(path, &budget).await.refused(403, "FORBIDDEN", "releases nodes");
    operator.put(path, &budget).await.expect(200);

    tenant.admin.await_node(&doomed, "RELEASED").await;
    let active = tenant.nodes().await.into_iter().filter(|node| node["state"] == "ACTIVE");
    assert_eq!(active.count(), 2);
    protect(false).await;
    tenant.admin.await_node(&protected, "RELEASED").await;
    assert_eq!(tenant.release(&elsewhere).await["reason"], "");
}

#[tokio::test]
async fn a_contract_is_estimated_billed_and_closed() {
    let site = Site::shared().await;
    let (tenant, operator) = (site.onboard("contract", json!({})).await, site.operator().await);
    let estimate = async || {
        let query = "tenant_id=contract&flavor=H100-8&count=3&hours=2&from=2025-02-28";
        tenant.admin.get(&format!("/api/baremetal-manager/estimate?{query}")).await.expect(200)
    };
    assert_eq!(estimate().await["total"], "144.00");

    let card = json!({
        "tenant_id": "contract", "currency": "USD",
        "effective_from": "2025-02-01", "effective_to": "2025-03-01",
        "commitments": [{"flavor": "h100-8", "nodes": 2, "price": "15"}],
    });
    operator.put("/api/metering/rate-cards/contract-2025", &card).await.expect(200);
    let covered = estimate().await;
    assert_eq!([&covered["total"], &covered["additional"]], ["108.00", "48.00"]);

    let february = "/api/metering/statements/contract/2025-02";
    let statement = operator.post(&format!("{february}/close"), &json!({})).await.expect(200);
    assert_eq!([&statement["state"], &statement["total"]], ["CLOSED", "20160.00"]);
    assert_eq!(tenant.admin.get(february).await.expect(200), statement);
    let file =
        tenant.admin.get("/api/metering/export/json?tenant_id=contract&period=2025-02").await;
    assert_eq!(file.expect(200)["items"][0]["entry_id"], statement["lines"][0]["entry_id"]);
    await_alerts(&site, &tenant, &["statement.closed StatementClosed"]).await;
}
