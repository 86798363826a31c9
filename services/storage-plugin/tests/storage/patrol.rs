//! A tenant's report, and the repair of what it shows.

use std::time::Duration;

use devstack::testing::eventually;
use domain::Service;
use proto::common::v1::{Inspection, IsolationLayer, Verdict, Wall};
use simulator::LustreVersion;

use crate::{
    exports::{await_exports, export_by_hand},
    plugin::Plugin,
    site::VERSIONS,
    tenant::{start, start_with},
};

fn walls(found: &Inspection) -> impl Iterator<Item = &Wall> {
    found.machines.iter().chain(&found.walls)
}

fn strays(found: &Inspection) -> Vec<&str> {
    found.foreign_members.iter().map(|stray| &*stray.member).collect()
}

/// Waits until every wall is intact, and all drift was recorded and has been resolved.
async fn repaired(plugin: &Plugin, tenant_id: &str) {
    let is_whole = |found: &Inspection| {
        walls(found).all(|wall| wall.verdict() == Verdict::Intact)
            && found.foreign_members.is_empty()
            && !found.drifts.is_empty()
            && found.drifts.iter().all(|drift| drift.resolved_at.is_some())
    };
    eventually("the walls are whole", || async {
        Some(plugin.inspect(tenant_id).await).filter(is_whole)
    })
    .await;
}

#[tokio::test]
async fn the_report_reads_each_release_and_its_drift_is_repaired() {
    for version in VERSIONS {
        let (sim, plugin) = start_with(version, |_| ()).await;
        let machine = &sim.machines().await[0];
        plugin.settle(machine, 1, "acme").await;
        let nodemap = sim.nodemap_of(machine).await.unwrap();

        let found = plugin.inspect("acme").await;
        assert!(walls(&found).all(|wall| wall.verdict() == Verdict::Intact), "{found:?}");
        assert_eq!(
            found.machines[0].actual,
            [format!("{}@o2ib in nodemap {nodemap}", machine.address)]
        );
        assert!(found.walls[0].actual.contains(&"fileset=/acme".into()), "{found:?}");

        sim.exec(&format!(
            "lctl nodemap_set_fileset --name {nodemap} --fileset clear && \
             lctl nodemap_modify --name {nodemap} --property admin --value 1 && \
             lctl nodemap_del_range --name {nodemap} --range {}@o2ib",
            machine.address
        ))
        .await;
        let found = plugin.inspect("acme").await;
        assert!(found.machines[0].has_drifted() && found.walls[0].has_drifted(), "{found:?}");

        repaired(&plugin, "acme").await;
        assert!(sim.parameter(&nodemap, "fileset").await.unwrap().contains("/acme"));
        assert_eq!(sim.parameter(&nodemap, "admin_nodemap").await.unwrap(), "0");
        assert_eq!(sim.nodemap_of(machine).await, Some(nodemap));
    }
}

#[tokio::test]
async fn a_machine_in_the_wrong_nodemap_shows_to_both_tenants_and_names_neither() {
    let (sim, plugin) = start().await;
    let (globex, machine) = (plugin.onboard("globex").await, &sim.machines().await[0]);
    plugin.settle(machine, 1, "acme").await;
    let acme = sim.nodemap_of(machine).await.unwrap();
    let plant = async || {
        let range = format!("--range {}@o2ib", machine.address);
        sim.exec(&format!("lctl nodemap_del_range --name {acme} {range} && lctl nodemap_add_range --name {globex} {range}")).await;
    };

    plant().await;
    let found = plugin.inspect("globex").await;
    assert_eq!(strays(&found), [format!("range {}@o2ib", machine.address)]);
    assert!(!format!("{found:?}").contains("acme"));
    tokio::join!(repaired(&plugin, "globex"), repaired(&plugin, "acme"));
    assert_eq!(sim.nodemap_of(machine).await.as_ref(), Some(&acme));

    let history = format!("{:?}", plugin.inspect("acme").await.drifts);
    assert!(history.contains("foreign nodemap") && !history.contains("globe"), "{history}");
}

#[tokio::test]
async fn the_patrol_repairs_unasked_raises_an_alert_and_spares_what_is_not_ours() {
    let often =
        |config: &mut storage_plugin::Config| config.storage.patrol_every = Duration::from_secs(1);
    let (sim, plugin) = start_with(LustreVersion::default(), often).await;
    let nodemap = plugin.directory_when(|_| true).await.nodemap;
    sim.exec("lctl nodemap_add backup && lctl nodemap_set_fileset --name backup --fileset /backup")
        .await;
    sim.add_range("backup", "10.77.0.[1-9]").await;
    let before = sim.state().await;

    sim.add_range(&nodemap, "10.78.0.[1-9]").await;
    for kind in ["alert.firing", "alert.resolved"] {
        assert_eq!(plugin.events(Service::AlertRelay, kind, 1).await[0].tenant_id, "acme");
    }
    assert_eq!(sim.state().await, before);
}

#[tokio::test]
async fn a_deleted_nodemap_comes_back_with_its_machines() {
    let (sim, plugin) = start().await;
    let machine = &sim.machines().await[0];
    plugin.settle(machine, 1, "acme").await;
    let before = sim.state().await;

    sim.exec(&format!("lctl nodemap_del {}", sim.nodemap_of(machine).await.unwrap())).await;
    repaired(&plugin, "acme").await;
    assert_eq!(sim.state().await, before);
}

#[tokio::test]
async fn an_export_that_was_widened_by_hand_shows_and_is_repaired() {
    let (sim, plugin) = start().await;
    plugin.arrive(4, "acme/vision").await;
    let path = plugin.create("data", 1).await.path;

    let widened =
        sim.exec_on("partner", &format!("exportfs -o rw,fsid=9 10.2.0.7:{path}"), "").await;
    assert_eq!(widened["exit"], 0);
    assert_eq!(strays(&plugin.inspect("acme").await), ["client 10.2.0.7"]);
    repaired(&plugin, "acme").await;
    await_exports(&sim, &path, &["10.1.0.4 rw"]).await;
}

#[tokio::test]
async fn the_sites_own_export_of_the_root_is_reported_and_left_to_its_operator() {
    let (sim, plugin) = start().await;
    export_by_hand(&sim, "/lustre *(ro,fsid=9)").await;
    assert_eq!(strays(&plugin.inspect("acme").await), ["client <world>, through /lustre"]);

    plugin.events(Service::AlertRelay, "alert.firing", 1).await;
    plugin.create("data", 1).await;
    assert_eq!(sim.exports("primary", "/lustre").await, ["* ro"]);
    export_by_hand(&sim, "").await;
    repaired(&plugin, "acme").await;
}

#[tokio::test]
async fn an_unsafe_site_is_drift_and_a_silent_device_is_unknown() {
    let (sim, plugin) = start().await;
    sim.exec("lctl nodemap_activate 0").await;
    let found = plugin.inspect("acme").await;
    assert!(walls(&found).any(|wall| wall.subject == "the file system" && wall.has_drifted()));

    sim.fault("down").await;
    let found = plugin.inspect("acme").await;
    let verdicts: Vec<_> = walls(&found).map(|wall| (wall.layer(), wall.verdict())).collect();
    assert_eq!(
        verdicts,
        [IsolationLayer::Nodemap, IsolationLayer::Nfs].map(|it| (it, Verdict::Unknown))
    );
}

#[tokio::test]
async fn another_nodemap_that_leads_to_a_tenants_files_shows_in_its_report() {
    let trusted = |config: &mut storage_plugin::Config| {
        config.lustre.as_mut().unwrap().admin_nodemaps = vec!["servers".into()]
    };
    let (sim, plugin) = start_with(LustreVersion::default(), trusted).await;
    plugin.create("data", 1).await;
    sim.exec("lctl nodemap_add servers && lctl nodemap_add backup").await;
    sim.add_range("servers", "10.76.0.[1-9]").await;
    assert!(!plugin.inspect("acme").await.has_drift());

    sim.add_range("backup", "10.77.0.1").await;
    assert_eq!(plugin.failed_checks().await[0].detail, "these see every tenant's files: backup");
    for (fileset, breached) in [
        ("clear", &["the tenant's directory", "volume vision/data"][..]),
        ("/acme/results", &["the tenant's directory"]),
        ("/.volumes", &["volume vision/data"]),
        ("/acme-2", &[]),
    ] {
        sim.exec(&format!("lctl nodemap_set_fileset --name backup --fileset {fileset}")).await;
        let found = plugin.inspect("acme").await.foreign_members;
        assert_eq!(Vec::from_iter(found.iter().map(|it| &it.found_in)), breached, "{fileset}");
    }
}
