//! Onboarding, and a tenant's network and storage.

use serde_json::{Value, json};

use super::assert_has;
use crate::harness::{Site, text};

/// The entry of a list whose `field` is as wanted.
#[track_caller]
fn find<'a>(list: &'a Value, field: &str, wanted: &Value) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|it| it[field] == *wanted);
    found.unwrap_or_else(|| panic!("nothing has the {field} {wanted}"))
}

#[tokio::test]
async fn onboarding_makes_a_realm_a_network_a_directory_and_a_quota() {
    let site = Site::shared().await;
    let portal = site.operator().await;
    let body = json!({"tenant_id": "welcome", "name": "Welcome", "quota": {"gpus": 16}});
    assert_eq!(portal.post("/api/tenants", &body).await.expect(202)["state"], "PENDING");
    let tenant = portal.await_state("/api/tenants/welcome", "ACTIVE").await;
    assert_eq!(portal.post("/api/tenants", &body).await.expect(202), tenant);

    let realms = site.sim("/keycloak/realms").await;
    assert_eq!(find(&realms["items"], "realm", &json!("welcome"))["tenant_id"], "welcome");

    let path = format!("/api/network-manager/networks/{}", text(&tenant["default_network_id"]));
    let (network, fabric) = (portal.get(&path).await.expect(200), site.sim("/devices/ndfc").await);
    for role in ["control_plane", "gpu_worker", "load_balancer", "reserved"] {
        let on_fabric = find(&fabric["networks"], "vlan", &network["vlans"][role]);
        assert_eq!(on_fabric["vrf"], network["vrf"], "{role}");
    }

    site.lustre("test -d /lustre/welcome").await;
    let quota = portal.get("/api/metering/quota/welcome").await.expect(200);
    assert_eq!(quota["resources"]["gpus"], json!({"limit": 16, "used": 0, "level": "OK"}));
}

#[tokio::test]
async fn a_vpc_gets_a_vrf_whose_nodes_reach_it_through_the_firewall() {
    let site = Site::shared().await;
    let tenant = site.onboard("peered", json!({})).await;
    let vpc = json!({"tenant_id": "peered", "vpc_id": "research", "cidr": "172.28.0.0/16"});
    let network = tenant.admin.post("/api/network-manager/vpc", &vpc).await.expect(202);
    assert_has(&network, "state vrf");
    assert_has(&network["vlans"], "control_plane gpu_worker load_balancer reserved");
    assert_eq!(network["network_id"], tenant.record["default_network_id"]);

    let path = format!("/api/network-manager/networks/{}", text(&network["network_id"]));
    tenant.admin.await_state(&path, "ACTIVE").await;
    let node = tenant.active_node(json!({"network_id": network["network_id"]})).await;
    for (to, allowed) in [("172.28.0.9", true), ("172.29.0.9", false)] {
        let machine = text(&node["machine_id"]);
        let trace = format!("/panos/trace?machine={machine}&to={to}&protocol=tcp&port=443");
        assert_eq!(site.sim(&trace).await["allowed"], allowed, "{to}");
    }
    tenant.release(&node).await;
}

#[tokio::test]
async fn storage_is_a_directory_with_a_limit_a_nodemap_and_a_pkey() {
    let site = Site::shared().await;
    let tenant = site.onboard("stored", json!({})).await;
    let body = json!({"tenant_id": "stored", "quota_gb": 500});
    let storage = tenant.admin.post("/api/storage/tenant", &body).await.expect(202);
    assert_eq!(storage["path"], "/lustre/stored");
    tenant.admin.await_state("/api/storage/tenant/stored", "ACTIVE").await;

    let lustre = site.sim("/devices/lustre").await;
    let project = &find(&lustre["directories"], "path", &storage["path"])["project"];
    assert_eq!(find(&lustre["quotas"], "project", project)["block_hard"], 500 << 20, "in KiB");
    assert_eq!(find(&lustre["nodemaps"], "name", &storage["nodemap"])["fileset"], "/stored");
    find(&site.sim("/devices/ufm").await["partitions"], "pkey", &storage["pkey"]);
}
