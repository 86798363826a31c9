//! Orders on sites of several kinds, and what other tests expect of a finished lease.

use domain::{money::Decimal, time::Time};
use serde_json::{Value, json};

use crate::harness::{Site, Stack, Tenant, eventually, text};

pub const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f me@laptop";

pub fn time(value: &Value) -> Time {
    text(value).parse().unwrap()
}

pub fn decimal(text: &str) -> Decimal {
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
