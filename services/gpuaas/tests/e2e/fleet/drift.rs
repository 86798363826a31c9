use serde_json::{Value, json};

use super::{MACHINES, column, machine};
use crate::{
    flow::assert_clean,
    harness::{Stack, text},
};

#[tokio::test]
async fn what_was_done_in_maas_behind_our_back_takes_the_machine_out_of_service() {
    let stack = Stack::start(5, "baremetal-manager.fleet.survey_interval = '2s'").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("drifting", json!({})).await);
    let (robbed, untouched) =
        (tenant.active_node(json!({})).await, tenant.active_node(json!({})).await);
    let free = operator.items(&format!("{MACHINES}?state=available&flavor=h100-8")).await;
    let changes: [(&Value, _, _); 4] = [
        (&robbed, "release", "released in MAAS"),
        (&free[0], "remove", "removed from MAAS"),
        (&free[1], "deploy", "though it has no lease"),
        (&free[2], "swap_nic", "boot port"),
    ];
    for (machine, action, _) in changes {
        stack
            .sim_post(
                &format!("/machines/{}/maas", text(&machine["machine_id"])),
                json!({"action": action}),
            )
            .await;
    }
    for (changed, _, cause) in changes {
        operator.until(&machine(changed, ""), |it| text(&it["reason"]).contains(cause)).await;
        assert!(column(&operator.history(changed).await, "event").contains(&"DRIFTED"));
    }
    tenant.order(json!({})).await.refused(409, "NO_CAPACITY", "0 available");
    assert_eq!(operator.get(&machine(&untouched, "")).await.expect(200)["reason"], "");

    // MAAS says Ready, and the tenant's data is still there. Only an erase of our own counts.
    assert_eq!(stack.hardware(&robbed).await["disk_dirty"], true);
    tenant.release(&robbed).await;
    operator.until(&machine(&robbed, ""), |it| it["phase"] == "QUARANTINED").await;
    assert_clean(&stack.hardware(&robbed).await);
    assert_eq!(
        column(&tenant.admin.items(&super::of(&robbed, "erasures")).await, "result"),
        ["ERASED"]
    );
}
