use serde_json::{Value, json};

use super::{items, volume};
use crate::harness::{Site, Tenant, eventually, text};

/// Waits until the API and the machine itself show just these mounts.
async fn await_mounts(site: &Site, tenant: &Tenant, node: &Value, wanted: &[(&str, &str)]) {
    let is_wanted = |list: &Value| {
        let mounts = items(&list["items"]).iter();
        mounts.clone().all(|it| it["state"] == "MOUNTED")
            && mounts
                .map(|it| (text(&it["mount_point"]), text(&it["access"])))
                .eq(wanted.iter().copied())
    };
    tenant
        .admin
        .until(&format!("/api/baremetal-manager/{}/mounts", text(&node["node_id"])), is_wanted)
        .await;
    let agrees = || async {
        let mounts = site.hardware(node).await["mounts"].take();
        mounts.as_object().unwrap().keys().eq(wanted.iter().map(|mount| mount.0)).then_some(())
    };
    eventually("the machine's own mounts", agrees).await;
}

#[tokio::test]
async fn a_volume_follows_its_grants_and_outlives_its_nodes() {
    const DIRECTORY: (&str, &str) = ("/mnt/gpuaas/tenant", "READ_WRITE");
    const AT: &str = "/mnt/gpuaas/volumes/main/data";
    let site = Site::shared().await;
    let (tenant, rival) =
        tokio::join!(site.onboard("lender", json!({})), site.onboard("Lender", json!({})));
    let (owner, grantee, stranger) = tokio::join!(
        tenant.active_node(json!({})),
        tenant.active_node(json!({"project_id": "other"})),
        rival.active_node(json!({"project_id": "other"})),
    );
    let data = tenant.active_volume("data", 10).await;
    let path = text(&data["path"]);
    site.lustre(&format!("fallocate -l 1M {path}/checkpoint")).await;
    let access = async |path| {
        json!([
            site.access(&owner, path).await,
            site.access(&grantee, path).await,
            site.access(&stranger, path).await
        ])
    };
    assert_eq!(access("/lustre/lender").await, json!(["rw", "rw", null]));
    assert_eq!(access(path).await, json!(["rw", null, null]));
    await_mounts(&site, &tenant, &owner, &[DIRECTORY, (AT, "READ_WRITE")]).await;

    for (granted, seen) in [("READ_ONLY", "ro"), ("READ_WRITE", "rw")] {
        let grant = json!({"grantee_project_id": "other", "access": granted});
        tenant.admin.post(&volume(&data, "/grants"), &grant).await.expect(202);
        await_mounts(&site, &tenant, &grantee, &[DIRECTORY, (AT, granted)]).await;
        tenant.admin.await_state(&volume(&data, ""), "ACTIVE").await;
        assert_eq!(access(path).await, json!(["rw", seen, null]));
    }
    tenant.admin.delete(&volume(&data, "/grants/other")).await.expect(202);
    tenant.admin.await_state(&volume(&data, ""), "ACTIVE").await;
    assert_eq!(access(path).await, json!(["rw", null, null]));
    await_mounts(&site, &tenant, &grantee, &[DIRECTORY]).await;

    tenant.admin.delete(&volume(&data, "")).await.expect(202);
    await_mounts(&site, &tenant, &owner, &[DIRECTORY]).await;
    tenant.admin.post(&volume(&data, "/restore"), &json!({})).await.expect(202);
    await_mounts(&site, &tenant, &owner, &[DIRECTORY, (AT, "READ_WRITE")]).await;

    tenant.release(&owner).await;
    assert_eq!(site.access(&owner, path).await, json!(null));
    let next = tenant.active_node(json!({})).await;
    await_mounts(&site, &tenant, &next, &[DIRECTORY, (AT, "READ_WRITE")]).await;
    assert_eq!(site.access(&next, &format!("{path}/checkpoint")).await, "rw");
}

#[tokio::test]
async fn the_directory_and_the_volumes_share_the_tenants_quota() {
    let site = Site::shared().await;
    let tenant = site.onboard("sized", json!({"storage_gb": 100})).await;
    let order = async |gb| {
        tenant
            .admin
            .post("/api/storage/tenant", &json!({"tenant_id": "sized", "quota_gb": gb}))
            .await
    };
    let await_size = |gb| {
        tenant.admin.until("/api/storage/tenant/sized", move |it| {
            it["state"] == "ACTIVE" && it["quota_gb"] == gb
        })
    };

    let data = tenant.active_volume("data", 30).await;
    await_size(70).await;
    let breach = order(71).await.refused(422, "QUOTA_EXCEEDED", "storage_gb");
    assert_eq!([&breach["limit"], &breach["used"], &breach["requested"]], [100, 30, 71]);

    let directory = order(50).await.expect(202);
    assert!(["path", "nodemap", "pkey"].iter().all(|field| directory[field] != ""), "{directory}");
    await_size(50).await;
    assert_eq!(
        tenant.quota().await["storage_gb"],
        json!({"limit": 100, "used": 80, "level": "WARNING"})
    );
    tenant.order_volume("more", 21).await.refused(422, "QUOTA_EXCEEDED", "storage_gb");

    site.lustre("fallocate -l 20G /lustre/sized/set").await;
    order(10).await.refused(409, "CONFLICT", "below current use");
    tenant.admin.delete(&volume(&data, "?purge=true")).await.expect(202);
    tenant.admin.await_state(&volume(&data, ""), "DELETED").await;
    assert_eq!(tenant.quota().await["storage_gb"]["used"], 50);
}

#[tokio::test]
async fn a_project_with_a_volume_is_deleted_only_with_cascade() {
    let site = Site::shared().await;
    let tenant = site.onboard("hoarder", json!({})).await;
    let data = tenant.active_volume("data", 1).await;
    site.lustre(&format!("fallocate -l 1M {}/checkpoint", text(&data["path"]))).await;

    let project = "/api/tenants/hoarder/projects/main";
    tenant.admin.delete(project).await.refused(409, "CONFLICT", "volumes");
    tenant.admin.delete(&format!("{project}?cascade=true")).await.expect(202);
    tenant.admin.await_state(project, "DELETED").await;
    site.lustre(&format!("test ! -e {}", text(&data["path"]))).await;
    assert_eq!(tenant.quota().await["storage_gb"]["used"], 0);
}
