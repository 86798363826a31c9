use reqwest::Method;
use serde_json::{Value, json};

use super::{
    FLEET, MACHINES, column, machine,
    sheets::{IMPORT, clean},
};
use crate::{
    flow::assert_clean,
    harness::{Stack, Tenant, text},
};

#[tokio::test]
async fn a_delivered_machine_is_discovered_imported_tested_approved_and_only_then_offered() {
    let stack = Stack::start(1, "baremetal-manager.burn_in.needs_approval = true").await;
    let operator = stack.operator().await;
    let offered = operator.available("h100-8").await;
    let new = stack.deliver(6).await;
    assert_eq!(operator.survey().await["discovered"], 5);
    let discovered = operator.items(&format!("{FLEET}/discovered")).await;
    assert_eq!(column(&discovered, "machine_id"), column(&new, "machine_id"));

    let faults = [
        ("xid", "XID 79"),
        ("gpu_missing", "7 H100 GPUs"),
        ("ib_down", "is down"),
        ("deploy", "failed to deploy"),
    ];
    for (faulty, (fault, _)) in new[1..].iter().zip(faults) {
        stack.break_machine(text(&faulty["machine_id"]), fault).await;
    }
    // By host name, as the people who cable know them.
    let sheet = clean(&new).replace("machine_id", "hostname").replace("\nm0", "\nHOST-M0");
    let dry_run = operator.send(Method::POST, &format!("{IMPORT}?dry_run=true"), &*sheet).await;
    assert_eq!(dry_run.expect(200)["added"], json!(column(&new, "machine_id")));
    operator.get(&machine(&new[0], "")).await.expect(404);
    operator.send(Method::POST, IMPORT, sheet).await.expect(200);
    assert_eq!(operator.items(&format!("{FLEET}/discovered")).await, [] as [Value; 0]);

    for (faulty, (_, cause)) in new[1..].iter().zip(faults) {
        let failed = operator.await_machine(faulty, "QUARANTINED").await;
        assert!(text(&failed["reason"]).contains(cause), "{failed}");
    }
    let sound = operator.await_machine(&new[0], "AWAITING_APPROVAL").await;
    assert_eq!(operator.available("h100-8").await, offered);
    assert_eq!(
        (&sound["topology"], &sound["ib_guids"]),
        (&new[0]["topology"], &new[0]["ib_guids"])
    );
    let hardware = &sound["hardware"];
    assert_eq!(
        json!([
            hardware["model"],
            hardware["serial_number"],
            hardware["bios_version"],
            hardware["bmc_version"]
        ]),
        json!(["DGXH100", "1662000000005", "1.1.3", "24.01.05"])
    );
    assert_eq!(hardware["gpus"].as_array().unwrap().len(), 8);
    assert_eq!(hardware["gpus"][7]["firmware_version"], "96.00.89.00.01");
    assert_eq!(hardware["firmware"]["HGX_FW_NVSwitch_0"], "96.10.4A.00.01");

    let approved = operator.post(&machine(&sound, "/approve"), &json!({})).await.expect(200);
    assert_eq!(approved["state"], "AVAILABLE");
    assert_clean(&stack.hardware(&sound).await);
    let history = operator.history(&sound).await;
    assert_eq!(column(&history, "event"), ["REGISTERED", "BURN_IN_PASSED", "ERASED", "APPROVED"]);
    assert_ne!(history[3]["principal_id"], "");
    assert_eq!(
        operator.items(&format!("{MACHINES}?rack=RACK-001&state=quarantined")).await.len(),
        4
    );
}

#[tokio::test]
async fn images_have_versions_and_a_flavor_in_use_stays() {
    let site = crate::harness::Site::shared().await;
    let (operator, tenant) = (site.operator().await, site.onboard("versions", json!({})).await);
    let path = format!("{FLEET}/images/versioned");
    operator.put(&path, &json!({"maas_image": "custom/ubuntu-24.04"})).await.expect(200);
    let image = operator.put(&path, &json!({"maas_image": "custom/next", "preview": true})).await;
    assert_eq!(image.expect(200)["default_version"], 1);

    let node = tenant.active_node(json!({"os_image": "versioned"})).await;
    assert_eq!(node["os_image_version"], 1);
    let preview = tenant.body(json!({"os_image": "versioned@2"}));
    tenant.admin.post(Tenant::ALLOCATE, &preview).await.refused(400, "INVALID_ARGUMENT", "unknown");
    assert!(!tenant.admin.get(&format!("{FLEET}/images")).await.text.contains("custom/next"));
    let pinned = operator.post(Tenant::ALLOCATE, &preview).await.expect(202);
    assert_eq!(pinned["nodes"][0]["os_image_version"], 2);
    tenant.admin.release(&pinned, json!({})).await.expect(202);

    operator.delete(&format!("{path}?version=1")).await.refused(409, "CONFLICT", "default");
    operator.delete(&format!("{path}?version=2")).await.expect(200);
    tenant.order(json!({"os_image": "versioned@2"})).await.refused(
        400,
        "INVALID_ARGUMENT",
        "versioned@1",
    );
    operator.delete(&path).await.expect(200);
    tenant.order(json!({"os_image": "versioned"})).await.refused(
        400,
        "INVALID_ARGUMENT",
        "unknown",
    );
    operator.delete(&format!("{FLEET}/flavors/h100-8")).await.refused(
        409,
        "CONFLICT",
        "machines are of",
    );
    let other_gpus = json!({"gpu_model": "B200", "gpu_count": 8, "vcpus": 224, "memory_gb": 2048});
    operator.put(&format!("{FLEET}/flavors/h100-8"), &other_gpus).await.refused(
        409,
        "CONFLICT",
        "new flavor",
    );
    tenant.release(&node).await;
}
