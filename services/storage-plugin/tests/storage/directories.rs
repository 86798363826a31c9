use std::collections::HashSet;

use domain::{Code, DirectoryId, Scope, TenantId};
use futures::future::join_all;
use proto::{
    common::v1::{IsolationLayer, SetupState},
    storage::v1::EnsureDirectoryRequest,
};
use storage_plugin::{
    drivers::lustre::output::Limits,
    model::{Directory, DirectoryPhase},
};

use crate::{
    plugin::{Plugin, request, start},
    site::{Machine, Sim, VERSIONS},
};

#[tokio::test]
async fn a_tenant_comes_and_goes_without_a_trace_on_each_release() {
    for version in VERSIONS {
        let sim = Sim::start(version).await;
        let plugin = Plugin::start(Some(&sim.settings)).await;
        let (acme, machine) = (request("acme", Some(5)), &sim.machines().await[0]);

        let directory = plugin.reaches(&acme, SetupState::Active).await;
        let nodemap = &*directory.nodemap;
        assert_eq!(directory.path, "/lustre/acme");
        assert_eq!(directory.isolation, [IsolationLayer::Nodemap as i32]);
        assert_eq!(sim.exec("lfs project -d /lustre/acme").await, "100000 P /lustre/acme");
        assert_eq!(sim.limits("100000").await, Limits { kib: 5 * 1024 * 1024, files: 0 });
        assert!(sim.parameter(nodemap, "fileset").await.unwrap().contains("/acme"));
        for (name, value) in
            [("admin_nodemap", "0"), ("trusted_nodemap", "1"), ("deny_unknown", "0")]
        {
            assert_eq!(sim.parameter(nodemap, name).await.unwrap(), value, "{version:?} {name}");
        }
        assert_eq!(plugin.ensure(&acme).await.unwrap(), directory);

        let mapped = plugin.settle(machine, 1, "acme").await;
        assert_eq!(mapped.isolation, directory.isolation);
        assert_eq!(sim.nodemap_of(machine).await.unwrap(), nodemap);
        assert!(plugin.settle(machine, 1, "").await.isolation.is_empty());
        assert_eq!(sim.nodemap_of(machine).await, None);

        sim.add_range(nodemap, "10.250.1.[10-17]").await;
        plugin.remove(&acme).await.unwrap();
        plugin.reaches(&acme, SetupState::Deleted).await;
        assert_eq!(sim.parameter(nodemap, "fileset").await, None);
        assert_eq!(sim.try_exec("lfs project -d /lustre/acme").await, None);
        assert_eq!(sim.limits("100000").await, Limits::default());
        // A persistent fileset that was left behind would come back with the name.
        sim.exec(&format!("lctl nodemap_add {nodemap}")).await;
        assert!(!sim.parameter(nodemap, "fileset").await.unwrap().contains("/acme"));
    }
}

#[tokio::test]
async fn the_fileset_is_persistent_before_2_17() {
    let (sim, plugin) = start().await;
    let nodemap = plugin.onboard("acme").await;
    sim.exec(&format!("lctl nodemap_del {nodemap}")).await;
    sim.exec(&format!("lctl nodemap_add {nodemap}")).await;
    assert_eq!(sim.parameter(&nodemap, "fileset").await.unwrap(), "/acme");
}

#[tokio::test]
async fn no_quota_but_an_unset_one_is_unlimited() {
    let (sim, plugin) = start().await;
    for (project, quota_gb, kib, files) in
        [("100000", None, 0, 0), ("100001", Some(0), 1, 1), ("100002", Some(1 << 44), 1 << 52, 0)]
    {
        plugin.reaches(&request(project, quota_gb), SetupState::Active).await;
        assert_eq!(sim.limits(project).await, Limits { kib, files });
    }
}

#[tokio::test]
async fn similar_tenants_get_their_own_nodemaps_and_projects() {
    let (sim, plugin) = start().await;
    let long = "a".repeat(63);
    let tenants = ["ac-me", "ac_me", "ac.me", "AC-ME", &format!("{long}1"), &format!("{long}2")];
    let nodemaps = join_all(tenants.map(|tenant| plugin.onboard(tenant))).await;
    assert_eq!(HashSet::<_>::from_iter(nodemaps).len(), tenants.len());

    let project =
        async |tenant| sim.exec(&format!("lfs project -d /lustre/{tenant}")).await[..6].to_owned();
    assert_eq!(HashSet::<_>::from_iter(join_all(tenants.map(project)).await).len(), tenants.len());
}

#[tokio::test]
async fn a_project_id_that_someone_else_uses_is_passed_over() {
    let (sim, plugin) = start().await;
    sim.exec("lfs setquota -p 100000 -b 0 -B 4096 -i 0 -I 0 /lustre").await;
    plugin.onboard("acme").await;
    assert!(sim.exec("lfs project -d /lustre/acme").await.starts_with("100001 P"));
    assert_eq!(sim.limits("100000").await.kib, 4096);
}

#[tokio::test]
async fn a_tenant_has_one_live_directory_however_requests_race() {
    let (_sim, plugin) = start().await;
    let rivals = [(); 4].map(|()| request("acme", None));
    let answers = join_all(rivals.iter().chain(&rivals).map(|rival| plugin.ensure(rival))).await;
    let (won, lost): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
    let won: Vec<_> = won.into_iter().map(|answer| answer.unwrap().directory_id).collect();
    assert!(won.len() == 2 && won[0] == won[1]);
    assert!(lost.into_iter().all(|answer| answer.unwrap_err().code == Code::Conflict));
}

#[tokio::test]
async fn a_removal_that_comes_first_forbids_the_creation() {
    let (sim, plugin) = start().await;
    let (acme, before) = (request("acme", None), sim.state().await);
    assert_eq!(plugin.remove(&acme).await.unwrap().state(), SetupState::Deleted);
    assert_eq!(plugin.ensure(&acme).await.unwrap().state(), SetupState::Deleted);
    assert_eq!(sim.state().await, before);
}

#[tokio::test]
async fn someone_elses_directory_is_neither_handed_out_nor_removed() {
    let (sim, plugin) = start().await;
    sim.exec("mkdir -p /lustre/acme/results").await;
    let (acme, before) = (request("acme", Some(1)), sim.state().await);
    let failed = plugin.reaches(&acme, SetupState::Failed).await;
    assert!(failed.reason.contains("/lustre/acme already exists"), "{}", failed.reason);
    assert_eq!(plugin.remove(&acme).await.unwrap().state(), SetupState::Deleted);
    assert_eq!(sim.state().await, before);
}

#[tokio::test]
async fn a_removal_waits_for_machines_and_then_for_data() {
    let (sim, plugin) = start().await;
    let (acme, machines) = (request("acme", None), sim.machines().await);
    let nodemap = plugin.reaches(&acme, SetupState::Active).await.nodemap;
    plugin.settle(&machines[0], 1, "acme").await;
    sim.exec("mkdir /lustre/acme/results").await;

    assert_eq!(plugin.remove(&acme).await.unwrap().state(), SetupState::Deleting);
    plugin.until(&acme, |directory| directory.reason.contains("still mapped")).await;
    plugin.stalls(&machines[1], 1, "acme", "no active directory").await;
    assert_eq!(sim.nodemap_of(&machines[0]).await.unwrap(), nodemap);

    plugin.settle(&machines[0], 1, "").await;
    plugin.until(&acme, |directory| directory.reason.contains("still holds data")).await;
    assert_eq!(sim.parameter(&nodemap, "fileset").await, None);
    assert_eq!(plugin.ensure(&request("acme", None)).await.unwrap_err().code, Code::Conflict);

    sim.exec("rmdir /lustre/acme/results").await;
    plugin.reaches(&acme, SetupState::Deleted).await;
}

#[tokio::test]
async fn a_directory_is_found_only_within_its_scope() {
    let plugin = Plugin::start(None).await;
    let (live, tombstone) = (request("acme", None), request("acme", None));
    plugin.ensure(&live).await.unwrap();
    plugin.remove(&tombstone).await.unwrap();

    let [acme, other]: [TenantId; 2] = ["acme", "other"].map(|id| id.parse().unwrap());
    for scope in [Scope::Platform, Scope::Tenant(acme.clone())] {
        let found = plugin.store.directory_of(&scope, &acme).await.unwrap().unwrap();
        assert_eq!(found.id(), live.directory_id);
    }
    assert_eq!(plugin.store.directory_of(&Scope::Tenant(other), &acme).await.unwrap(), None);
    let borrowed = EnsureDirectoryRequest { tenant_id: "other".into(), ..live };
    assert_eq!(plugin.ensure(&borrowed).await.unwrap_err().code, Code::NotFound);
    assert_eq!(plugin.remove(&borrowed).await.unwrap_err().code, Code::NotFound);
}

#[tokio::test]
async fn bad_input_is_refused_by_name() {
    let plugin = Plugin::start(None).await;
    let unnamed = EnsureDirectoryRequest { directory_id: String::new(), ..request("acme", None) };
    let machine = Machine { id: "abc123".into(), address: "10.8.1.[1-9]".into() };
    for (field, refusal) in [
        ("tenant_id", plugin.ensure(&request("../acme", None)).await.unwrap_err()),
        ("quota_gb", plugin.ensure(&request("acme", Some(u64::MAX))).await.unwrap_err()),
        ("directory_id", plugin.ensure(&unnamed).await.unwrap_err()),
        ("ib_address", plugin.map(&machine, 1, "acme").await.unwrap_err()),
    ] {
        assert!(refusal.code == Code::InvalidArgument && refusal.detail.starts_with(field));
    }
}

#[tokio::test]
async fn a_site_without_lustre_settles_with_no_layer() {
    let (plugin, acme) = (Plugin::start(None).await, request("acme", Some(1)));
    let directory = plugin.reaches(&acme, SetupState::Active).await;
    assert!(directory.isolation.is_empty() && directory.path.is_empty());
    let machine = Machine { id: "abc123".into(), address: "10.8.1.1".into() };
    assert!(plugin.settle(&machine, 1, "acme").await.isolation.is_empty());
    assert_eq!(plugin.remove(&acme).await.unwrap().state(), SetupState::Deleted);
}

#[test]
fn a_failure_tears_down_no_directory_that_is_in_use() {
    use DirectoryPhase::*;
    for (phase, expected) in [(Surveying, Failed), (Active, Active)] {
        let mut directory = Directory::new(DirectoryId::generate(), "acme".parse().unwrap(), None);
        directory.phase = phase;
        directory.fail("a step failed".into());
        assert_eq!(directory.phase, expected);
    }
}
