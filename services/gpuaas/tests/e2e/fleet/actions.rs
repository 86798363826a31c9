use serde_json::{Value, json};

use super::{KEYS, column, of};
use crate::{
    flow::await_exact_usage,
    harness::{Site, Stack, text},
};

#[tokio::test]
async fn a_node_is_switched_reinstalled_and_protected_within_one_bill() {
    let site = Site::shared().await;
    let tenant = site.onboard("hands-on", json!({})).await;
    let (admin, node) = (
        &tenant.admin,
        tenant.active_node(json!({"ssh_keys": [KEYS[0]], "protected": true})).await,
    );
    let act = async |action: &str, body: Value| {
        admin.post(&of(&node, action), &body).await.expect(202);
        let done = admin.until(&of(&node, "status"), |it| it["operation"] == "NONE").await;
        assert_eq!(
            json!([done["state"], done["operation_error"], done["active_at"]]),
            json!(["ACTIVE", "", node["active_at"]])
        );
        (done, site.hardware(&node).await)
    };

    let (off, hardware) = act("power-off", json!({})).await;
    assert_eq!((&off["powered_off"], &hardware["powered"]), (&json!(true), &json!(false)));
    admin.post(&of(&node, "terminal"), &json!({})).await.refused(409, "CONFLICT", "switched off");
    admin.until(&of(&node, "agent"), |agent| agent["connected"] == false).await;
    assert_eq!(act("power-on", json!({})).await.1["boots"], 2);
    assert_eq!(act("reboot", json!({})).await.1["boots"], 3);
    admin.await_agent(&node).await;
    let log = admin.get(&of(&node, "boot-log")).await.expect(200);
    assert!(text(&log["boot"]).contains("boot 3") && log["installation"] != "", "{log}");

    for (action, body) in
        [("release", json!({})), ("reinstall", json!({})), ("report", json!({"reason": "slow"}))]
    {
        admin.post(&of(&node, action), &body).await.refused(409, "CONFLICT", "protected");
    }
    admin.put(&of(&node, "protection"), &json!({"protected": false})).await.expect(200);
    let old_identity = site.hardware(&node).await["agent_state"].take();
    let (fresh, hardware) = act("reinstall", json!({"ssh_keys": [KEYS[1]]})).await;
    assert_eq!(
        (&fresh["addresses"], &fresh["machine_id"]),
        (&node["addresses"], &node["machine_id"])
    );
    assert_eq!(
        (&hardware["boots"], &hardware["ssh_authorized_keys"]),
        (&json!(1), &json!([KEYS[1]]))
    );
    assert_ne!(hardware["agent_state"], old_identity);
    assert_eq!(hardware["pkeys"].as_array().unwrap().len(), 1);

    assert_eq!(admin.items(&of(&node, "erasures")).await.len(), 0);
    await_exact_usage(&tenant, &tenant.release(&node).await).await;
    let erasures =
        admin.until(&of(&node, "erasures"), |it| it["items"][0]["result"] == "ERASED").await;
    let [erasure] = &erasures["items"].as_array().unwrap()[..] else { panic!("{erasures}") };
    assert_eq!(erasure["method"], "SECURE_ERASE_OR_ZERO_FILL");
    assert!(erasure["started_at"].is_string() && erasure["finished_at"].is_string());
    admin.post(&of(&node, "reboot"), &json!({})).await.refused(409, "CONFLICT", "released");
    admin.get(&of(&node, "boot-log")).await.refused(409, "CONFLICT", "released");
}

#[tokio::test]
async fn a_drain_ends_at_its_deadline_and_an_erase_outlives_its_worker() {
    let overrides = "baremetal-manager = { deadlines.drain = '10m', reconcile.claim = '3s' }";
    let stack = Stack::start(1, overrides).await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("slow", json!({})).await);
    let node = tenant.active_node(json!({})).await;
    stack.break_machine(text(&node["machine_id"]), "no_agent").await;
    stack.sim_post("/delays", json!({"erase": "4s"})).await;
    tenant.admin.release(&node, json!({"drain_seconds": 0})).await.refused(
        400,
        "INVALID_ARGUMENT",
        "drain_seconds",
    );
    assert_eq!(
        tenant.admin.release(&node, json!({"drain_seconds": 1})).await.expect(202)["phase"],
        "DRAINING"
    );

    operator.until(&super::machine(&node, ""), |machine| machine["phase"] == "ERASING").await;
    assert_eq!(column(&tenant.admin.items(&of(&node, "erasures")).await, "result"), ["PENDING"]);
    stack.kill("baremetal-manager", rustix::process::Signal::KILL).await;
    operator.await_machine(&node, "AVAILABLE").await;
    crate::flow::assert_clean(&stack.hardware(&node).await);
    assert_eq!(column(&tenant.admin.items(&of(&node, "erasures")).await, "result"), ["ERASED"]);
}

#[tokio::test]
async fn a_failed_reinstall_keeps_the_lease_and_a_tenant_can_cut_a_drain_short() {
    let stack = Stack::start(2, "baremetal-manager.deadlines.drain = '10m'").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("careful", json!({})).await);
    let node = tenant.active_node(json!({})).await;
    let unknown = json!({"maas_image": "custom/unknown-to-maas"});
    operator.put(&format!("{}/images/refused", super::FLEET), &unknown).await.expect(200);
    for (image, fault, error) in [
        ("refused", "none", "refused to deploy"),
        ("ubuntu-24.04", "deploy", "failed to deploy"),
        ("", "none", ""),
    ] {
        stack.break_machine(text(&node["machine_id"]), fault).await;
        tenant.admin.post(&of(&node, "reinstall"), &json!({"os_image": image})).await.expect(202);
        let done = tenant.admin.until(&of(&node, "status"), |it| it["operation"] == "NONE").await;
        assert!(
            text(&done["reason"]).contains(error) && done["reason"] == done["operation_error"],
            "{done}"
        );
        assert_eq!((&done["state"], &done["machine_id"]), (&json!("ACTIVE"), &node["machine_id"]));
        assert_eq!(stack.hardware(&node).await["disk_dirty"], true);
        assert_eq!(operator.survey().await["drifted"], 0);
    }
    tenant.admin.await_agent(&node).await;

    let other = tenant.active_node(json!({})).await;
    for (node, cut) in [(node, json!({"drain": false})), (other, json!({"drain_seconds": 1}))] {
        stack.break_machine(text(&node["machine_id"]), "no_agent").await;
        tenant.admin.until(&of(&node, "agent"), |agent| agent["connected"] == false).await;
        for repeat in [json!({"drain": true}), json!({})] {
            assert_eq!(tenant.admin.release(&node, repeat).await.expect(202)["phase"], "DRAINING");
        }
        tenant.admin.release(&node, cut).await.expect(202);
        tenant.admin.await_node(&node, "RELEASED").await;
    }
}
