use domain::{Code, Service};
use proto::{
    common::v1::SetupState,
    storage::v1::{Access, ListVolumesRequest, volume_service_server::VolumeService},
};
use serde_json::json;

use crate::tenant::{administrator, answer, member, start};

const DIRECTORY: &str = "/mnt/gpuaas/tenant Lustre ReadWrite";

#[tokio::test]
async fn a_grant_opens_a_volume_to_one_project_of_its_own_tenant() {
    let (sim, plugin) = start().await;
    plugin.onboard("globex").await;
    for (host, owner) in (4..).zip(["acme/vision", "acme/speech", "acme/other", "globex/speech"]) {
        plugin.arrive(host, owner).await;
    }
    let volume = plugin.create("data", 1).await;
    assert_eq!(plugin.mounts("speech").await, [DIRECTORY]);

    for (access, rule) in [(Access::ReadOnly, "10.1.0.5 ro"), (Access::ReadWrite, "10.1.0.5 rw")] {
        let grant = plugin.grant(member("vision"), &volume, "speech", access).await.unwrap();
        assert_eq!(grant.state(), SetupState::Pending);
        assert_eq!(plugin.active(&volume).await.grants[0].state(), SetupState::Active);
        assert_eq!(sim.exports("primary", &volume.path).await, ["10.1.0.4 rw", rule]);
        let mount = format!("/mnt/gpuaas/volumes/vision/data Nfs {access:?}");
        assert_eq!(plugin.mounts("speech").await, [DIRECTORY, &mount]);
    }

    plugin.active(&plugin.revoke(&volume, "speech").await).await;
    assert_eq!(sim.exports("primary", &volume.path).await, ["10.1.0.4 rw"]);
    assert_eq!(plugin.mounts("speech").await, [DIRECTORY]);
    plugin.events(Service::BaremetalManager, "grant.changed", 3).await;
}

#[tokio::test]
async fn a_grantee_sees_the_volume_and_its_own_grant_but_changes_nothing() {
    let (_sim, plugin) = start().await;
    let volume = plugin.create("data", 1).await;
    let listed = async || {
        let reply =
            plugin.api.list_volumes(member("speech").join(ListVolumesRequest::default())).await;
        answer(reply).unwrap().items.len()
    };
    assert_eq!(plugin.read(member("speech"), &volume).await.unwrap_err().code, Code::NotFound);
    assert_eq!(listed().await, 0);

    for grantee in ["speech", "other"] {
        plugin.grant(administrator(), &volume, grantee, Access::ReadOnly).await.unwrap();
    }
    let seen = plugin.read(member("speech"), &volume).await.unwrap().grants;
    assert!(matches!(&seen[..], [own] if own.grantee_project_id == "speech"), "{seen:?}");
    assert_eq!(listed().await, 1);
    let raised = plugin.grant(member("speech"), &volume, "speech", Access::ReadWrite).await;
    assert_eq!(raised.unwrap_err().code, Code::Forbidden);

    plugin.delete(&volume, false).await;
    assert_eq!(plugin.read(member("speech"), &volume).await.unwrap_err().code, Code::NotFound);
    assert_eq!(listed().await, 0);
}

#[tokio::test]
async fn a_bad_grant_is_refused_by_name() {
    let (_sim, plugin) = start().await;
    let volume = plugin.create("data", 1).await;
    for (grantee, access, field) in [
        ("vision", Access::ReadOnly, "grantee_project_id"),
        ("*(rw)", Access::ReadOnly, "grantee_project_id"),
        ("speech", Access::Unspecified, "access"),
    ] {
        let refusal = plugin.grant(administrator(), &volume, grantee, access).await.unwrap_err();
        assert!(
            refusal.code == Code::InvalidArgument && refusal.detail.starts_with(field),
            "{refusal:?}"
        );
    }
}

#[tokio::test]
async fn a_revocation_is_pending_until_every_gateway_shows_it() {
    let (sim, plugin) = start().await;
    plugin.arrive(5, "acme/speech").await;
    let volume = plugin.create("data", 1).await;
    plugin.grant(administrator(), &volume, "speech", Access::ReadWrite).await.unwrap();
    plugin.active(&volume).await;

    sim.conditions(json!({ "down": ["partner"] })).await;
    plugin.revoke(&volume, "speech").await;
    plugin.volume_when(&volume, |it| it.reason == "the NFS gateway is not answering").await;
    assert!(sim.exports("primary", &volume.path).await.is_empty());
    assert_eq!(sim.exports("partner", &volume.path).await, ["10.1.0.5 rw"]);

    sim.conditions(json!({})).await;
    plugin.active(&volume).await;
    assert!(sim.exports("partner", &volume.path).await.is_empty());
}
