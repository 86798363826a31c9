//! What `gpuaas doctor` is told, and what an unsafe site refuses.

use network_manager::Config;
use proto::{
    common::v1::{SetupState, SiteCheck},
    network::v1::{
        CheckNetworksRequest, network_inspection_service_server::NetworkInspectionService,
    },
};
use serde_json::json;
use tonic::Request;

use crate::site::{Site, joined};

async fn checks(site: &Site) -> Vec<SiteCheck> {
    let reply = site.api.check_networks(Request::new(CheckNetworksRequest {})).await;
    reply.unwrap().into_inner().checks
}

/// Each as `device: name`, with `!` if it blocks tenants.
async fn failures(site: &Site) -> Vec<String> {
    let failed = checks(site).await.into_iter().filter(|check| !check.passed);
    let line = |it: SiteCheck| {
        assert!(!it.fix.is_empty() && !it.detail.is_empty(), "{it:?}");
        format!("{}: {}{}", it.device, it.name, if it.blocks_tenants { "!" } else { "" })
    };
    failed.map(line).collect()
}

async fn assert_refuses_tenants(site: &Site, words: &str) {
    let before = site.objects().await;
    let network = site.try_create("newcomer").await;
    assert_eq!(network.state(), SetupState::Failed);
    assert!(network.reason.contains(words), "{}", network.reason);
    assert_eq!(site.objects().await, before);
}

#[tokio::test]
async fn a_sound_site_passes_and_is_left_as_it_was() {
    let site = Site::start().await;
    let state = async || {
        (
            site.control("devices/ndfc").await,
            site.control("devices/ufm").await,
            site.firewall().await,
        )
    };
    let before = state().await;
    let checks = checks(&site).await;
    assert!(checks.iter().all(|check| check.passed), "{checks:#?}");
    assert_eq!(checks.len(), 5 + 6 + 2 + 5);
    assert!(!format!("{checks:?}").contains("5e1f0"), "the subnet manager's keys are secret");
    assert_eq!(state().await, before);
}

#[tokio::test]
async fn each_device_must_answer_allow_writes_and_be_of_a_known_version() {
    let site = Site::start().await;
    for (device, version) in [("ndfc", "11.5(4)"), ("ufm", "6.18.0-5"), ("panos", "9.1.0")] {
        site.fault(device, "down").await;
        assert_eq!(failures(&site).await[0], format!("{device}: reachable"));
        site.fault(device, "read_only").await;
        assert_eq!(failures(&site).await[0], format!("{device}: rights"));
        site.fault(device, "none").await;
        assert_eq!(failures(&site).await, [""; 0]);

        let other = Site::start().await;
        other.steer(&format!("{device}/settings"), json!({ "version": version })).await;
        assert_eq!(failures(&other).await, [format!("{device}: version")]);
    }
}

#[tokio::test]
async fn settings_that_name_nothing_on_a_device_are_found() {
    let mistaken = |config: &mut Config| {
        let (ufm, panos) = (config.ufm.as_mut().unwrap(), config.panos.as_mut().unwrap());
        ufm.storage_guids.push("00000000deadbeef".parse().unwrap());
        ufm.telemetry.as_mut().unwrap().counter = "port_guid".into();
        panos.portal_interface = "ethernet1/9".into();
        panos.egress.as_mut().unwrap().zone = "untrust".into();
        panos
            .switch_ports
            .insert(domain::Port { switch: "NOSUCH".into(), name: "Ethernet1/1".into() });
    };
    let site = Site::with(|_| {}, mistaken).await;
    site.steer("panos/settings", json!({ "advanced_routing": true })).await;
    assert_eq!(
        failures(&site).await,
        [
            "ndfc: firewall ports",
            "ufm: storage ports",
            "ufm.telemetry: counters",
            "panos: routing",
            "panos: prerequisites",
        ]
    );
    let detail = checks(&site).await.pop().unwrap().detail;
    assert_eq!(detail, "missing: layer-3 interface ethernet1/9, zone untrust");
}

#[tokio::test]
async fn an_unsafe_subnet_refuses_new_tenants_until_it_is_put_right() {
    let site = Site::start().await;
    let (machine, network) = (&site.machines().await[0], site.create("acme").await);
    for (key, weak, sound, check, reason) in [
        ("default_membership", json!("full"), json!("limited"), "default partition", "not limited"),
        ("m_key", json!(0), json!(7), "subnet manager", "not secured"),
        ("sm_key", json!(1), json!(7), "subnet manager", "not secured"),
        ("sa_key", json!("0x1"), json!(7), "subnet manager", "not secured"),
        ("m_key_per_port", json!(false), json!(true), "subnet manager", "not secured"),
    ] {
        site.steer("ufm/settings", json!({ key: weak })).await;
        assert_eq!(failures(&site).await, [format!("ufm: {check}!")]);
        assert_refuses_tenants(&site, reason).await;
        assert!(site.inspect("acme").await.has_drift(), "{key}");
        site.steer("ufm/settings", json!({ key: sound })).await;
    }
    site.create("newcomer").await;
    site.settle(joined(machine, 1, &network)).await;
}

#[tokio::test]
async fn an_open_shared_network_refuses_new_tenants() {
    let site = Site::start().await;
    site.ndfc.script().rewrite = Some(("Isolated", "Normal"));
    assert_eq!(failures(&site).await, ["ndfc: shared networks!"]);
    assert_refuses_tenants(&site, "not of type Isolated").await;
}
