use reqwest::Method;
use serde_json::{Value, json};

use super::{Admin, D, RULES, V, route_via, rule};
use crate::client::{GPU, OTHER_GPU, Site};

/// Tenant `n` has VRF `tN` and subnet `10.N.0.0/24`, a transit network that is not attached yet, a
/// VPC on VLAN `N0`, and a default route to the internet.
async fn tenant(site: &Site, n: u16, machine: &str) {
    let vrf = format!("t{n}");
    let body = json!({"fabric": "gpu", "vrfName": vrf, "vrfId": 50000 + n,
        "vrfTemplate": "Default_VRF_Universal", "vrfTemplateConfig": "{}"});
    site.ndfc(Method::POST, "vrfs", body).await;
    for (name, vlan, third) in [("gpu", 2300 + n, 0), ("transit", 2400 + n, 1)] {
        let config = json!({"vlanId": vlan, "gatewayIpAddress": format!("10.{n}.{third}.1/24")});
        let body = json!({"fabric": "gpu", "networkName": format!("{vrf}-{name}"), "vrf": vrf,
            "networkId": 30000 + vlan, "networkTemplate": "Default_Network_Universal",
            "networkTemplateConfig": config.to_string()});
        assert_eq!(site.ndfc(Method::POST, "networks", body).await.0, 200);
    }
    site.patch(machine, &format!("{vrf}-gpu"), true).await;

    let ours = Admin::of(site);
    let inside = ours.unit(1, 2400 + n, 2400 + n, &format!("10.{n}.1.2/24")).await;
    let vpc = ours.unit(2, n * 10, n * 10, &format!("172.16.{n}.1/24")).await;
    ours.zone(&vrf, &inside).await.done();
    ours.zone(&format!("{vrf}-vpc"), &vpc).await.done();
    let home = format!(
        r#"<entry name="home"><destination>10.{n}.0.0/24</destination>
        <nexthop><ip-address>10.{n}.1.1</ip-address></nexthop></entry>"#
    );
    let routes = home + &route_via("out", "0.0.0.0/0", "default");
    ours.router(&vrf, &[&inside, &vpc], &routes).await.done();
    let back = route_via(&vrf, &format!("10.{n}.0.0/24"), &vrf);
    let table = "virtual-router/entry[@name='default']/routing-table/ip/static-route";
    ours.config("set", &format!("{D}/network/{table}"), &back).await.done();
    ours.activate().await;
}

async fn cable(site: &Site, network: &str) {
    let entries = ["SIM00000000", "SIM00000001"].map(|serial| {
        json!({"fabric": "gpu", "serialNumber": serial, "switchPorts": "Ethernet1/48", "deployment": true})
    });
    let request = json!([{"networkName": network, "lanAttachList": entries}]);
    site.ndfc(Method::POST, "networks/attachments", request).await;
    site.deploy_network(network).await;
    site.await_network(network, "DEPLOYED").await;
}

async fn trace(site: &Site, query: &str) -> Value {
    site.get(&format!("/panos/trace?{query}")).await
}

#[tokio::test]
async fn a_packet_needs_the_fabric_a_route_and_the_first_matching_rule() {
    let site = Site::start().await;
    let (ours, rules) = (Admin::of(&site), format!("{V}/{RULES}"));
    tenant(&site, 1, GPU).await;
    let out = format!("machine={GPU}&to=198.51.100.7&protocol=tcp&port=8050");
    assert_eq!(trace(&site, &out).await["rule"], Value::Null, "the fabric does not deliver it");
    cable(&site, "t1-transit").await;

    ours.put(&rules, "out", &rule(["t1", "internet", "10.1.0.0/24", "any", "any"], "allow"))
        .await
        .done();
    let nat = "<from><member>t1</member></from><to><member>internet</member></to>\
        <source><member>any</member></source><destination><member>any</member></destination>\
        <service>any</service><source-translation><dynamic-ip-and-port><translated-address>\
        <member>203.0.113.9</member></translated-address></dynamic-ip-and-port></source-translation>";
    ours.put(&format!("{V}/rulebase/nat/rules"), "out", nat).await.done();
    let ports = "<protocol><tcp><port>22,8000-8100</port></tcp></protocol>";
    ours.put(&format!("{V}/service"), "s", ports).await.done();
    ours.put(&rules, "block", &rule(["t1", "any", "any", "any", "s"], "deny")).await.done();
    assert_eq!(trace(&site, &out).await["rule"], "interzone-default", "not committed yet");
    ours.activate().await;
    let passed = json!({"allowed": true, "rule": "out", "egress_interface": "ethernet1/3",
        "translated_source": "203.0.113.9"});
    assert_eq!(trace(&site, &out).await, passed);
    assert_eq!(trace(&site, &format!("{out}&from=10.2.0.5")).await["allowed"], false);

    ours.raise("block").await.done();
    ours.put(&rules, "in", &rule(["t1-vpc", "t1", "any", "any", "s"], "allow")).await.done();
    ours.activate().await;
    assert_eq!(trace(&site, &out).await["rule"], "block");
    assert_eq!(trace(&site, &out.replace("tcp", "udp")).await, passed);
    let inbound = trace(&site, "vlan=10&from=172.16.1.5&to=10.1.0.9&port=22").await;
    assert_eq!([&inbound["rule"], &inbound["egress_interface"]], ["in", "ethernet1/1.2401"]);
}

#[tokio::test]
async fn a_watch_remembers_a_leak_of_one_port_after_it_is_closed() {
    let site = Site::start().await;
    let (ours, rules) = (Admin::of(&site), format!("{V}/{RULES}"));
    site.operate(GPU, "deploy", &[("agent_name", "lease-1")]).await;
    site.await_status(GPU, "Failed deployment").await;
    site.operate(GPU, "power_on", &[]).await;
    for (n, machine) in [(1, GPU), (2, OTHER_GPU)] {
        tenant(&site, n, machine).await;
        cable(&site, &format!("t{n}-transit")).await;
    }
    site.post("/paths/watch", json!({})).await;
    assert_eq!(site.get("/paths").await["items"], json!([]));

    let port = "<protocol><udp><port>5353</port></udp></protocol>";
    ours.put(&format!("{V}/service"), "s", port).await.done();
    ours.put(&rules, "leak", &rule(["any", "any", "any", "10.2.0.77", "s"], "allow")).await.done();
    ours.put(&rules, "back", &rule(["t2", "t1", "any", "any", "s"], "allow")).await.done();
    ours.activate().await;
    let reach = site.get(&format!("/reach?from={GPU}&to={OTHER_GPU}")).await;
    assert_eq!(reach, json!({"ethernet": false, "infiniband": false, "firewall": true}));
    let paths = site.get("/paths").await;
    let path = |from, to| json!({"from": from, "to": to, "via": "firewall"});
    assert_eq!(paths["items"], json!([path(GPU, OTHER_GPU), path(OTHER_GPU, GPU)]));
    assert_eq!(paths["machines"][0]["agent_name"], "lease-1");

    ours.config("delete", &format!("{rules}/entry[@name='leak' or @name='back']"), "").await.done();
    ours.activate().await;
    let site = site.restart_with(|_| {}).await;
    assert_eq!(site.get("/paths").await["items"], json!([]));
    let mut seen = site.get("/paths/seen").await["items"].as_array().unwrap().clone();
    seen.retain(|fact| fact["via"] != "lustre");
    let leak = json!({"from_lease": "lease-1", "from_machine": GPU, "via": "firewall",
        "to_lease": null, "to_machine": OTHER_GPU, "directory": null, "access": null});
    assert_eq!(seen, [leak], "the other machine was off");
}
