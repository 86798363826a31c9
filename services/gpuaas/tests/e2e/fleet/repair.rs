use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use super::{FLEET, KEYS, MACHINES, because, column, machine, of};
use crate::{
    flow::await_exact_usage,
    harness::{Stack, text},
};

#[tokio::test]
async fn a_reported_node_is_replaced_by_another_machine_within_its_quota() {
    let stack = Stack::start(3, "").await;
    let (operator, tenant) =
        (stack.operator().await, stack.onboard("picky", json!({"nodes": 1})).await);
    let report = async |node: &Value| {
        tenant.admin.post(&of(node, "report"), &because("NCCL hangs")).await.expect(202)
    };
    let first = tenant.active_node(json!({"ssh_keys": [KEYS[0]], "labels": {"rank": "0"}})).await;

    // Nothing is wrong with the first machine, so its burn-in clears it.
    let answer = report(&first).await;
    assert!(answer["node"]["billed_until"].is_string(), "{answer}");
    assert_eq!(report(&first).await["replacement"]["node_id"], answer["replacement"]["node_id"]);
    let second = tenant.admin.await_node(&answer["replacement"], "ACTIVE").await;
    assert_eq!((&second["replaces"], &second["labels"]), (&first["node_id"], &first["labels"]));
    assert_eq!(stack.hardware(&second).await["ssh_authorized_keys"], json!([KEYS[0]]));
    assert_eq!(
        tenant.admin.await_node(&first, "RELEASED").await["billed_until"],
        answer["node"]["billed_until"]
    );
    assert_eq!(tenant.quota().await["nodes"]["used"], 1);
    operator.await_machine(&first, "AVAILABLE").await;
    let history = operator.history(&first).await;
    assert_eq!(
        column(&history[3..], "event"),
        ["LEASED", "RETURNED", "SUSPECTED", "ERASED", "BURN_IN_PASSED", "ERASED"]
    );

    // The second is faulty. The first is free again, and still not what the tenant gets.
    stack.break_machine(text(&second["machine_id"]), "xid").await;
    let agent = tenant.admin.until(&of(&second, "agent"), |it| it["problems"][0].is_string()).await;
    assert!(text(&agent["problems"][0]).contains("XID 79"));
    let third = tenant.admin.await_node(&report(&second).await["replacement"], "ACTIVE").await;
    assert!(![&first, &second].iter().any(|node| node["machine_id"] == third["machine_id"]));
    assert!(
        text(&operator.await_machine(&second, "QUARANTINED").await["reason"]).contains("XID 79")
    );
    let counts = operator.items(&format!("{FLEET}/counts")).await.remove(1);
    assert_eq!(
        (&counts["total"]["healthy"], &counts["tenants"]["picky"]["in_repair"]),
        (&json!(2), &json!(1))
    );

    assert_eq!(report(&third).await["replacement"], json!(null));
    tenant.admin.await_node(&third, "RELEASED").await;
    tenant.assert_holds_nothing().await;
}

#[tokio::test]
async fn a_cordon_outlasts_recovery_and_maintenance_is_announced() {
    let stack = Stack::start(1, "").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("warned", json!({})).await);
    let node = tenant.active_node(json!({})).await;
    let cordoned =
        operator.post(&machine(&node, "/cordon"), &because("fan noise")).await.expect(200);
    assert_eq!((&cordoned["state"], &cordoned["cordon"]), (&json!("LEASED"), &json!("fan noise")));

    let window = |seconds| json!({"ends_at": Utc::now() + TimeDelta::seconds(seconds), "reason": "new firmware"});
    operator.put(&machine(&node, "/maintenance"), &window(-1)).await.refused(
        400,
        "INVALID_ARGUMENT",
        "ends_at",
    );
    operator.put(&machine(&node, "/maintenance"), &window(3600)).await.expect(200);
    let shown = tenant.admin.get(&of(&node, "status")).await.expect(200);
    assert_eq!(shown["maintenance"]["reason"], "new firmware");
    operator.delete(&machine(&node, "/maintenance")).await.expect(200);
    let calls = stack.await_webhooks(text(&node["node_id"]), 3).await;
    let alerts = calls
        .iter()
        .filter(|call| call["path"] == "/ccp/webhooks/alerts")
        .map(|call| &call["event"]["data"]);
    let alerts: Vec<_> =
        alerts.map(|it| json!([it["name"], it["status"], it["tenant_id"]])).collect();
    assert_eq!(
        alerts,
        ["FIRING", "RESOLVED"].map(|status| json!(["MaintenanceScheduled", status, "warned"]))
    );

    // A report, a burn-in that passes, a quarantine and its end: none lifts the cordon.
    tenant.admin.post(&of(&node, "report"), &because("slow")).await.expect(202);
    operator.await_machine(&node, "CORDONED").await;
    operator.post(&machine(&node, "/quarantine"), &because("smoke")).await.expect(200);
    operator.post(&machine(&node, "/restore"), &json!({})).await.expect(202);
    operator.await_machine(&node, "CORDONED").await;
    tenant.order(json!({})).await.refused(409, "NO_CAPACITY", "0 available");
    assert_eq!(
        operator.post(&machine(&node, "/uncordon"), &json!({})).await.expect(200)["state"],
        "AVAILABLE"
    );

    assert_eq!(
        operator.put(&machine(&node, "/maintenance"), &window(3)).await.expect(200)["state"],
        "MAINTENANCE"
    );
    operator.await_machine(&node, "AVAILABLE").await;
    let history = operator.history(&node).await;
    assert!(column(&history, "event").ends_with(&[
        "MAINTENANCE_SCHEDULED",
        "MAINTENANCE_ENDED",
        "BURN_IN_PASSED",
        "ERASED"
    ]));
}

#[tokio::test]
async fn a_stuck_lease_is_forced_to_end_and_a_machine_that_cannot_be_erased_is_retired() {
    let stack = Stack::start(1, "").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("stuck", json!({})).await);
    let node = tenant.active_node(json!({})).await;
    operator
        .post(&machine(&node, "/retire"), &because("old"))
        .await
        .refused(409, "CONFLICT", "leased");
    operator.post(&machine(&node, "/cordon"), &because("doubtful")).await.expect(200);
    stack.break_machine(text(&node["machine_id"]), "erase").await;
    let outage = stack.take_down("network-manager");
    tenant.admin.release(&node, json!({})).await.expect(202);
    tenant.admin.until(&of(&node, "status"), |it| it["phase"] == "DETACHING").await;

    tenant.admin.post(&of(&node, "force-end"), &because("mine")).await.expect(403);
    operator.post(&of(&node, "force-end"), &because("the fabric is away")).await.expect(202);
    await_exact_usage(&tenant, &tenant.admin.await_node(&node, "RELEASED").await).await;
    tenant.assert_holds_nothing().await;
    assert!(
        text(&operator.await_machine(&node, "QUARANTINED").await["reason"])
            .contains("the fabric is away")
    );
    let entries = operator.await_audit("ForceEndNode", 2).await;
    let entry = entries.iter().find(|entry| entry["result"] == "OK").unwrap();
    assert_eq!(
        (&entry["target"]["node_id"], &entry["details"]["reason"]),
        (&node["node_id"], &json!("the fabric is away"))
    );

    outage.end().await;
    operator.until(&machine(&node, ""), |it| it["phase"] == "QUARANTINED").await;
    assert_eq!(column(&tenant.admin.items(&of(&node, "erasures")).await, "result"), ["FAILED"]);
    operator.post(&machine(&node, "/retire"), &because("old")).await.refused(
        409,
        "CONFLICT",
        "not erased",
    );
    let shredded = json!({"reason": "shredded", "disks_destroyed": true});
    assert_eq!(
        operator.post(&machine(&node, "/retire"), &shredded).await.expect(202)["state"],
        "RETIRED"
    );
    let erasures = tenant.admin.items(&of(&node, "erasures")).await;
    assert_eq!(column(&erasures, "method"), ["SECURE_ERASE_OR_ZERO_FILL", "DISKS_DESTROYED"]);
    operator
        .post(&machine(&node, "/restore"), &json!({}))
        .await
        .refused(409, "CONFLICT", "retired");

    // With new disks it comes back, as a new machine would.
    stack.break_machine(text(&node["machine_id"]), "none").await;
    stack
        .sim_post(
            &format!("/machines/{}/maas", text(&node["machine_id"])),
            json!({"action": "release"}),
        )
        .await;
    let cabling = stack.sim("/cabling").await["items"][0].take();
    let imported = operator.post(super::sheets::IMPORT, &json!([cabling])).await.expect(200);
    assert_eq!(
        (&imported["added"], &imported["retired"]),
        (&json!([]), &json!([node["machine_id"]]))
    );
    operator.post(MACHINES, &json!({"machines": [cabling]})).await.expect(202);
    operator.await_machine(&node, "CORDONED").await;
    crate::flow::assert_clean(&stack.hardware(&node).await);
}

#[tokio::test]
async fn a_machine_that_never_powers_off_can_still_be_retired() {
    let stack = Stack::start(1, "baremetal-manager.deadlines.other = '8s'").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("dead-bmc", json!({})).await);
    let node = tenant.active_node(json!({})).await;
    stack.break_device("maas", "down").await;
    tenant.admin.post(&of(&node, "reinstall"), &json!({})).await.expect(202);
    let kept = tenant.admin.until(&of(&node, "status"), |it| it["operation_error"] != "").await;
    assert_eq!(kept["state"], "ACTIVE");
    assert_eq!(tenant.admin.get(&of(&node, "agent")).await.expect(200)["connected"], true);

    tenant.release(&node).await;
    operator
        .until(&machine(&node, ""), |it| {
            it["phase"] == "STARTING_ERASE" && it["state"] == "QUARANTINED"
        })
        .await;
    let shredded = json!({"reason": "dead", "disks_destroyed": true});
    assert_eq!(
        operator.post(&machine(&node, "/retire"), &shredded).await.expect(202)["state"],
        "RETIRED"
    );
}
