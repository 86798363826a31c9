use serde_json::json;

use super::{VPCS, network};
use crate::harness::{Api, Site, Stack, eventually, text};

#[tokio::test]
async fn each_vpc_gets_a_network_behind_the_firewall() {
    let site = Site::shared().await;
    let tenant = site.onboard("linked", json!({})).await;
    let first = tenant.linked_vpc("first", "172.20.0.0/16").await;
    assert_eq!(first["network_id"], tenant.record["default_network_id"]);
    let link = async |cidr| {
        tenant
            .admin
            .post(VPCS, &json!({"tenant_id": "linked", "vpc_id": "second", "cidr": cidr}))
            .await
    };
    link("172.20.4.0/24").await.refused(409, "CONFLICT", "overlaps");
    link("172.21.0.0/33").await.refused(400, "INVALID_ARGUMENT", "cidr");
    let second = tenant.linked_vpc("second", "172.21.0.0/16").await;

    let (near, far) = tokio::join!(
        tenant.active_node(json!({})),
        tenant.active_node(json!({"network_id": second["network_id"]}))
    );
    assert_eq!(
        site.reach(&near, &far).await,
        json!({"ethernet": false, "infiniband": true, "firewall": false})
    );
    let passes = async |to, port| {
        let machine = text(&far["machine_id"]);
        site.sim(&format!("/panos/trace?machine={machine}&to={to}&protocol=tcp&port={port}")).await
            ["allowed"]
            == true
    };
    let ways = async || {
        [
            passes("172.21.0.9", 443).await,
            passes("172.21.0.9", 25).await,
            passes("172.20.0.9", 443).await,
            passes("198.51.100.7", 443).await,
        ]
    };
    assert_eq!(ways().await, [true, true, false, false]);

    let rules = json!({"egress_nat": true, "rules": [{"action": "deny", "direction": "outbound", "protocol": "tcp", "ports": "25"}]});
    let member = site.project_admin(&tenant, "main").await;
    member.put(&network(&second, "/firewall"), &rules).await.refused(
        403,
        "FORBIDDEN",
        "not linked by",
    );
    tenant.admin.put(&network(&second, "/firewall"), &rules).await.expect(202);
    tenant.admin.await_firewall(&second).await;
    assert_eq!(ways().await, [true, false, false, true]);

    tenant.admin.delete(&network(&second, "")).await.refused(409, "CONFLICT", "in use");
    tenant.release(&far).await;
    tenant.admin.delete(&network(&second, "")).await.expect(202);
    tenant.admin.await_state(&network(&second, ""), "DELETED").await;
    assert!(!site.sim("/devices/ndfc").await.to_string().contains(text(&second["vrf"])));

    let operator = site.operator().await;
    tenant.linked_vpc("third", "172.21.0.0/16").await;
    operator.delete("/api/tenants/linked?cascade=true").await.expect(202);
    operator.await_state("/api/tenants/linked", "DELETED").await;
    assert!(!site.sim("/devices/ndfc").await.to_string().contains("linked-"));
    assert!(!site.sim("/devices/panos").await.to_string().contains("172.21.0.0/16"));
}

#[tokio::test]
async fn storage_and_traffic_reach_their_owners_usage() {
    let often =
        "storage-plugin.storage.measure_every = '1s'\nnetwork-manager.ufm.telemetry.every = '1s'";
    let stack = Stack::start(2, often).await;
    let (tenant, idle) =
        tokio::join!(stack.onboard("metered", json!({})), stack.onboard("idle", json!({})));
    let (node, _) = tokio::join!(
        tenant.active_node(json!({"project_id": "other"})),
        idle.active_node(json!({}))
    );
    let volume = tenant.active_volume("data", 4000).await;
    stack.lustre(&format!("fallocate -l 3600G {}/set", text(&volume["path"]))).await;

    // What is sent before the first reading is not billed, so the test goes on sending.
    let usage = eventually("both meters to move", || async {
        let traffic = format!("/machines/{}/traffic", text(&node["machine_id"]));
        stack.sim_post(&traffic, json!({"bytes": 1_000_000_000})).await;
        let usage = tenant.usage().await;
        let has_moved = |meter: &&str| text(&usage["totals"][meter]).parse::<f64>().unwrap() > 0.0;
        ["storage_gb_hours", "ib_tb"].iter().all(has_moved).then_some(usage)
    })
    .await;
    let (main, other) = (&usage["projects"][0], &usage["projects"][1]);
    assert_eq!(main["storage_gb_hours"], usage["totals"]["storage_gb_hours"], "{usage}");
    assert_eq!(other["ib_tb"], usage["totals"]["ib_tb"], "{usage}");
    let totals = idle.usage().await["totals"].take();
    assert_eq!([&totals["storage_gb_hours"], &totals["ib_tb"]], ["0.000000000"; 2]);
}

#[tokio::test]
async fn a_projects_own_network_is_closed_to_the_other_projects() {
    let site = Site::shared().await;
    let tenant = site.onboard("divided", json!({})).await;
    let (own, other) =
        tokio::join!(site.project_admin(&tenant, "main"), site.project_admin(&tenant, "other"));
    let vpc = json!({"tenant_id": "divided", "project_id": "main", "vpc_id": "vpc", "cidr": "172.24.0.0/16"});
    other.post(VPCS, &vpc).await.refused(403, "FORBIDDEN", "main");
    let private = own.await_firewall(&tenant.admin.post(VPCS, &vpc).await.expect(202)).await;
    assert_eq!((&private["project_id"], &private["is_default"]), (&json!("main"), &json!(false)));
    own.put(&network(&private, "/firewall"), &json!({})).await.expect(202);

    let in_it = |project| json!({"project_id": project, "network_id": private["network_id"]});
    tenant.order(in_it("other")).await.refused(404, "NOT_FOUND", "network");
    other.get(&network(&private, "")).await.refused(404, "NOT_FOUND", "network");
    other.delete(&network(&private, "")).await.refused(404, "NOT_FOUND", "network");
    for path in ["/api/network-manager/networks", &tenant.report_path()] {
        let shows = async |api: &Api| {
            api.get(path).await.expect(200).to_string().contains(text(&private["vrf"]))
        };
        assert_eq!((shows(&own).await, shows(&other).await), (true, false), "{path}");
    }
    let (inside, outside) = tokio::join!(
        tenant.active_node(in_it("main")),
        tenant.active_node(json!({"project_id": "other"}))
    );
    assert_eq!(site.reach(&outside, &inside).await["ethernet"], false);
}
