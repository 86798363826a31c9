//! The report, and the rounds that repair what it shows.

use std::time::Duration;

use devstack::testing::eventually;
use domain::Service;
use network_manager::config::RouteTargets;
use proto::{
    common::v1::{Inspection, IsolationLayer, Verdict, Wall},
    events::v1::{Alert, AlertStatus},
    network::v1::{Network, PlaceMachineRequest, RuleAction::Deny, RuleDirection::Inbound},
};
use reqwest::Method;
use serde_json::json;

use crate::{
    operator::{ADDRESSES, RULES},
    site::{STORAGE, Site, Truth, joined, list, parked},
    user::rule,
};

/// Two tenants with a machine and a link each. Rounds run only when a report asks for one.
struct Scene {
    site: Site,
    machines: Vec<PlaceMachineRequest>,
    acme: Network,
    globex: Network,
}

impl Scene {
    async fn set() -> Self {
        let site = Site::with(|_| {}, |it| it.patrol_every = Duration::from_hours(1)).await;
        let machines = site.machines().await;
        let (acme, globex) = tokio::join!(
            site.linked("acme", "10.20.0.0/16"),
            site.linked("globex", "10.21.0.0/16")
        );
        tokio::join!(
            site.settle(joined(&machines[0], 1, &acme)),
            site.settle(joined(&machines[1], 1, &globex)),
        );
        Self { site, machines, acme, globex }
    }

    /// Acme's report, which must show drift and hold nothing of the other tenant.
    async fn drift(&self) -> Inspection {
        let report = self.site.inspect("acme").await;
        assert!(report.has_drift(), "{report:#?}");
        self.assert_discreet(&report);
        report
    }

    /// Acme's report, once it is clean and all that was found is on record as resolved.
    async fn repaired(&self) -> Inspection {
        let report = eventually("the repair", || async {
            let report = self.site.inspect("acme").await;
            let resolved = report.drifts.iter().all(|drift| drift.resolved_at.is_some());
            (!report.has_drift() && !report.drifts.is_empty() && resolved).then_some(report)
        });
        let report = report.await;
        self.assert_discreet(&report);
        report
    }

    fn assert_discreet(&self, report: &Inspection) {
        let (text, theirs) = (format!("{report:?}"), &self.globex);
        // A key ends where its digits do, since ours may begin with theirs.
        let words: Vec<_> = text.split(|it: char| !it.is_ascii_alphanumeric()).collect();
        assert!(!words.contains(&&*theirs.pkey), "{text}");
        for secret in ["globex", &theirs.network_id, &theirs.cidr, &self.machines[1].machine_id] {
            assert!(!text.contains(secret), "{secret} in {text}");
        }
    }

    async fn our_rule(&self, suffix: &str) -> String {
        let vni = &self.site.on_fabric("vrfs", &self.acme.vrf).await["vni"];
        format!("gpuaas-{vni}-{suffix}")
    }
}

fn walls(report: &Inspection) -> impl Iterator<Item = &Wall> {
    report.machines.iter().chain(&report.walls)
}

#[track_caller]
pub fn assert_intact(report: &Inspection) {
    let intact = walls(report).all(|wall| wall.verdict() == Verdict::Intact);
    assert!(intact && report.foreign_members.is_empty() && !report.walls.is_empty(), "{report:#?}");
}

#[track_caller]
fn assert_drifted(report: &Inspection, layer: IsolationLayer, words: &str) {
    let shows = |it: &Wall| it.has_drifted() && it.layer() == layer && it.detail.contains(words);
    assert!(walls(report).any(shows), "{words} in {report:#?}");
}

#[tokio::test]
async fn a_sound_site_reads_intact_on_every_layer() {
    let scene = Scene::set().await;
    let report = scene.site.inspect("acme").await;
    assert_intact(&report);
    scene.assert_discreet(&report);
    let lines: Vec<_> = report.machines.iter().map(|it| (it.layer(), it.actual.len())).collect();
    assert_eq!(lines, [(IsolationLayer::Vrf, 2 * 4), (IsolationLayer::Pkey, 8)]);
    assert!(report.walls.iter().any(|wall| wall.layer() == IsolationLayer::Firewall));
    assert_eq!(report.drifts, []);
    assert_eq!(scene.site.inspect("nobody").await, Inspection::default());
}

#[tokio::test]
async fn another_tenants_guid_is_shown_evicted_and_announced() {
    let scene @ Scene { site, machines, acme, globex } = &Scene::set().await;
    let (inbox, guid) = (site.inbox_of(Service::AlertRelay).await, &machines[1].ib_guids[0]);
    site.plant_partition(&acme.pkey, guid).await;

    let strays = scene.drift().await.foreign_members;
    assert_eq!(Vec::from_iter(strays.iter().map(|it| &it.member)), [&format!("GUID {guid}")]);
    scene.repaired().await;
    assert_eq!(site.truth(&machines[1]).await, Truth::joined(globex));

    let alerts = eventually("both tenants' alerts to fire and resolve", || async {
        let read = |event: proto::events::v1::Event| event.data.unwrap().to_msg::<Alert>().unwrap();
        Some(Vec::from_iter(inbox.events().into_iter().map(read))).filter(|it| it.len() == 4)
    });
    let alerts = alerts.await;
    for (tenant, words) in [("acme", "holds GUID"), ("globex", "in a foreign partition")] {
        let own: Vec<_> = alerts.iter().filter(|it| it.tenant_id == tenant).collect();
        assert!(own.iter().map(|it| it.status()).eq([AlertStatus::Firing, AlertStatus::Resolved]));
        assert!(own[0].name == "IsolationDrift" && own[0].summary.contains(words), "{own:?}");
    }
}

#[tokio::test]
async fn stray_ports_are_shown_on_both_sides_and_removed() {
    let scene @ Scene { site, machines, acme, globex } = &Scene::set().await;
    site.patch(&machines[1], &format!("{}-gpu", acme.vrf), true).await;
    site.patch(&machines[0], &format!("{}-rsv", globex.vrf), true).await;

    let report = scene.drift().await;
    assert_eq!(report.foreign_members.len(), 2);
    assert_drifted(&report, IsolationLayer::Vrf, "on a foreign network");
    scene.repaired().await;
    assert_eq!(site.truth(&machines[0]).await, Truth::joined(acme));
    assert_eq!(site.truth(&machines[1]).await, Truth::joined(globex));
    assert_eq!(site.control("paths").await["items"], json!([]));
}

#[tokio::test]
async fn what_was_taken_off_the_fabrics_is_put_back() {
    let scene @ Scene { site, machines, acme, .. } = &Scene::set().await;
    let mut firewall = machines[0].clone();
    firewall.ports.iter_mut().for_each(|it| it.port = "Ethernet1/48".into());
    site.patch(&firewall, &format!("{}-rsv", acme.vrf), false).await;
    site.patch(&machines[0], &format!("{}-gpu", acme.vrf), false).await;
    site.patch(&machines[0], "provisioning", true).await;
    site.on_ufm(Method::DELETE, &format!("/{}", acme.pkey), json!({})).await;

    let report = scene.drift().await;
    assert_drifted(&report, IsolationLayer::Vrf, "the firewall's port");
    assert_drifted(&report, IsolationLayer::Vrf, "on provisioning");
    assert_drifted(&report, IsolationLayer::Pkey, "missing: storage port");
    scene.repaired().await;
    assert_eq!(site.truth(&machines[0]).await, Truth::joined(acme));
    assert_eq!(site.members(&acme.pkey).await[..2], STORAGE);
    assert!(site.ndfc.has_said("No switches PENDING"), "the VRF's route was in place");
    assert_eq!(site.trace(&machines[0], "10.20.1.1", 22).await["allowed"], true);
}

#[tokio::test]
async fn a_stray_port_that_only_the_switch_still_has_is_removed() {
    let scene @ Scene { site, machines, acme, globex } = &Scene::set().await;
    let workers = format!("{}-gpu", acme.vrf);
    site.patch(&machines[1], &workers, true).await;
    site.intend(&machines[1], &workers, false).await;

    assert_drifted(&scene.drift().await, IsolationLayer::Vrf, "in sync");
    scene.repaired().await;
    assert_eq!(site.truth(&machines[1]).await, Truth::joined(globex));
}

#[tokio::test]
async fn missing_altered_and_overruled_rules_are_restored() {
    let scene @ Scene { site, acme, .. } = &Scene::set().await;
    site.admin("acme").apply(acme, &[rule(Deny, Inbound, "", "22")], None).await;
    let (own, vpc) = (scene.our_rule("rule-1").await, scene.our_rule("vpc").await);
    site.configure("delete", RULES, &own, &[]).await;
    site.stage(ADDRESSES, &vpc, "<ip-netmask>10.0.0.0/8</ip-netmask>").await;
    site.stage_catch_all("operator-allow", "allow").await;
    site.configure("move", RULES, "operator-allow", &[("where", "top")]).await;
    site.commit().await;
    assert!(site.lets_in(acme, "10.20.1.1", 22).await);

    let report = scene.drift().await;
    for words in
        [&format!("rule {own}"), &format!("{vpc}, altered"), "no foreign rule allows first"]
    {
        assert_drifted(&report, IsolationLayer::Firewall, words);
    }
    scene.repaired().await;
    assert!(
        !site.lets_in(acme, "10.20.1.1", 22).await && !site.lets_in(acme, "10.9.1.1", 80).await
    );
    let (names, last) = (site.rule_names().await, scene.our_rule("wall-in").await);
    let place = |name: &str| names.iter().position(|it| it == name).unwrap();
    assert!(place(&last) < place("operator-allow"), "{names:?}");
}

#[tokio::test]
async fn an_operators_deny_rule_stays_on_top() {
    let Scene { site, acme, .. } = &Scene::set().await;
    site.stage_catch_all("emergency", "deny").await;
    site.configure("move", RULES, "emergency", &[("where", "top")]).await;
    site.commit().await;
    site.admin("acme").apply(acme, &[rule(Deny, Inbound, "", "22")], Some(true)).await;
    assert_eq!(site.rule_names().await[0], "emergency");
    assert_intact(&site.inspect("acme").await);
}

#[tokio::test]
async fn drift_in_foreign_objects_is_shown_and_left_alone() {
    let scene @ Scene { site, machines, acme, .. } = &Scene::set().await;
    let guid = &machines[0].ib_guids[0];
    site.plant_partition("0x42", guid).await;
    site.plant_network("monitoring", 7000, 77).await;
    site.patch(&machines[0], "monitoring", true).await;
    // These two are repaired, which shows that a round has been over both devices.
    site.plant_partition(&acme.pkey, &machines[2].ib_guids[0]).await;
    site.patch(&machines[2], &format!("{}-lb", acme.vrf), true).await;

    let report = eventually("our own objects to be repaired", || async {
        let report = scene.drift().await;
        let open = report.drifts.iter().filter(|it| it.resolved_at.is_none()).count();
        (report.foreign_members.is_empty() && report.drifts.len() == 5 && open == 2)
            .then_some(report)
    });
    let report = report.await;
    assert_drifted(&report, IsolationLayer::Pkey, "in a foreign partition");
    assert_drifted(&report, IsolationLayer::Vrf, "on a foreign network");
    assert!(!format!("{report:?}").contains("monitoring"));
    assert_eq!(site.members("0x42").await, [guid.as_str()]);
    assert_eq!(list(&site.on_fabric("networks", "monitoring").await["ports"]).count(), 2);
}

#[tokio::test]
async fn rounds_repair_unasked_and_take_no_change_of_ours_for_drift() {
    let site = Site::with(|_| {}, |it| it.patrol_every = Duration::from_millis(1)).await;
    let (admin, machines) = (site.admin("acme"), site.machines().await);
    let default = site.linked("acme", "10.20.0.0/16").await;
    for generation in 1..=3 {
        let network = admin.link("second", "10.21.0.0/16").await;
        let lease = async {
            site.settle(joined(&machines[0], generation, &network)).await;
            site.settle(parked(&machines[0], generation)).await;
            admin.delete(&network).await;
        };
        let reports = eventually("no end", || async {
            let report = site.inspect("acme").await;
            assert!(!report.has_drift() && report.drifts.is_empty(), "{report:#?}");
            None::<()>
        });
        tokio::select! { () = lease => {}, () = reports => {} }
    }

    site.plant_partition(&default.pkey, &machines[1].ib_guids[0]).await;
    eventually("the eviction", || async {
        (site.members(&default.pkey).await == STORAGE).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_link_that_is_half_removed_is_no_drift() {
    let site = Site::start().await;
    let (admin, network) = (site.admin("acme"), site.linked("acme", "10.20.0.0/16").await);
    site.lock("config", "add").await;
    admin.ask_to_delete(&network).await.unwrap();
    let report = eventually("the fabric's half to be gone", || async {
        let report = site.inspect("acme").await;
        let is_compared = |it: &Wall| {
            it.subject == network.vrf && it.expected.iter().any(|it| it.contains("in sync"))
        };
        report.walls.iter().any(is_compared).then_some(report)
    });
    let report = report.await;
    assert!(!report.has_drift(), "{report:#?}");
}

#[tokio::test]
async fn a_silent_device_reads_unknown_and_the_others_are_still_compared() {
    let Scene { site, .. } = &Scene::set().await;
    site.fault("ufm", "down").await;
    let report = site.inspect("acme").await;
    assert_eq!(report.machines.len(), 2);
    for wall in walls(&report) {
        let is_silent = wall.layer() == IsolationLayer::Pkey;
        assert_eq!(wall.verdict(), if is_silent { Verdict::Unknown } else { Verdict::Intact });
    }
}

#[tokio::test]
async fn a_link_whose_change_is_refused_is_still_kept_from_being_overruled() {
    let scene @ Scene { site, acme, .. } = &Scene::set().await;
    let admin = site.admin("acme");
    admin.apply(acme, &[rule(Deny, Inbound, "", "22")], None).await;
    site.steer("panos/fail-commits", json!({ "naming": "10.20.66.0" })).await;
    admin
        .set(acme, &[rule(Deny, Inbound, "", "22"), rule(Deny, Inbound, "10.20.66.0/24", "")], None)
        .await
        .unwrap();
    admin.held_up_by(acme, "commit failed").await;
    site.lock_out_the_service().await;
    site.stage_catch_all("operator-allow", "allow").await;
    site.configure("move", RULES, "operator-allow", &[("where", "top")]).await;
    site.commit().await;
    site.lock("config", "remove").await;
    assert!(site.lets_in(acme, "10.20.1.1", 22).await);

    assert_drifted(&scene.drift().await, IsolationLayer::Firewall, "no foreign rule allows first");
    scene.repaired().await;
    assert!(!site.lets_in(acme, "10.20.1.1", 22).await);
}

#[tokio::test]
async fn an_operators_blocklist_holds_for_new_links_and_through_a_repair() {
    let site = Site::start().await;
    let any = ["from", "to", "source", "service", "application"]
        .map(|tag| format!("<{tag}><member>any</member></{tag}>"));
    let blocked =
        "<destination><member>198.51.100.0/24</member></destination><action>deny</action>";
    site.stage(RULES, "blocklist", &(any.concat() + blocked)).await;
    site.stage_catch_all("cleanup", "deny").await;
    site.commit().await;
    let (acme, machine) = (site.linked("acme", "10.20.0.0/16").await, &site.machines().await[0]);
    site.admin("acme").apply(&acme, &[], Some(true)).await;
    site.settle(joined(machine, 1, &acme)).await;
    assert_eq!(site.trace(machine, "198.51.100.7", 443).await["rule"], "blocklist");
    assert_eq!(site.trace(machine, "192.0.2.7", 443).await["allowed"], true);

    site.stage_catch_all("operator-allow", "allow").await;
    site.configure("move", RULES, "operator-allow", &[("where", "after"), ("dst", "blocklist")])
        .await;
    site.commit().await;
    eventually("the repair", || async { (!site.inspect("acme").await.has_drift()).then_some(()) })
        .await;
    assert_eq!(site.trace(machine, "198.51.100.7", 443).await["rule"], "blocklist");
}

#[tokio::test]
async fn a_port_that_may_still_be_on_an_operators_network_is_not_intact() {
    let Scene { site, machines, .. } = &Scene::set().await;
    site.plant_network("monitoring", 7000, 77).await;
    site.patch(&machines[0], "monitoring", true).await;
    site.intend(&machines[0], "monitoring", false).await;
    let wall = &site.inspect("acme").await.machines[0];
    assert!(
        wall.verdict() == Verdict::Unknown && wall.detail.contains("never deployed"),
        "{wall:?}"
    );

    site.patch(&machines[0], "monitoring", false).await;
    let is_intact = || async {
        (site.inspect("acme").await.machines[0].verdict() == Verdict::Intact).then_some(())
    };
    eventually("the deployment", is_intact).await;
}

#[tokio::test]
async fn a_weak_subnet_manager_and_a_foreign_route_target_are_drift() {
    let targets =
        |import: &str| Some(RouteTargets { import: import.into(), export: "65000:2".into() });
    let mut site =
        Site::with(|_| {}, |config| config.ndfc.route_targets = targets("65000:1")).await;
    let vrf = site.create("acme").await.vrf;
    assert_eq!(site.on_fabric("vrfs", &vrf).await["config"]["routeTargetImportEvpn"], "65000:1");
    assert_intact(&site.inspect("acme").await);

    site.config.ndfc.route_targets = targets("65000:9");
    site.restart().await;
    site.steer("ufm/settings", json!({ "m_key": 0 })).await;
    let report = site.inspect("acme").await;
    assert_drifted(&report, IsolationLayer::Vrf, "unexpected: a foreign route target");
    assert_drifted(&report, IsolationLayer::Pkey, "the subnet manager");

    site.config.ndfc.route_targets = targets("65000:02");
    let refusal = network_manager::open(&site.config).await.err().unwrap().to_string();
    assert!(refusal.starts_with("bad setting `ndfc.route_targets`"), "{refusal}");
}
