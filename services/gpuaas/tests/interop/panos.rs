//! Palo Alto's pan-os-python, on what we wrote to the simulated firewall.

use serde_json::{Value, json};

use crate::{
    harness::{Site, eventually, text},
    tools::{self, Outcome},
};

async fn read(site: &Site, api_key: Option<&str>) -> Outcome {
    let panos = &site.settings("network-manager")["panos"];
    let api_key = api_key.unwrap_or(text(&panos["api_key"]));
    tools::run(tools::python("panos_client.py").args([text(&panos["url"]), api_key])).await
}

/// Asserts that the list has an object with all these fields, and returns it.
#[track_caller]
fn find(list: &Value, fields: Value) -> &Value {
    let fits =
        |it: &&Value| fields.as_object().unwrap().iter().all(|(key, value)| it[key] == *value);
    let found = list.as_array().unwrap().iter().find(fits);
    found.unwrap_or_else(|| panic!("no {fields} in {list:#}"))
}

#[tokio::test]
async fn it_reads_back_our_rules_addresses_and_routes() {
    let site = Site::shared().await;
    let admin = site.onboard("walled", json!({})).await.admin;
    let order =
        json!({"tenant_id": "walled", "vpc_id": "vpc", "cidr": "10.20.0.0/16", "egress_nat": true});
    let network = admin.post("/api/network-manager/vpc", &order).await.expect(202);
    let path = format!("/api/network-manager/networks/{}", text(&network["network_id"]));
    let rules = json!({"rules": [
        {"action": "ALLOW", "direction": "INBOUND", "protocol": "TCP", "ports": "22,8000-8100", "remote": "10.20.1.0/24"},
        {"action": "DENY", "direction": "INBOUND"},
    ]});
    admin.put(&format!("{path}/firewall"), &rules).await.expect(202);
    let network = eventually("the rules to be in force", || async {
        Some(admin.get(&path).await.expect(200)).filter(|it| it["firewall"]["state"] == "ACTIVE")
    });
    let network = network.await;

    let seen: Value = read(&site, None).await.succeeded().parse().unwrap();
    let vpc = text(
        &find(&seen["addresses"], json!({"value": "10.20.0.0/16", "type": "ip-netmask"}))["name"],
    );
    let prefix = vpc.strip_suffix("vpc").unwrap();
    let name = |suffix: &str| format!("{prefix}{suffix}");
    let (gpu, block, handoff) = (name("gpu"), &network["block"], &network["firewall"]["handoff"]);
    find(&seen["addresses"], json!({"name": gpu, "value": block}));

    let all = seen["rules"].as_array().unwrap().iter();
    let ours =
        all.filter_map(|it| Some((text(&it["name"]).strip_prefix(prefix)?, text(&it["action"]))));
    assert_eq!(
        Vec::from_iter(ours),
        [
            ("wall-site", "deny"),
            ("rule-1", "allow"),
            ("rule-2", "deny"),
            ("to-vpc", "allow"),
            ("from-vpc", "allow"),
            ("egress", "allow"),
            ("wall-out", "deny"),
            ("wall-in", "deny"),
        ]
    );
    let first = name("rule-1");
    find(
        &seen["services"],
        json!({"name": first, "protocol": "tcp", "destination_port": "22,8000-8100"}),
    );
    find(
        &seen["rules"],
        json!({"name": first, "fromzone": [vpc], "tozone": [gpu], "source": ["10.20.1.0/24"],
            "destination": [gpu], "service": [first], "log_end": true}),
    );
    find(
        &seen["nat"],
        json!({"source": [gpu], "tozone": ["internet"], "source_translation_type": "dynamic-ip-and-port",
            "source_translation_translated_addresses": ["203.0.113.2"]}),
    );

    let (unit, router) = (format!("ethernet1/2.{}", handoff["vlan"]), name("router"));
    let next_hop = text(&handoff["portal_address"]).strip_suffix("/30").unwrap();
    find(
        &seen["units"],
        json!({"name": unit, "tag": handoff["vlan"], "ip": [handoff["firewall_address"]]}),
    );
    find(&seen["zones"], json!({"name": vpc, "mode": "layer3", "interface": [unit]}));
    for route in [
        json!({"router": router, "destination": "10.20.0.0/16", "interface": unit, "nexthop": next_hop}),
        json!({"router": router, "destination": block, "nexthop_type": "ip-address"}),
        json!({"router": router, "destination": "0.0.0.0/0", "nexthop_type": "next-vr", "nexthop": "default"}),
        json!({"router": "default", "destination": block, "nexthop_type": "next-vr", "nexthop": router}),
    ] {
        find(&seen["routes"], route);
    }
}

#[tokio::test]
async fn a_wrong_api_key_is_refused() {
    read(&Site::shared().await, Some("wrong")).await.failed("403");
}
