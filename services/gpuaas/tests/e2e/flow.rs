//! From order to invoice.

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use domain::{money::Decimal, time::Time};
use serde_json::{Value, json};

use crate::harness::{Site, Stack, Tenant, eventually, text};

pub const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f me@laptop";

fn time(value: &Value) -> Time {
    text(value).parse().unwrap()
}

fn decimal(text: &str) -> Decimal {
    text.parse().unwrap()
}

/// Waits until usage shows exactly the span that a released node shows. Returns that, in hours.
pub async fn await_exact_usage(tenant: &Tenant, node: &Value) -> Decimal {
    let held = time(&node["billed_until"]) - time(&node["active_at"]);
    let hours = Decimal::from(held.num_milliseconds()) / Decimal::from(3_600_000);
    let near = |value: &Value, expected: Decimal| {
        (decimal(text(value)) - expected).abs() <= decimal("0.000000001")
    };
    let usage = eventually("exact usage", || async {
        Some(tenant.usage().await).filter(|usage| near(&usage["totals"]["node_hours"], hours))
    })
    .await;
    assert!(near(&usage["totals"]["gpu_hours"], hours * Decimal::from(8)), "{usage}");
    assert_eq!(usage["projects"][0]["project_id"], node["project_id"]);
    assert_eq!(usage["projects"][0]["gpu_hours"], usage["totals"]["gpu_hours"]);
    hours
}

pub fn assert_clean(hardware: &Value) {
    for (field, clean) in [
        ("powered", json!(false)),
        ("disk_dirty", json!(false)),
        ("vlans", json!([])),
        ("pkeys", json!([])),
        ("nodemap", json!(null)),
    ] {
        assert_eq!(hardware[field], clean, "{field} of {hardware}");
    }
}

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
    site.operator().await.await_machine(&node, "AVAILABLE").await;
    assert_clean(&site.hardware(&node).await);

    let webhooks = site.await_webhooks(text(&node["node_id"]), 2).await;
    let states: Vec<_> =
        webhooks.iter().map(|call| text(&call["event"]["data"]["state"])).collect();
    assert_eq!(states, ["ACTIVE", "RELEASED"]);
    assert_eq!(webhooks[0]["event"]["correlationid"], "order-of-flow");
    assert_eq!(webhooks[1]["event"]["data"], node);
    webhooks.iter().for_each(|call| assert_signed(&site, call));

    let hours = await_exact_usage(&tenant, &node).await;
    let period = time(&node["active_at"]).format("%Y-%m");
    let bill =
        tenant.admin.get(&format!("/api/metering/export/csv?tenant_id=flow&period={period}")).await;
    assert!(bill.header("content-type").unwrap().starts_with("text/csv"), "{bill:?}");
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(bill.text.as_bytes()).deserialize().map(Result::unwrap).collect();
    let [row] = &rows[..] else { panic!("{}", bill.text) };
    assert_eq!(
        (row["node_id"].as_str(), row["currency"].as_str()),
        (text(&node["node_id"]), "USD")
    );
    let expected = hours * Decimal::from(8 * 3);
    assert!((decimal(&row["amount"]) - expected).abs() < decimal("0.000001"), "{row:?}");
}

fn assert_signed(site: &Site, call: &Value) {
    assert_eq!(call["path"], "/ccp/webhooks/baremetal/state-change");
    let header = |name: &str| text(&call["headers"][name]);
    let secret = text(&site.manifest["webhook_secret"]).strip_prefix("whsec_").unwrap();
    let key = hmac::Key::new(hmac::HMAC_SHA256, &STANDARD.decode(secret).unwrap());
    let signed = [header("webhook-id"), header("webhook-timestamp"), text(&call["body"])].join(".");
    let signature = STANDARD.encode(hmac::sign(&key, signed.as_bytes()));
    assert_eq!(header("webhook-signature"), format!("v1,{signature}"));
}

#[tokio::test]
async fn one_tenants_nodes_reach_each_other_and_nobody_else() {
    let site = Site::shared().await;
    // These differ only in case, which device names must survive.
    let (ours, theirs) =
        (site.onboard("Twin", json!({})).await, site.onboard("twin", json!({})).await);
    let order = ours.order(json!({"count": 16})).await.expect(202);
    let stranger = theirs.active_node(json!({})).await;
    let mut nodes = Vec::new();
    for node in order["nodes"].as_array().unwrap() {
        nodes.push(ours.admin.await_node(node, "ACTIVE").await);
    }
    for field in ["node_id", "machine_id", "addresses"] {
        let distinct: std::collections::HashSet<_> =
            nodes.iter().map(|node| &node[field]).collect();
        assert_eq!(distinct.len(), 16, "{field}");
    }

    let reach = async |to: &Value| {
        let (from, to) = (text(&nodes[0]["machine_id"]), text(&to["machine_id"]));
        site.sim(&format!("/reach?from={from}&to={to}")).await
    };
    assert_eq!(
        reach(&nodes[15]).await,
        json!({"ethernet": true, "infiniband": true, "firewall": false})
    );
    assert_eq!(
        reach(&stranger).await,
        json!({"ethernet": false, "infiniband": false, "firewall": false})
    );
    assert_ne!(
        site.hardware(&nodes[0]).await["nodemap"],
        site.hardware(&stranger).await["nodemap"]
    );

    let (mut paged, mut token) = (Vec::new(), String::new());
    for _ in 0..4 {
        let path =
            format!("/api/baremetal-manager/nodes?state=active&page_size=5&page_token={token}");
        let page = ours.admin.get(&path).await.expect(200);
        paged.extend(page["items"].as_array().unwrap().clone());
        token = text(&page["next_page_token"]).to_owned();
    }
    assert_eq!((paged, token), (nodes, String::new()));
}

#[tokio::test]
async fn a_drain_is_billed_until_the_agent_has_finished() {
    let site = Site::shared().await;
    let tenant = site.onboard("drain", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    let draining = tenant.admin.release(&node, json!({"drain": true})).await.expect(202);
    assert_eq!((&draining["phase"], &draining["billed_until"]), (&json!("DRAINING"), &json!(null)));
    let node = tenant.admin.await_node(&node, "RELEASED").await;
    let drained_in = time(&node["billed_until"]) - time(&draining["progress"]["since"]);
    assert!(drained_in.num_seconds() < 20, "the deadline ended the drain, not the agent");
    await_exact_usage(&tenant, &node).await;
}

#[tokio::test]
async fn a_site_without_infiniband_or_lustre_says_which_walls_stand() {
    let stack = Stack::start(1, "network-manager.ufm = false\nstorage-plugin.lustre = false").await;
    let tenant = stack.onboard("plain", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    assert_eq!(
        (&tenant.record["isolation"], &node["isolation"]),
        (&json!(["VRF"]), &json!(["VRF"]))
    );
    let hardware = stack.hardware(&node).await;
    assert_eq!((&hardware["pkeys"], &hardware["nodemap"]), (&json!([]), &json!(null)));

    tenant.release(&node).await;
    stack.operator().await.await_machine(&node, "AVAILABLE").await;
    let next = tenant.active_node(json!({})).await;
    assert_eq!(next["machine_id"], node["machine_id"]);
    // A late release of the old lease must not touch the machine's next one.
    tenant.admin.release(&node, json!({})).await.expect(202);
    assert_eq!(tenant.admin.await_node(&next, "ACTIVE").await, next);
}
