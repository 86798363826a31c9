//! What keeps one tenant's machine from the next.

use serde_json::{Value, json};

use crate::{
    flow::assert_clean,
    harness::{Stack, eventually, text},
};

const MACHINES: &str = "/api/baremetal-manager/machines";

#[tokio::test]
async fn an_erase_that_ended_unseen_is_done_again() {
    let slow = "simulator.delays.erase = '2s'\nbaremetal-manager.deadlines.unwatched_erase = '2s'";
    let stack = Stack::start(1, slow).await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("unseen", json!({})).await);
    let node = tenant.active_node(json!({})).await;
    tenant.admin.release(&node, json!({})).await.expect(202);
    let machine = format!("{MACHINES}/{}", text(&node["machine_id"]));
    eventually("the erase to begin", || async {
        (operator.get(&machine).await.expect(200)["phase"] == "ERASING").then_some(())
    })
    .await;
    stack.sim_post("/devices/maas/faults", json!({"kind": "down", "seconds": 3})).await;

    let machine = operator.await_machine(&node, "AVAILABLE").await;
    let history = machine["progress"]["history"].as_array().unwrap();
    assert!(history.iter().filter(|it| it["phase"] == "ERASING").count() >= 2, "{machine}");
    assert_clean(&stack.hardware(&node).await);
}

#[tokio::test]
async fn access_ends_even_while_maas_is_down() {
    let stack = Stack::start(1, "").await;
    let tenant = stack.onboard("lingering", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    stack.break_device("maas", "down").await;
    tenant.admin.release(&node, json!({})).await.expect(202);

    let cut_off =
        |it: &Value| json!([it["vlans"], it["pkeys"], it["nodemap"]]) == json!([[], [], null]);
    let hardware = eventually("the walls to close", || async {
        Some(stack.hardware(&node).await).filter(cut_off)
    });
    assert_eq!(hardware.await["powered"], true);
    assert_eq!(tenant.admin.available("h100-8").await, 0);
}

#[tokio::test]
async fn a_miscabled_machine_is_quarantined_and_can_be_corrected() {
    let stack = Stack::start(1, "").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("typo", json!({})).await);
    let right = stack.sim("/cabling").await["items"][0].take();
    let mut wrong = right.clone();
    wrong["ib_guids"][0] = json!("00000000deadbeef");
    let register =
        async |machine: &Value| operator.post(MACHINES, &json!({"machines": [machine]})).await;
    let node = tenant.active_node(json!({})).await;
    register(&wrong).await.refused(409, "CONFLICT", "in service");
    tenant.release(&node).await;

    register(&wrong).await.expect(202);
    let machine = operator.await_machine(&right, "QUARANTINED").await;
    assert!(text(&machine["reason"]).contains("00000000deadbeef"), "{machine}");

    register(&right).await.expect(202);
    let restore = format!("{MACHINES}/{}/restore", text(&right["machine_id"]));
    operator.post(&restore, &json!({})).await.expect(202);
    operator.await_machine(&right, "AVAILABLE").await;
    assert_eq!(tenant.active_node(json!({})).await["machine_id"], right["machine_id"]);
}

#[tokio::test]
async fn a_link_that_dies_after_the_burn_in_quarantines_the_machine() {
    let stack = Stack::start(1, "baremetal-manager.deadlines.link = '1s'").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("unplugged", json!({})).await);
    stack.break_machine("m00004", "ib_down").await;
    let node = tenant.admin.await_node(&tenant.order(json!({})).await.expect(202), "FAILED").await;
    assert!(text(&node["reason"]).contains("0002c90301000020"), "{node}");
    operator.await_machine(&node, "QUARANTINED").await;
}
