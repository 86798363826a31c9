//! The traps of NDFC.

use std::time::Duration;

use devstack::testing::eventually;
use futures::future::join_all;
use network_manager::config::Span;
use proto::common::v1::SetupState;
use serde_json::json;

use crate::site::{Site, Truth, joined, list, parked};

#[tokio::test]
async fn a_failure_under_status_200_is_a_failure_and_so_is_an_unknown_verdict() {
    let site = Site::start().await;
    let (machines, network) = (site.machines().await, site.create("acme").await);
    site.plant_network("squatter", 7000, network.vlans.unwrap().gpu_worker).await;
    site.patch(&machines[7], "squatter", true).await;
    site.held_up_by(joined(&machines[0], 1, &network), "NDFC refused").await;
    assert!(site.ndfc.has_said("is in use already"));

    site.steer("ndfc/settings", json!({ "vlan_conflict_verdict": "Duly noted" })).await;
    site.held_up_by(joined(&machines[1], 1, &network), "NDFC refused").await;
    assert!(site.ndfc.has_said("Duly noted"));
}

#[tokio::test]
async fn every_habit_of_a_controller_is_coped_with() {
    let site = Site::with(|it| it.machines = 40, |it| it.pools.vrf_vlans.last = 2000).await;
    let habits = json!({
        "keep_vrf_vlans": true,
        "ids_as_strings": true,
        "remove_omitted_ports": true,
        "dashed_attach_keys": true,
        "poll_lists_unattached": true,
    });
    site.steer("ndfc/settings", habits).await;
    let (before, machines) = (site.objects().await, site.machines().await);

    // The second tenant gets the VRF VLAN that the first one's switches kept.
    for (generation, tenant) in [(1, "acme"), (2, "globex")] {
        let network = site.linked(tenant, "10.20.0.0/16").await;
        for machine in &machines[..2] {
            site.settle(joined(machine, generation, &network)).await;
        }
        assert_eq!(site.truth(&machines[0]).await, Truth::joined(&network));
        site.settle(parked(&machines[0], generation)).await;
        assert_eq!(site.truth(&machines[0]).await, Truth::parked());
        assert_eq!(site.truth(&machines[1]).await, Truth::joined(&network));
        assert!(!site.inspect(tenant).await.has_drift());
        site.settle(parked(&machines[1], generation)).await;
        site.remove(&network).await;
    }
    assert!(site.ndfc.has_said("SUCCESS Peer attach Response -  SUCCESS"));
    assert_eq!(site.objects().await, before);
    assert_eq!(site.control("devices/ndfc").await["vrf_vlans"], json!([]));
}

#[tokio::test]
async fn a_deployment_that_ends_out_of_sync_or_failed_is_repeated() {
    let site = Site::start().await;
    let (machines, network) = (site.machines().await, site.create("acme").await);
    for (machine, state) in machines.iter().zip(["OUT-OF-SYNC", "FAILED"]) {
        site.ndfc.script().rewrite = Some(("OUT-OF-SYNC", state));
        site.steer("ndfc/settings", json!({ "out_of_sync_deploys": 3 })).await;
        site.settle(joined(machine, 1, &network)).await;
        assert_eq!(site.truth(machine).await, Truth::joined(&network));
    }
    assert!(site.ndfc.has_said("OUT-OF-SYNC"));
}

#[tokio::test]
async fn a_link_waits_until_its_route_is_really_deployed() {
    let site = Site::start().await;
    let (machine, network) = (&site.machines().await[0], site.create("acme").await);
    site.settle(joined(machine, 1, &network)).await;
    site.steer("ndfc/settings", json!({ "out_of_sync_deploys": 1 })).await;
    site.admin("acme").link("vpc", "10.20.0.0/16").await;

    let vrf = site.on_fabric("vrfs", &network.vrf).await;
    assert_eq!(vrf["status"], "DEPLOYED");
    assert!(list(&vrf["attachments"]).all(|it| it["freeform_config"] != ""), "{vrf}");
}

#[tokio::test]
async fn a_vrf_that_the_firewalls_switches_refuse_holds_up_no_other_link() {
    let site = Site::start().await;
    let (bad, _) = (site.create("bad").await, site.create("good").await);
    let vlan = site.on_fabric("vrfs", &bad.vrf).await["vlan"].as_u64().unwrap();
    site.squat_on_one_peer(vlan.try_into().unwrap()).await;

    let (stuck, other) = (site.admin("bad"), site.admin("good"));
    let (asked, linked) =
        tokio::join!(stuck.ask("vpc", "10.20.0.0/16"), other.link("vpc", "10.20.0.0/16"));
    assert_eq!(linked.state(), SetupState::Active);
    stuck.held_up_by(&asked.unwrap(), "NDFC refused").await;
    assert!(site.ndfc.has_said("is already in use."));
    assert_eq!(stuck.delete(&bad).await.state(), SetupState::Active);
    site.remove(&bad).await;
    assert!(!site.objects().await.contains(&bad.vrf));
}

#[tokio::test]
async fn a_network_that_only_one_peer_took_can_be_left_and_removed() {
    let site = Site::start().await;
    let (machine, network) = (&site.machines().await[0], site.create("acme").await);
    site.squat_on_one_peer(network.vlans.unwrap().gpu_worker).await;
    let before = site.objects().await.len();
    site.held_up_by(joined(machine, 1, &network), "NDFC refused").await;

    site.settle(parked(machine, 1)).await;
    assert_eq!(site.truth(machine).await, Truth::parked());
    site.remove(&network).await;
    assert!(site.ndfc.has_said("already in detached state"));
    assert_eq!(site.objects().await.len(), before - 6);
}

#[tokio::test]
async fn a_detached_switch_that_still_reads_deployed_is_not_believed() {
    let site = Site::start().await;
    let (before, machine) = (site.objects().await, &site.machines().await[0]);
    let network = site.create("acme").await;
    site.settle(joined(machine, 1, &network)).await;
    site.settle(parked(machine, 1)).await;

    // Each pass then ends between its detachment and its deployment.
    site.ndfc.script().lose_write_replies = true;
    site.ask_to_remove("acme", &network.network_id).await.unwrap();
    eventually("a lingering entry", || async {
        site.ndfc.has_said(r#""lanAttachState":"DEPLOYED","isLanAttached":false"#).then_some(())
    })
    .await;
    site.ndfc.script().lose_write_replies = false;
    site.remove(&network).await;
    assert_eq!(site.objects().await, before);
    assert!(!site.ndfc.has_said("Cannot delete"));
}

#[tokio::test]
async fn a_foreign_object_with_our_vni_is_neither_adopted_nor_deleted() {
    let few = Span { first: 30_000, last: 30_003 };
    let site = Site::with(|_| {}, |it| it.pools.network_vnis = few).await;
    site.plant_network("squatter", 30_002, 77).await;
    let before = site.objects().await;

    let network = site.try_create("acme").await;
    assert_eq!(network.state(), SetupState::Failed);
    assert!(network.reason.contains("already in use on NDFC"), "{}", network.reason);
    assert_eq!(site.objects().await, before);
}

#[tokio::test]
async fn a_machine_with_one_link_is_sent_with_its_switchs_peer() {
    let site = Site::start().await;
    let (mut machines, network) = (site.machines().await, site.create("acme").await);
    machines[0].ports.pop();
    site.settle(joined(&machines[0], 1, &network)).await;
    let workers = site.on_fabric("networks", &format!("{}-gpu", network.vrf)).await;
    assert_eq!((list(&workers["ports"]).count(), list(&workers["attachments"]).count()), (1, 2));
    assert!(!site.ndfc.has_said("VPC details not found"));
}

#[tokio::test]
async fn nothing_is_edited_during_a_deployment() {
    let mut site = Site::with(|it| it.delays.fabric = Duration::from_secs(2), |_| {}).await;
    let (machines, network) = (site.machines().await, site.create("acme").await);
    site.place(&joined(&machines[0], 1, &network)).await.unwrap();
    eventually("a deployment", || async { site.ndfc.has_said("IN PROGRESS").then_some(()) }).await;

    // A new writer knows of that deployment only from the controller.
    site.restart().await;
    join_all(machines[..2].iter().map(|it| site.settle(joined(it, 1, &network)))).await;
    assert!(!site.ndfc.has_said("OUT-OF-SYNC"));
}

#[tokio::test]
async fn an_operators_pending_change_is_not_deployed_with_ours() {
    let site = Site::start().await;
    let (machines, network) = (site.machines().await, site.create("acme").await);
    site.plant_network("half-done", 7000, 77).await;
    site.intend(&machines[1], "half-done", true).await;
    site.settle(joined(&machines[0], 1, &network)).await;
    assert_eq!(site.on_fabric("networks", "half-done").await["status"], "PENDING");
}

#[tokio::test]
async fn a_poll_names_at_most_thirty_networks() {
    let site = Site::start().await;
    site.steer("ndfc/settings", json!({ "limit_poll_names": true })).await;
    let tenants: Vec<_> = (0..8).map(|number| format!("t{number}")).collect();
    let networks = join_all(tenants.iter().map(|tenant| site.create(tenant))).await;
    site.settle(joined(&site.machines().await[0], 1, &networks[7])).await;
    crate::patrol::assert_intact(&site.inspect("t7").await);
}
