use std::time::Duration;

use domain::Code;
use futures::future::join_all;
use mesh::{RepeatKey, UserCall};
use proto::{
    common::v1::SetupState,
    storage::v1::{
        Access, CreateVolumeRequest, RemoveVolumesRequest, volume_service_server::VolumeService,
    },
};
use simulator::LustreVersion;
use tonic::Request;

use crate::{
    plugin,
    site::VERSIONS,
    tenant::{VIP, administrator, answer, new_volume, start, start_with},
};

#[tokio::test]
async fn a_volume_comes_and_goes_without_a_trace_on_each_release() {
    for version in VERSIONS {
        let (sim, plugin) = start_with(version, |_| ()).await;
        plugin.arrive(4, "acme/vision").await;
        let before = sim.state().await;

        let volume = plugin.create("data", 5).await;
        assert_eq!(volume.path, format!("/lustre/.volumes/{}", volume.volume_id));
        assert_eq!(volume.nfs_source, format!("{VIP}:{}", volume.path));
        assert_eq!(sim.exports("primary", &volume.path).await, ["10.1.0.4 rw"]);
        let project = sim.project_of(&volume.path).await;
        for gb in [9, 2] {
            plugin.active(&plugin.resize(&volume, gb).await.unwrap()).await;
            assert_eq!(sim.limits(&project).await.kib, gb << 20);
            assert_eq!(plugin.ledger.account().used_gb(), gb);
        }

        sim.exec(&format!("fallocate -l 1500M {}/checkpoint", volume.path)).await;
        assert_eq!(plugin.resize(&volume, 1).await.unwrap_err().code, Code::Conflict);
        plugin.delete(&volume, true).await;
        plugin.volume_when(&volume, |it| it.state() == SetupState::Deleted).await;
        assert_eq!(plugin.ledger.account().used_gb(), 0);
        let after = sim.state().await;
        for part in ["directories", "quotas", "exports"] {
            assert_eq!(after[part], before[part], "{version:?}");
        }
    }
}

#[tokio::test]
async fn a_deletion_ends_access_at_once_and_can_be_undone() {
    let (sim, plugin) = start().await;
    plugin.arrive(4, "acme/speech").await;
    let volume = plugin.create("data", 5).await;
    plugin.grant(administrator(), &volume, "speech", Access::ReadOnly).await.unwrap();
    sim.exec(&format!("fallocate -l 1M {}/checkpoint", volume.path)).await;

    let destroy_at = plugin.delete(&volume, false).await.destroy_at;
    let waiting = plugin.volume_when(&volume, |it| it.phase == "WITHDRAWN").await;
    assert_eq!(waiting.state(), SetupState::Deleting);
    assert!(sim.exports("primary", &volume.path).await.is_empty());
    assert_eq!(plugin.delete(&volume, false).await.destroy_at, destroy_at);
    assert_eq!(plugin.resize(&volume, 6).await.unwrap_err().code, Code::Conflict);
    // It keeps its name and its quota, so nothing can stand in the way of its return.
    assert_eq!(plugin.try_create(new_volume("data", 1)).await.unwrap_err().code, Code::Conflict);
    assert_eq!(plugin.ledger.account().used_gb(), 5);

    let restored = plugin.active(&plugin.restore(&volume).await.unwrap()).await;
    assert_eq!(restored.destroy_at, None);
    assert_eq!(sim.exports("primary", &volume.path).await, ["10.1.0.4 ro"]);
    sim.exec(&format!("test -e {}/checkpoint", volume.path)).await;
}

#[tokio::test]
async fn a_deleted_volume_is_destroyed_once_its_grace_has_run_out() {
    let grace = Duration::from_secs(1);
    let (sim, plugin) =
        start_with(LustreVersion::default(), |config| config.storage.grace = grace).await;
    let volume = plugin.create("data", 5).await;
    sim.exec(&format!("fallocate -l 1M {}/checkpoint", volume.path)).await;

    let destroy_at =
        plugin.delete(&volume, false).await.destroy_at.and_then(proto::time::decode).unwrap();
    plugin.volume_when(&volume, |it| it.state() == SetupState::Deleted).await;
    assert!(domain::time::now() >= destroy_at);
    sim.exec(&format!("test ! -e {}", volume.path)).await;
    assert_eq!(plugin.restore(&volume).await.unwrap_err().code, Code::Conflict);
    assert_ne!(plugin.create("data", 5).await.path, volume.path);
}

#[tokio::test]
async fn a_volume_that_lustre_refuses_fails_and_returns_its_quota() {
    let (sim, plugin) = start().await;
    sim.fault("reject").await;
    let volume = plugin.try_create(new_volume("data", 5)).await.unwrap();
    let failed = plugin.volume_when(&volume, |it| it.state() == SetupState::Failed).await;
    assert!(failed.reason.starts_with("Lustre refused"), "{}", failed.reason);
    assert_eq!(plugin.ledger.account().used_gb(), 0);
}

#[tokio::test]
async fn no_volume_is_made_while_the_site_is_unsafe() {
    let (sim, plugin) = start().await;
    sim.exec("lctl nodemap_activate 0").await;
    let volume = plugin.try_create(new_volume("data", 5)).await.unwrap();
    plugin.volume_when(&volume, |it| it.reason.contains("not active")).await;
    assert_eq!(sim.exec("ls -A /lustre/.volumes").await, "");
    sim.exec("lctl nodemap_activate 1").await;
    plugin.active(&volume).await;
}

#[tokio::test]
async fn racing_orders_share_no_name_and_exceed_no_quota() {
    let (_sim, plugin) = start().await;
    let twins = join_all([(); 4].map(|()| plugin.try_create(new_volume("data", 1)))).await;
    assert_eq!(twins.iter().flatten().count(), 1);
    assert_eq!(plugin.ledger.account().used_gb(), 1);

    plugin.ledger.account().limit_gb = Some(10);
    let rivals =
        join_all(["a", "b", "c", "d"].map(|name| plugin.try_create(new_volume(name, 4)))).await;
    assert_eq!(rivals.iter().flatten().count(), 2);
    assert_eq!(plugin.ledger.account().used_gb(), 9);
}

#[tokio::test]
async fn a_repeated_order_gets_the_first_answer() {
    let (_sim, plugin) = start().await;
    let order = || {
        let key = RepeatKey { id: "key".into(), fingerprint: "body".into(), implied: false };
        let call = UserCall { repeat_key: Some(key), ..administrator() };
        plugin.api.create_volume(call.join(new_volume("data", 5)))
    };
    let first = answer(order().await).unwrap();
    assert_eq!(answer(order().await).unwrap(), first);
    assert_eq!(plugin.ledger.account().used_gb(), 5);
}

#[tokio::test]
async fn a_name_that_could_reach_a_path_or_a_shell_is_refused() {
    let (_sim, plugin) = start().await;
    for name in ["", "..", "a/b", "a b", "a;b", "$(id)", "-rf", "a\n/ *(rw)", &"a".repeat(65)] {
        let refusal = plugin.try_create(new_volume(name, 1)).await.unwrap_err();
        assert!(
            refusal.code == Code::InvalidArgument && refusal.detail.starts_with("name"),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_site_without_a_gateway_has_no_volumes() {
    let (_sim, plugin) = plugin::start().await;
    plugin.onboard("acme").await;
    let refusal = plugin.try_create(new_volume("data", 1)).await.unwrap_err();
    assert_eq!(refusal.detail, "this site has no NFS gateway");
}

#[tokio::test]
async fn a_deleted_project_loses_its_volumes_and_its_grants() {
    let (sim, plugin) = start().await;
    let lent = plugin.create("lent", 1).await;
    plugin.grant(administrator(), &lent, "speech", Access::ReadWrite).await.unwrap();
    let own = CreateVolumeRequest { project_id: "speech".into(), ..new_volume("own", 2) };
    let own = plugin.active(&plugin.try_create(own).await.unwrap()).await;

    let remove = || async {
        let request =
            RemoveVolumesRequest { tenant_id: "acme".into(), project_id: "speech".into() };
        answer(plugin.api.remove_volumes(Request::new(request)).await).unwrap().remaining
    };
    assert_eq!(remove().await, 1);
    plugin.volume_when(&own, |it| it.state() == SetupState::Deleted).await;
    assert_eq!(remove().await, 0);
    sim.exec(&format!("test ! -e {}", own.path)).await;
    assert_eq!(plugin.active(&lent).await.grants, []);
}
