//! Links, and the traps of PAN-OS.

use std::time::Duration;

use devstack::testing::eventually;
use domain::Code;
use futures::future::join_all;
use proto::{
    common::v1::SetupState,
    network::v1::{
        CreateVpcRequest, FirewallRule, Network,
        RuleAction::{Allow, Deny, Unspecified},
        RuleDirection::{Inbound, Outbound},
        RuleProtocol,
    },
};
use serde_json::json;

use crate::{
    operator::ADDRESSES,
    site::{NAT_ADDRESS, Site, joined, list, worker_in},
    user::rule,
};

const VPC: &str = "10.20.0.0/16";
const INTERNET: &str = "198.51.100.7";

async fn with_slow_commits() -> Site {
    Site::with(|it| it.delays.commit = Duration::from_secs(3), |_| {}).await
}

async fn await_our_edits(site: &Site) {
    eventually("our edits", || async {
        list(&site.firewall().await["uncommitted"]).any(|it| it == "gpuaas").then_some(())
    })
    .await;
}

async fn default_routes(site: &Site, network: &Network) -> usize {
    let vrf = site.on_fabric("vrfs", &network.vrf).await;
    let lines = list(&vrf["attachments"]).map(|it| it["freeform_config"].as_str().unwrap());
    lines.filter(|lines| lines.contains("ip route 0.0.0.0/0 10.")).count()
}

#[tokio::test]
async fn a_link_joins_the_nodes_to_their_vpc_and_to_nothing_else() {
    let site = Site::start().await;
    let (machine, network) = (&site.machines().await[0], site.linked("acme", VPC).await);
    site.settle(joined(machine, 1, &network)).await;

    let verdict = site.trace(machine, "10.20.3.4", 443).await;
    assert_eq!(verdict["allowed"], true);
    assert_eq!(
        verdict["egress_interface"],
        format!("ethernet1/2.{}", network.vlans.unwrap().reserved)
    );
    assert_eq!(site.trace(machine, INTERNET, 443).await["allowed"], false);
    assert!(site.lets_in(&network, "10.20.3.4", 22).await);
    assert!(!site.lets_in(&network, "10.99.3.4", 22).await);
    assert_eq!(default_routes(&site, &network).await, 2);
}

#[tokio::test]
async fn unlinking_takes_the_route_and_the_ports_off_the_fabric() {
    let site = Site::start().await;
    let network = site.linked("acme", VPC).await;
    site.admin("acme").delete(&network).await;
    assert_eq!(default_routes(&site, &network).await, 0);
    assert_eq!(
        site.on_fabric("networks", &format!("{}-rsv", network.vrf)).await["ports"],
        json!([])
    );
}

#[tokio::test]
async fn egress_nat_opens_the_internet_and_never_another_tenant() {
    let site = Site::start().await;
    // Without our own last rules, this one would let everything through.
    site.stage_catch_all("operator-allow", "allow").await;
    site.commit().await;
    let (machines, mut networks) = (site.machines().await, Vec::new());
    for (tenant, machine) in ["acme", "globex"].into_iter().zip(&machines) {
        let (admin, _) = (site.admin(tenant), site.create(tenant).await);
        let order = CreateVpcRequest { egress_nat: true, ..admin.order("vpc", VPC) };
        let network = admin.in_force(&admin.send(order).await.unwrap()).await;
        site.settle(joined(machine, 1, &network)).await;
        networks.push(network);
    }
    let (admin, machine, theirs) = (site.admin("acme"), &machines[0], &networks[1]);
    let greedy = [rule(Allow, Outbound, &theirs.block, ""), rule(Allow, Outbound, "0.0.0.0/0", "")];
    admin.apply(&networks[0], &greedy, None).await;

    assert_eq!(site.trace(machine, INTERNET, 443).await["translated_source"], NAT_ADDRESS);
    let verdict = site.trace(machine, &worker_in(theirs), 22).await;
    assert!(verdict["rule"].as_str().unwrap().contains("-wall-"), "{verdict}");
    assert_eq!(site.control("paths").await["items"], json!([]));
    for private in ["10.0.0.5", "100.64.0.1", "169.254.0.9", "172.31.0.1", "192.168.1.1"] {
        assert_eq!(site.trace(machine, private, 443).await["allowed"], false, "{private}");
    }

    admin.apply(&networks[0], &greedy, Some(false)).await;
    assert_eq!(site.trace(machine, INTERNET, 443).await["allowed"], false);
    assert_eq!(site.trace(&machines[1], INTERNET, 443).await["allowed"], true);
    assert_eq!(list(&site.firewall().await["running"]["nat_rules"]).count(), 1);
}

#[tokio::test]
async fn own_rules_apply_in_their_order_and_leave_nothing_behind() {
    let site = Site::start().await;
    // New rules land below this one, where they would never match.
    site.stage_catch_all("operator-cleanup", "deny").await;
    site.commit().await;
    let (admin, network) = (site.admin("acme"), site.linked("acme", VPC).await);
    let machine = &site.machines().await[0];
    site.settle(joined(machine, 1, &network)).await;
    let bare = site.firewall().await["running"].clone();

    let mut rules = vec![
        rule(Allow, Inbound, "10.20.1.0/24", "22,8000-8100"),
        rule(Deny, Inbound, "", ""),
        rule(Deny, Outbound, "10.20.9.9", "25"),
    ];
    admin.apply(&network, &rules, None).await;
    for (from, port, allowed) in [
        ("10.20.1.5", 22, true),
        ("10.20.1.5", 8100, true),
        ("10.20.1.5", 23, false),
        ("10.20.2.5", 22, false),
    ] {
        assert_eq!(site.lets_in(&network, from, port).await, allowed, "{from}:{port}");
    }
    assert_eq!(site.trace(machine, "10.20.9.9", 25).await["allowed"], false);
    assert_eq!(site.trace(machine, "10.20.9.9", 26).await["allowed"], true);

    // `set` would keep the old source beside the new one.
    rules[0].remote = "10.20.2.0/24".into();
    admin.apply(&network, &rules, None).await;
    assert!(!site.lets_in(&network, "10.20.1.5", 22).await);
    assert!(site.lets_in(&network, "10.20.2.5", 22).await);

    rules.swap(0, 1);
    admin.apply(&network, &rules, None).await;
    assert!(!site.lets_in(&network, "10.20.2.5", 22).await);

    admin.apply(&network, &[], None).await;
    let running = site.firewall().await["running"].clone();
    assert_eq!(running["security_rules"], bare["security_rules"]);
    assert_eq!(running["services"], json!([]));
}

#[tokio::test]
async fn no_text_of_a_rule_reaches_the_firewall() {
    let site = Site::start().await;
    let (admin, network) = (site.admin("acme"), site.linked("acme", VPC).await);
    let hostile = "x']/../entry[@name='operator-deny\"></entry><action>allow</action>]]>&";
    let plain = || rule(Deny, Outbound, "", "22");
    for (bad, field) in [
        (rule(Deny, Outbound, hostile, ""), "remote"),
        (rule(Deny, Outbound, "operator-blocked", ""), "remote"),
        (rule(Allow, Inbound, "10.21.0.0/16", ""), "remote"),
        (rule(Deny, Outbound, "", hostile), "ports"),
        (rule(Deny, Outbound, "", "0"), "ports"),
        (rule(Deny, Outbound, "", "90-80"), "ports"),
        (rule(Unspecified, Outbound, "", ""), "action"),
        (FirewallRule { protocol: RuleProtocol::Any.into(), ..plain() }, "ports"),
        (FirewallRule { description: "two\nlines".into(), ..plain() }, "description"),
    ] {
        let error = admin.set(&network, &[plain(), bad], None).await.unwrap_err();
        assert_eq!(error.code, Code::InvalidArgument);
        assert!(error.detail.starts_with(&format!("rules[1].{field}")), "{error}");
    }
    let error = admin.set(&network, &vec![plain(); 51], None).await.unwrap_err();
    assert!(error.detail.contains("at most 50"), "{error}");

    let described = [FirewallRule { description: hostile.into(), ..plain() }];
    admin.apply(&network, &described, None).await;
    assert_eq!(admin.get(&network).await.unwrap().firewall.unwrap().rules, described);
    let running = site.firewall().await["running"].clone();
    assert!(!running.to_string().contains("entry["), "{running}");
    assert_eq!(list(&running["security_rules"]).last().unwrap()["action"], "deny");
}

#[tokio::test]
async fn only_our_own_changes_are_committed_or_reverted() {
    let site = Site::start().await;
    site.stage(ADDRESSES, "half-done", "<ip-netmask>192.0.2.1/32</ip-netmask>").await;
    site.stage_catch_all("half-done", "allow").await;
    let network = site.linked("acme", VPC).await;
    site.admin("acme").delete(&network).await;

    let firewall = site.firewall().await;
    assert!(!firewall["running"].to_string().contains("half-done"));
    assert_eq!(firewall["uncommitted"], json!(["operator"]));
    site.commit().await;
    assert_eq!(site.rule_names().await, ["operator-deny", "half-done"]);
}

#[tokio::test]
async fn a_link_is_pending_until_it_runs_and_a_repeat_commits_nothing() {
    let site = with_slow_commits().await;
    let (admin, _) = (site.admin("acme"), site.create("acme").await);
    let network = admin.ask("vpc", VPC).await.unwrap();
    assert_eq!(network.state(), SetupState::Pending);
    await_our_edits(&site).await;
    let network = admin.in_force(&network).await;
    assert_eq!(site.rule_names().await.len(), 5);

    assert_eq!(admin.ask("vpc", VPC).await.unwrap().state(), SetupState::Active);
    let unchanged = admin.set(&network, &[], None).await.unwrap();
    assert_eq!(unchanged.firewall.unwrap().state(), SetupState::Active);
    assert_eq!(site.firewall().await["commits"], 1);
}

#[tokio::test]
async fn links_that_come_together_share_a_commit_and_a_bad_one_fails_alone() {
    let site = with_slow_commits().await;
    let tenants = ["a", "b", "c", "d", "e", "f"];
    join_all(tenants.map(|tenant| site.create(tenant))).await;
    let admins = tenants.map(|tenant| site.admin(tenant));
    let networks = join_all(admins.iter().map(|admin| admin.link("vpc", VPC))).await;
    let commits = site.firewall().await["commits"].as_u64().unwrap();
    assert!(commits <= 3, "{commits} commits");

    // The first change keeps the firewall busy, so that the next two meet in one batch.
    site.steer("panos/fail-commits", json!({ "naming": "10.20.66.0" })).await;
    let deny = |remote| [rule(Deny, Inbound, remote, "")];
    admins[0].set(&networks[0], &deny("10.20.1.0/24"), None).await.unwrap();
    await_our_edits(&site).await;
    admins[1].set(&networks[1], &deny("10.20.66.0/24"), None).await.unwrap();
    admins[2].set(&networks[2], &deny("10.20.1.0/24"), None).await.unwrap();
    site.steer("delays", json!({})).await;

    admins[2].in_force(&networks[2]).await;
    assert!(!site.lets_in(&networks[2], "10.20.1.1", 22).await);
    let stuck = admins[1].held_up_by(&networks[1], "commit failed").await;
    assert_eq!(stuck.state(), SetupState::Active);
    assert!(site.lets_in(&stuck, "10.20.66.1", 22).await);
    eventually("the failed edits to be undone", || async {
        (site.firewall().await["uncommitted"] == json!([])).then_some(())
    })
    .await;

    site.steer("panos/fail-commits", json!({ "naming": null })).await;
    admins[1].in_force(&stuck).await;
    assert!(!site.lets_in(&stuck, "10.20.66.1", 22).await);
}

/// Each of these comes with its message in another place, and most under HTTP 200.
#[tokio::test]
async fn a_refusal_is_named_and_waited_out() {
    let site = Site::start().await;
    let (admin, network) = (site.admin("acme"), site.linked("acme", VPC).await);
    let change = async |port: u16, reason| {
        admin.set(&network, &[rule(Deny, Inbound, "", &port.to_string())], None).await.unwrap();
        admin.held_up_by(&network, reason).await;
        assert!(site.lets_in(&network, "10.20.1.1", port).await, "{reason}");
    };
    let takes_effect = async |port| {
        admin.in_force(&network).await;
        assert!(!site.lets_in(&network, "10.20.1.1", port).await);
    };

    for (port, fault, reason) in [
        (1, "reject", "refused to change"),
        (2, "read_only", "no right"),
        (3, "expire_login", "did not accept our key"),
        (4, "lose_replies", "not answering"),
    ] {
        site.steer("devices/panos/faults", json!({ "kind": fault, "seconds": 600 })).await;
        change(port, reason).await;
        site.fault("panos", "none").await;
        takes_effect(port).await;
    }
    for (port, lock) in [(5, "config"), (6, "commit")] {
        site.lock(lock, "add").await;
        change(port, "another administrator").await;
        site.lock(lock, "remove").await;
        takes_effect(port).await;
    }
}

#[tokio::test]
async fn a_link_cut_short_by_a_restart_can_be_deleted_without_trace() {
    let mut site = with_slow_commits().await;
    let before = site.firewall().await["running"].clone();
    site.create("acme").await;
    let network = site.admin("acme").ask("vpc", VPC).await.unwrap();
    await_our_edits(&site).await;

    site.restart().await;
    site.steer("delays", json!({})).await;
    site.admin("acme").delete(&network).await;
    let firewall = site.firewall().await;
    assert_eq!((&firewall["running"], &firewall["uncommitted"]), (&before, &json!([])));
}

#[tokio::test]
async fn a_foreign_interface_on_our_vlan_is_neither_taken_nor_deleted() {
    let site = Site::start().await;
    let (admin, vlan) = (site.admin("acme"), site.create("acme").await.vlans.unwrap().reserved);
    let units = "network/interface/ethernet/entry[@name='ethernet1/2']/layer3/units";
    site.stage(units, &format!("ethernet1/2.{vlan}"), &format!("<tag>{vlan}</tag>")).await;
    site.commit().await;
    let before = site.firewall().await["running"].clone();

    let network = admin.ask("vpc", VPC).await.unwrap();
    admin.held_up_by(&network, "is not ours").await;
    admin.delete(&network).await;
    assert_eq!(site.firewall().await["running"], before);
}
