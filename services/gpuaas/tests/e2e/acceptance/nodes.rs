//! Bare-metal nodes, and the webhooks about them.

use domain::money::Decimal;
use serde_json::{Value, json};

use super::{assert_has, assert_signed, export};
use crate::{
    flow::{SSH_KEY, assert_clean, await_exact_usage, decimal, time},
    harness::{Site, Tenant, text},
};

#[tokio::test]
async fn a_node_goes_from_order_to_invoice() {
    let site = Site::shared().await;
    let tenant = site.onboard("flow", json!({"gpus": 10, "storage_gb": 100})).await;
    let network_id = text(&tenant.record["default_network_id"]);
    let network = tenant.admin.get(&format!("/api/network-manager/networks/{network_id}")).await;
    let network = network.expect(200);
    let storage = tenant.admin.get("/api/storage/tenant/flow").await.expect(200);
    assert_eq!((&storage["path"], &storage["quota_gb"]), (&json!("/lustre/flow"), &json!(100)));
    let fabric = site.sim("/devices/ndfc").await.to_string();
    assert!(fabric.contains(text(&network["vrf"])), "{fabric}");
    let directory = site.sim_post("/lustre/exec", json!({"command": "test -d /lustre/flow"})).await;
    assert_eq!(directory["exit"], 0);

    let fields = json!({"flavor": "H100-8", "ssh_keys": [SSH_KEY], "labels": {"team.io/job": "a"}});
    let caller = tenant.admin.with("x-correlation-id", "order-of-flow");
    let order = caller.post(Tenant::ALLOCATE, &tenant.body(fields)).await.expect(202);
    assert_eq!(
        (&order["state"], &order["nodes"][0]["active_at"]),
        (&json!("PENDING"), &json!(null))
    );
    let node = tenant.admin.await_node(&order, "ACTIVE").await;
    assert_eq!(node["isolation"], json!(["VRF", "PKEY", "NODEMAP"]));
    assert_eq!(node["labels"], json!({"team.io/job": "a"}));
    assert_eq!(node["addresses"].as_array().unwrap().len(), 1);
    assert_eq!(tenant.quota().await["gpus"], json!({"limit": 10, "used": 8, "level": "WARNING"}));

    let hardware = site.hardware(&node).await;
    let mut vlans =
        ["control_plane", "gpu_worker", "load_balancer"].map(|it| &network["vlans"][it]);
    vlans.sort_by_key(|vlan| vlan.as_u64());
    assert_eq!(hardware["vlans"], json!(vlans));
    assert_eq!(hardware["shared_vlans"], json!([901]));
    assert_eq!(hardware["pkeys"], json!([network["pkey"]]));
    assert_eq!(hardware["nodemap"], storage["nodemap"]);
    assert_eq!(hardware["ssh_authorized_keys"], json!([SSH_KEY]));
    assert_eq!((&hardware["powered"], &hardware["disk_dirty"]), (&json!(true), &json!(true)));

    let releasing = tenant.admin.release(&node, json!({})).await.expect(202);
    assert_eq!(releasing["state"], "RELEASING");
    let node = tenant.admin.await_node(&node, "RELEASED").await;
    assert_eq!(node["billed_until"], releasing["billed_until"]);
    assert_eq!(site.hardware(&node).await["vlans"], json!([]));
    tenant.assert_holds_nothing().await;
    assert_eq!(tenant.admin.release(&node, json!({})).await.expect(202), node);

    let webhooks = site.await_webhooks(text(&node["node_id"]), 2).await;
    let states: Vec<_> =
        webhooks.iter().map(|call| text(&call["event"]["data"]["state"])).collect();
    assert_eq!(states, ["ACTIVE", "RELEASED"]);
    assert_eq!(webhooks[0]["event"]["correlationid"], "order-of-flow");
    assert_eq!(webhooks[1]["event"]["data"], node);

    let hours = await_exact_usage(&tenant, &node).await;
    let period = time(&node["active_at"]).format("%Y-%m");
    let rows = export(&tenant, &period.to_string()).await;
    let [row] = &rows[..] else { panic!("{rows:?}") };
    assert_eq!(
        (row["node_id"].as_str(), row["currency"].as_str()),
        (text(&node["node_id"]), "USD")
    );
    let expected = hours * Decimal::from(8 * 3);
    assert!((decimal(&row["amount"]) - expected).abs() < decimal("0.000001"), "{row:?}");
}

#[tokio::test]
async fn allocation_takes_its_machines_once_however_often_it_is_sent() {
    let site = Site::shared().await;
    let tenant = site.onboard("allocating", json!({})).await;
    let flavors = tenant.admin.items("/api/baremetal-manager/flavors").await;
    let flavor = flavors.iter().find(|it| it["name"] == "h100-8").unwrap();
    assert_has(flavor, "gpu_model gpu_count vcpus memory_gb available");

    // The portal sends no idempotency key.
    let portal = tenant.admin.with("x-correlation-id", "one-click");
    let body = tenant.body(json!({"count": 2, "network_id": tenant.record["default_network_id"]}));
    let order = portal.post(Tenant::ALLOCATE, &body).await.expect(202);
    assert_has(&order, "order_id node_id state nodes");
    assert_eq!(order["node_id"], order["nodes"][0]["node_id"]);
    assert_eq!(portal.post(Tenant::ALLOCATE, &body).await.expect(202), order);

    let nodes = tenant.nodes().await;
    assert_eq!(nodes.len(), 2);
    for node in &nodes {
        let node = tenant.admin.await_node(node, "ACTIVE").await;
        let deployments = site.sim("/deployments").await;
        let deployments = deployments["items"].as_array().unwrap().iter();
        let for_it = deployments.filter(|it| it["agent_name"] == node["node_id"]);
        assert_eq!(Vec::from_iter(for_it.map(|it| &it["machine_id"])), [&node["machine_id"]]);
        tenant.release(&node).await;
    }
}

#[tokio::test]
async fn status_only_moves_forward_and_is_active_once_the_machine_is_in_place() {
    const STATES: [&str; 3] = ["PENDING", "PROVISIONING", "ACTIVE"];
    let site = Site::shared().await;
    let tenant = site.onboard("polling", json!({})).await;
    let order = tenant.order(json!({})).await.expect(202);

    let reached = std::cell::Cell::new((0, 0));
    let is_active = |node: &Value| {
        assert_has(node, "node_id machine_id tenant_id project_id flavor state phase reason");
        assert_has(node, "addresses active_at billed_until version");
        let stage = STATES.iter().position(|&state| node["state"] == state).unwrap();
        let version = node["version"].as_u64().unwrap();
        let (last_stage, last_version) = reached.replace((stage, version));
        assert!(stage >= last_stage && version >= last_version, "{node}");
        assert_eq!(node["active_at"].is_string(), node["state"] == "ACTIVE", "{node}");
        node["state"] == "ACTIVE"
    };
    let status = format!("/api/baremetal-manager/{}/status", text(&order["node_id"]));
    let node = tenant.admin.until(&status, is_active).await;

    let hardware = site.hardware(&node).await;
    assert_eq!([&hardware["powered"], &hardware["agent_running"]], [true, true]);
    assert_eq!(hardware["vlans"].as_array().unwrap().len(), 3);
    tenant.release(&node).await;
}

#[tokio::test]
async fn release_drains_ends_the_bill_and_erases_the_machine() {
    let site = Site::shared().await;
    let tenant = site.onboard("drain", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    let draining = tenant.admin.release(&node, json!({"drain": true})).await.expect(202);
    assert_eq!((&draining["phase"], &draining["billed_until"]), (&json!("DRAINING"), &json!(null)));
    let node = tenant.admin.await_node(&node, "RELEASED").await;
    let drained_in = time(&node["billed_until"]) - time(&draining["progress"]["since"]);
    assert!(drained_in.num_seconds() < 20, "the deadline ended the drain, not the agent");
    await_exact_usage(&tenant, &node).await;

    let erasures = format!("/api/baremetal-manager/{}/erasures", text(&node["node_id"]));
    tenant.admin.until(&erasures, |it| it["items"][0]["result"] == "ERASED").await;
    assert_clean(&as_left_by(&site, &node).await);
}

/// A node's machine as it is now, or as the next deployment found it if another test has taken it.
async fn as_left_by(site: &Site, node: &Value) -> Value {
    let now = site.hardware(node).await;
    let deployments = site.sim("/deployments").await;
    let mut of_machine = deployments["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["machine_id"] == node["machine_id"]);
    of_machine.find(|it| it["agent_name"] == node["node_id"]).unwrap();
    of_machine.next().cloned().unwrap_or(now)
}

#[tokio::test]
async fn each_change_of_state_is_a_signed_webhook_in_order() {
    let site = Site::shared().await;
    let tenant = site.onboard("notified", json!({})).await;
    let active = tenant.active_node(json!({})).await;
    let released = tenant.release(&active).await;

    let calls = site.await_webhooks(text(&active["node_id"]), 2).await;
    let [first, second] = &calls[..] else { panic!("{calls:#?}") };
    for (call, kind, node) in [(first, "active", &active), (second, "released", &released)] {
        assert_eq!(call["path"], "/ccp/webhooks/baremetal/state-change");
        assert_signed(call, &site.manifest["webhook_secret"]);
        let event = &call["event"];
        assert_eq!(event["type"], format!("io.gpuaas.node.{kind}"));
        for field in ["state", "tenant_id", "machine_id", "active_at", "billed_until"] {
            assert_eq!(event["data"][field], node[field], "{field}");
        }
    }
    assert!(text(&first["event"]["sequence"]) < text(&second["event"]["sequence"]));
}
