//! An unsafe site, an unwell Lustre, and wishes that change halfway.

use std::time::Duration;

use devstack::testing::eventually;
use proto::common::v1::SetupState;
use simulator::LustreVersion;

use crate::{
    plugin::{Plugin, request, start},
    site::Sim,
};

fn modify_default(property: &str, value: u8) -> String {
    format!("lctl nodemap_modify --name default --property {property} --value {value}")
}

#[tokio::test]
async fn nothing_is_made_or_mapped_while_the_site_is_unsafe() {
    let (sim, plugin) = start().await;
    plugin.onboard("acme").await;
    let (globex, machine) = (request("globex", None), &sim.machines().await[0]);
    sim.exec("lctl nodemap_activate 0").await;
    let before = sim.state().await;
    tokio::join!(
        plugin.until(&globex, |directory| directory.reason.contains("not active")),
        plugin.stalls(machine, 1, "acme", "not active"),
    );
    assert_eq!(sim.state().await, before);

    sim.exec(&modify_default("deny_unknown", 0)).await;
    sim.exec("lctl nodemap_activate 1").await;
    plugin.until(&globex, |directory| directory.reason.contains("not closed")).await;
    sim.exec(&modify_default("deny_unknown", 1)).await;
    plugin.reaches(&globex, SetupState::Active).await;
    plugin.settle(machine, 1, "acme").await;
}

#[tokio::test]
async fn a_tenant_can_mount_where_the_default_nodemap_denies_it() {
    let sim = Sim::start(LustreVersion::V2_17).await;
    sim.exec(&modify_default("deny_mount", 1)).await;
    sim.exec(&modify_default("deny_unknown", 0)).await;
    let nodemap = Plugin::start(Some(&sim.settings)).await.onboard("acme").await;
    assert_eq!(sim.parameter(&nodemap, "deny_mount").await.unwrap(), "0");
}

#[tokio::test]
async fn a_refusal_halfway_is_torn_down_and_a_new_id_succeeds() {
    let (sim, plugin) = start().await;
    let acme = request("acme", Some(1));
    sim.fault("slow").await;
    let made = eventually("the directory exists", || sim.try_exec("lfs project -d /lustre/acme"));
    tokio::join!(async { plugin.ensure(&acme).await.unwrap() }, made);
    sim.fault("reject").await;

    let failed = plugin.reaches(&acme, SetupState::Failed).await;
    assert!(failed.reason.starts_with("Lustre refused"), "{}", failed.reason);
    let history = failed.progress.unwrap().history;
    assert!(history.iter().any(|entry| entry.phase == "REMOVING_DIRECTORY"));
    assert_eq!(sim.try_exec("lfs project -d /lustre/acme").await, None);

    sim.fault("none").await;
    plugin.onboard("acme").await;
    plugin.reaches(&acme, SetupState::Failed).await;
}

#[tokio::test]
async fn a_missed_deadline_fails_only_once_lustre_is_clean() {
    let mut sim = Sim::start(LustreVersion::default()).await;
    sim.settings.phase_deadline = Duration::from_secs(1);
    let (plugin, acme) = (Plugin::start(Some(&sim.settings)).await, request("acme", Some(1)));
    sim.fault("slow").await;
    let made = eventually("the directory exists", || sim.try_exec("lfs project -d /lustre/acme"));
    let outage = async {
        made.await;
        sim.fault("down").await;
    };
    let tearing = plugin.until(&acme, |directory| directory.phase == "REMOVING_NODEMAP");
    let ((), tearing) = tokio::join!(outage, tearing);
    assert_eq!(tearing.state(), SetupState::Pending);

    sim.fault("none").await;
    let reason = plugin.reaches(&acme, SetupState::Failed).await.reason;
    assert_eq!(reason, "timed out after 1s: Lustre's management server is not answering");
    assert_eq!(sim.try_exec("lfs project -d /lustre/acme").await, None);
}

#[tokio::test]
async fn work_resumes_after_an_outage_or_lost_replies() {
    let (sim, plugin) = start().await;
    let nodemap = plugin.onboard("acme").await;
    for (fault, machine) in ["down", "lose_replies"].into_iter().zip(&sim.machines().await) {
        let tenant = request(fault, Some(1));
        sim.fault(fault).await;
        tokio::join!(
            plugin.until(&tenant, |directory| directory.reason.contains("not answering")),
            plugin.stalls(machine, 1, "acme", "not answering"),
        );
        sim.fault("none").await;
        plugin.reaches(&tenant, SetupState::Active).await;
        plugin.settle(machine, 1, "acme").await;
        assert_eq!(sim.nodemap_of(machine).await.unwrap(), nodemap);
    }
}

#[tokio::test]
async fn an_unmapping_that_overtakes_a_mapping_removes_its_range() {
    let (sim, plugin) = start().await;
    plugin.onboard("acme").await;
    let machine = &sim.machines().await[0];
    sim.fault("slow").await;
    let overtake = async {
        eventually("the range is added", || sim.nodemap_of(machine)).await;
        plugin.settle(machine, 1, "").await
    };
    let (_overtaken, _) = tokio::join!(plugin.map(machine, 1, "acme"), overtake);
    assert_eq!(sim.nodemap_of(machine).await, None);
}

#[tokio::test]
async fn a_removal_that_overtakes_the_creation_leaves_nothing() {
    let (sim, plugin) = start().await;
    let acme = request("acme", Some(1));
    sim.fault("slow").await;
    let made = eventually("the directory exists", || sim.try_exec("lfs project -d /lustre/acme"));
    tokio::join!(async { plugin.ensure(&acme).await.unwrap() }, made);
    plugin.remove(&acme).await.unwrap();
    sim.fault("none").await;
    plugin.reaches(&acme, SetupState::Deleted).await;
    assert!(!sim.state().await.to_string().contains("acme"));
}
