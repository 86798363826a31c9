//! What a fatal alert sets off. The demo and the interop suite begin at a real Prometheus.

use serde_json::{Value, json};

use crate::harness::{
    Api, Site, Stack, Tenant,
    alerts::{alert, fatal, resolved},
    cluster::names,
    eventually, text,
};

const MACHINES: &str = "/api/baremetal-manager/machines";

async fn await_response(tenant: &Tenant, node: &Value, response: impl Into<Value>) -> Value {
    let (path, response) =
        (format!("/api/baremetal-manager/{}/status", text(&node["node_id"])), response.into());
    tenant.admin.until(&path, |node| node["incident"]["response"] == response).await
}

async fn await_history(operator: &Api, node: &Value, event: &str, times: usize) {
    let path = format!("{MACHINES}/{}/history", text(&node["machine_id"]));
    operator.until(&path, |history| history.to_string().matches(event).count() == times).await;
}

fn outages(tenant: &Tenant) -> String {
    format!("/api/metering/ledger/{}/outages", tenant.id)
}

#[tokio::test]
async fn a_node_is_replaced_only_if_its_tenant_opts_in_and_a_confirmed_fault_is_credited() {
    let stack = Stack::start(2, "").await;
    let (operator, intake) = (stack.operator().await, stack.intake().await);
    let tenant = stack.onboard("acme", json!({"nodes": 1})).await;
    let node = tenant.active_node(json!({"labels": {"job": "train"}})).await;
    stack.break_machine(text(&node["machine_id"]), "xid").await;

    // An application's fault only notifies, and a fatal one that passes leaves the node alone.
    let passing = fatal(&node);
    intake.send(&[alert("GpuApplicationXid", &node, Value::Null), passing.clone()]).await.unwrap();
    let first = await_response(&tenant, &node, "NOTIFIED").await;
    assert_eq!(first["incident"]["reason"], "GpuFatalXid");
    intake.send(&[resolved(&passing)]).await.unwrap();
    assert_eq!(await_response(&tenant, &node, Value::Null).await["state"], "ACTIVE");

    intake.send(&[fatal(&node)]).await.unwrap();
    let second = await_response(&tenant, &node, "NOTIFIED").await;
    let opt_in = format!("/api/baremetal-manager/{}/auto-replace", text(&node["node_id"]));
    tenant.admin.put(&opt_in, &json!({"auto_replace": true})).await.expect(200);
    let ended = tenant.admin.await_node(&node, "RELEASED").await;
    assert!(ended["progress"].to_string().contains("DRAINING"));
    let successor =
        tenant.admin.await_node(&json!({"node_id": ended["replaced_by"]}), "ACTIVE").await;
    assert_ne!(successor["machine_id"], node["machine_id"]);
    assert_eq!((&successor["labels"], &successor["auto_replace"]), (&node["labels"], &json!(true)));
    assert_eq!(tenant.quota().await["nodes"]["used"], 1);

    assert!(text(&operator.await_machine(&node, "QUARANTINED").await["reason"]).contains("XID 79"));
    let credited =
        tenant.admin.until(&outages(&tenant), |it| it["items"][1].is_object()).await["items"]
            .take();
    assert_eq!(credited[0]["from"], first["incident"]["since"]);
    assert!(text(&credited[0]["to"]) <= text(&credited[1]["from"]));
    assert_eq!(
        (&credited[1]["from"], &credited[1]["to"]),
        (&second["incident"]["since"], &ended["billed_until"])
    );
    stack.await_events("/webhooks/alerts", |event| event["data"]["name"] == "OutageCredited").await;

    // With no machine to move to, the tenant keeps what it has.
    intake.send(&[fatal(&successor)]).await.unwrap();
    assert_eq!(await_response(&tenant, &successor, "AWAITING_MACHINE").await["state"], "ACTIVE");
    tenant.release(&successor).await;
    tenant.assert_holds_nothing().await;
}

#[tokio::test]
async fn faked_faults_earn_nothing_and_neither_they_nor_a_bad_rule_drain_the_fleet() {
    let caps = "baremetal-manager.healing = { fleet_cap = 2, tenant_cap = 1, retry = '200ms' }";
    let stack = Stack::start(8, caps).await;
    let (operator, intake, tenant) =
        (stack.operator().await, stack.intake().await, stack.onboard("faker", json!({})).await);
    let opted_in = || tenant.active_node(json!({"auto_replace": true}));
    let (first, second) = tokio::join!(opted_in(), opted_in());

    intake.send(&[fatal(&first)]).await.unwrap();
    assert_ne!(tenant.admin.await_node(&first, "RELEASED").await["replaced_by"], "");
    intake.send(&[fatal(&second)]).await.unwrap();
    assert_eq!(await_response(&tenant, &second, "WITHHELD").await["state"], "ACTIVE");
    await_history(&operator, &first, "BURN_IN_PASSED", 2).await;
    operator.await_machine(&first, "AVAILABLE").await;
    assert_eq!(tenant.admin.items(&outages(&tenant)).await.len(), 0);
    assert!(
        stack
            .metrics("baremetal-manager")
            .await
            .contains(r#"gpuaas_incidents{response="WITHHELD"} 1"#)
    );

    let idle = operator.items(&format!("{MACHINES}?state=AVAILABLE&flavor=h100-8")).await;
    let idle =
        Vec::from_iter(idle.iter().map(|machine| json!({"machine_id": machine["machine_id"]})));
    intake.send(&Vec::from_iter(idle.iter().map(fatal))).await.unwrap();
    let last = idle.last().unwrap();
    operator
        .until(&format!("{MACHINES}/{}", text(&last["machine_id"])), |it| it["tested_at"].is_null())
        .await;
    assert_eq!(operator.await_machine(&idle[0], "QUARANTINED").await["reason"], "GpuFatalXid");
    assert_eq!(operator.available("h100-8").await, idle.len() - 1);

    // Those past the cap are tested at the next survey, which finds those that are really broken.
    stack.break_machine(text(&idle[1]["machine_id"]), "xid").await;
    stack.break_machine(text(&idle[2]["machine_id"]), "xid").await;
    operator.post("/api/baremetal-manager/survey", &json!({})).await.expect(202);
    let retested = |list: &Value| list["items"].as_array().unwrap().len() >= 2;
    operator.until(&format!("{MACHINES}?state=QUARANTINED"), retested).await;
}

#[tokio::test]
async fn idle_machines_are_retested_but_not_those_that_are_reserved() {
    let settings = "baremetal-manager.fleet = { retest_after = '1s', retests_at_once = 100, survey_interval = '1h' }";
    let stack = Stack::start(3, settings).await;
    let (operator, _) = (stack.operator().await, stack.onboard("acme", json!({})).await);
    operator
        .put("/api/baremetal-manager/reservations/acme/h100-8", &json!({"count": 1}))
        .await
        .expect(200);
    let machines = format!("{MACHINES}?flavor=h100-8");
    for machine in operator.items(&machines).await {
        stack.break_machine(text(&machine["machine_id"]), "xid").await;
    }
    let count = async |state| operator.items(&format!("{machines}&state={state}")).await.len();
    eventually("the retests", || async {
        operator.post("/api/baremetal-manager/survey", &json!({})).await.expect(202);
        (count("QUARANTINED").await == 2).then_some(())
    })
    .await;
    assert_eq!(count("AVAILABLE").await, 1);
}

#[tokio::test]
async fn a_cluster_that_has_opted_out_is_degraded_until_it_opts_in() {
    let site = Site::shared().await;
    let tenant = site.onboard("hesitant", json!({})).await;
    let cluster =
        tenant.active_cluster(&site, json!({"worker_count": 1, "auto_replace": false})).await;
    site.intake().await.send(&[fatal(&cluster.node("workers-1").await)]).await.unwrap();
    assert_eq!(cluster.await_state("DEGRADED").await["reason"], "workers-1: GpuFatalXid");

    tenant
        .admin
        .put(&cluster.path("/auto-replace"), &json!({"auto_replace": true}))
        .await
        .expect(200);
    assert_eq!(names(&cluster.await_state("ACTIVE").await), ["control-plane-1", "workers-2"]);
    cluster.delete().await;
    tenant.assert_holds_nothing().await;
}

#[tokio::test]
async fn an_older_alert_costs_no_node_and_another_fault_earns_no_credit() {
    let stack = Stack::start(2, "").await;
    let (operator, intake) = (stack.operator().await, stack.intake().await);
    let tenant = stack.onboard("acme", json!({})).await;
    let node = tenant.active_node(json!({"auto_replace": true})).await;

    let mut older = fatal(&json!({"machine_id": node["machine_id"]}));
    older["startsAt"] = json!(chrono::Utc::now() - chrono::TimeDelta::hours(1));
    intake.send(&[older]).await.unwrap();
    await_history(&operator, &node, "SUSPECTED", 1).await;
    assert_eq!(await_response(&tenant, &node, Value::Null).await["state"], "ACTIVE");

    stack.break_machine(text(&node["machine_id"]), "ib_down").await;
    intake.send(&[fatal(&node)]).await.unwrap();
    assert!(
        text(&operator.await_machine(&node, "QUARANTINED").await["reason"]).contains("InfiniBand")
    );
    // Metering hears of this release after anything that the burn-in told it.
    let ended = tenant.admin.await_node(&node, "RELEASED").await;
    let successor = json!({"node_id": ended["replaced_by"]});
    tenant.release(&tenant.admin.await_node(&successor, "ACTIVE").await).await;
    tenant.assert_holds_nothing().await;
    assert_eq!(tenant.admin.items(&outages(&tenant)).await.len(), 0);
}
