//! Machines, devices and processes that fail.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    flow::{assert_clean, await_exact_usage},
    harness::{Stack, Tenant, eventually, text},
};

const GPU_MACHINES: [&str; 4] = ["m00004", "m00005", "m00006", "m00007"];
const QUARANTINED: &str = "/api/baremetal-manager/machines?state=quarantined";

async fn assert_failed_for_free(
    stack: &Stack,
    tenant: &Tenant,
    order: &Value,
    cause: &str,
) -> Value {
    let node = tenant.admin.await_node(order, "FAILED").await;
    assert!(text(&node["reason"]).contains(cause), "{node}");
    assert_eq!((&node["active_at"], &node["billed_until"]), (&json!(null), &json!(null)));
    tenant.assert_holds_nothing().await;
    let webhooks = stack.await_webhooks(text(&node["node_id"]), 1).await;
    assert_eq!(webhooks[0]["event"]["data"]["state"], "FAILED");
    assert_eq!(text(&tenant.usage().await["totals"]["gpu_hours"]).parse(), Ok(0.0));
    node
}

#[tokio::test]
async fn a_node_tries_two_substitutes_and_then_fails_unbilled() {
    let stack = Stack::start(4, "").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("unlucky", json!({})).await);
    for machine_id in GPU_MACHINES {
        stack.break_machine(machine_id, "deploy").await;
    }
    let order = tenant.order(json!({})).await.expect(202);
    assert_failed_for_free(&stack, &tenant, &order, "failed to deploy").await;
    assert_eq!(operator.items(QUARANTINED).await.len(), 3);

    let order = tenant.order(json!({})).await.expect(202);
    assert_failed_for_free(&stack, &tenant, &order, "no substitute is free").await;
    tenant.order(json!({})).await.refused(409, "NO_CAPACITY", "0 available");

    // Repaired machines return. The next order meets one with a GPU missing, and moves on.
    for machine_id in &GPU_MACHINES[..2] {
        stack.break_machine(machine_id, "none").await;
        let restore = format!("/api/baremetal-manager/machines/{machine_id}/restore");
        operator.post(&restore, &json!({})).await.expect(202);
        operator.await_machine(&json!({"machine_id": machine_id}), "AVAILABLE").await;
    }
    stack.break_device("maas", "down").await;
    let order = tenant.order(json!({})).await.expect(202);
    let first = &order["nodes"][0];
    stack.break_machine(text(&first["machine_id"]), "gpu_missing").await;
    stack.break_device("maas", "none").await;
    let node = tenant.admin.await_node(&order, "ACTIVE").await;
    assert_ne!(node["machine_id"], first["machine_id"]);
    let blamed = operator.await_machine(first, "QUARANTINED").await;
    assert!(text(&blamed["reason"]).contains("7 H100 GPUs"), "{blamed}");
}

#[tokio::test]
async fn a_machine_that_fails_to_erase_is_not_offered_again() {
    let stack = Stack::start(1, "").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("messy", json!({})).await);
    let node = tenant.active_node(json!({})).await;
    let machine_id = text(&node["machine_id"]);
    stack.break_machine(machine_id, "erase").await;
    tenant.release(&node).await;

    let machine = operator.await_machine(&node, "QUARANTINED").await;
    assert!(text(&machine["reason"]).contains("erase failed"), "{machine}");
    let hardware = stack.hardware(&node).await;
    assert_eq!((&hardware["disk_dirty"], &hardware["vlans"]), (&json!(true), &json!([])));
    tenant.order(json!({})).await.refused(409, "NO_CAPACITY", "0 available");
    tenant.assert_holds_nothing().await;

    stack.break_machine(machine_id, "none").await;
    let restore = format!("/api/baremetal-manager/machines/{machine_id}/restore");
    operator.post(&restore, &json!({})).await.expect(202);
    operator.await_machine(&node, "AVAILABLE").await;
    assert_clean(&stack.hardware(&node).await);
}

#[tokio::test]
async fn what_the_tenant_may_have_caused_costs_no_machine() {
    let stack = Stack::start(1, "baremetal-manager.deadlines.enroll = '3s'").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("meddler", json!({})).await);
    for (fault, cause) in [("no_agent", "agent"), ("gpu_missing", "GPUs")] {
        stack.break_machine(GPU_MACHINES[0], fault).await;
        // Long enough for the fault to go with the tenant's data, as the tenant's own doing would.
        stack.sim_post("/delays", json!({"erase": "3s"})).await;
        let order = tenant.order(json!({"user_data": "#!/bin/sh\ntrue"})).await.expect(202);
        tenant.admin.await_node(&order, "FAILED").await;
        stack.break_machine(GPU_MACHINES[0], "none").await;
        let node = assert_failed_for_free(&stack, &tenant, &order, cause).await;
        let machine = operator.await_machine(&node, "AVAILABLE").await;
        let phases = machine["progress"]["history"].as_array().unwrap();
        assert_eq!(phases.iter().rev().nth(5).unwrap()["phase"], "BURNING_IN", "{machine}");
        assert_clean(&stack.hardware(&node).await);
    }
}

#[tokio::test]
async fn a_failed_onboarding_is_torn_down_and_can_be_repeated() {
    let stack = Stack::start(1, "").await;
    let operator = stack.operator().await;
    let devices = async || {
        let lustre = stack.sim("/devices/lustre").await;
        let ndfc = stack.sim("/devices/ndfc").await;
        let ufm = stack.sim("/devices/ufm").await;
        json!([ndfc["vrfs"], ndfc["networks"], ufm, lustre["directories"], lustre["nodemaps"]])
    };
    let before = devices().await;
    let body = json!({"tenant_id": "doomed", "name": "Doomed"});

    for device in ["ufm", "lustre"] {
        stack.break_device(device, "reject").await;
        operator.post("/api/tenants", &body).await.expect(202);
        let tenant = operator.await_state("/api/tenants/doomed", "FAILED").await;
        assert_ne!(tenant["reason"], "");
        assert_eq!(devices().await, before, "after {device} refused");
        stack.break_device(device, "none").await;
    }
    operator.post("/api/tenants", &body).await.expect(202);
    operator.await_state("/api/tenants/doomed", "ACTIVE").await;
    assert_ne!(devices().await, before);
}

#[tokio::test]
async fn webhooks_that_the_portal_missed_are_dead_letters_and_replay_in_order() {
    let quick = "alert-relay.portal = { first_backoff = '10ms', max_backoff = '20ms' }
                 alert-relay.delivery.probe_every = '1h'";
    let stack = Stack::start(1, quick).await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("deaf", json!({})).await);
    stack.break_device("portal", "down").await;
    let dead_letters = |count: usize| {
        let operator = &operator;
        eventually("dead letters", move || async move {
            Some(operator.items("/api/alerts/dead-letters").await)
                .filter(|dead| dead.len() == count)
        })
    };
    let node = tenant.active_node(json!({})).await;
    let dead = dead_letters(1).await;
    assert_eq!((&dead[0]["attempts"], &dead[0]["resource_id"]), (&json!(6), &node["node_id"]));
    tenant.release(&node).await;
    dead_letters(2).await;
    assert_eq!(
        tenant.admin.items("/api/alerts/dead-letters").await.len(),
        0,
        "they are the portal's"
    );

    stack.break_device("portal", "none").await;
    let replay = operator.post("/api/alerts/dead-letters/replay", &json!({})).await;
    assert_eq!(replay.expect(202)["replayed"], 2);
    let webhooks = stack.await_webhooks(text(&node["node_id"]), 2).await;
    let states: Vec<_> =
        webhooks.iter().map(|call| text(&call["event"]["data"]["state"])).collect();
    assert_eq!(states, ["ACTIVE", "RELEASED"]);
    assert_eq!(webhooks[0]["event"]["id"], dead[0]["event_id"]);
}

#[tokio::test]
async fn accepted_work_survives_killed_processes_and_lost_replies() {
    let stack = Stack::start(1, "").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("hardy", json!({})).await);

    stack.break_device("maas", "lose_replies").await;
    let order = tenant.order(json!({})).await.expect(202);
    let status = format!("/api/baremetal-manager/{}/status", text(&order["node_id"]));
    eventually("the node to say why it waits", || async {
        text(&tenant.admin.get(&status).await.expect(200)["reason"]).contains("MAAS").then_some(())
    })
    .await;
    for child in ["baremetal-manager", "mongodb", "redis"] {
        stack.kill(child, Signal::KILL).await;
    }
    stack.break_device("maas", "none").await;
    let node = tenant.admin.await_node(&order, "ACTIVE").await;

    tenant.admin.release(&node, json!({})).await.expect(202);
    for child in ["network-manager", "orbiter-metering", "postgres"] {
        stack.kill(child, Signal::KILL).await;
    }
    let node = tenant.admin.await_node(&node, "RELEASED").await;
    operator.await_machine(&node, "AVAILABLE").await;
    assert_clean(&stack.hardware(&node).await);
    operator.await_state("/api/tenants/hardy", "ACTIVE").await;
    tenant.assert_holds_nothing().await;
    await_exact_usage(&tenant, &node).await;
}
