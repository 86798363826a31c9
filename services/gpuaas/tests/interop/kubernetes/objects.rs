//! What whoever has `kubectl` sees of the sites, and does to them.

use std::{fs, time::Duration};

use domain::time;
use serde_json::{Value, json};

use super::{cluster::shipped, shared, shared_cluster};
use crate::{
    harness::{Stack, eventually, text},
    suite::{
        Cloud,
        certificates::inventory,
        client::{Invitation, Listener, done, new_uuid},
    },
};

#[tokio::test]
async fn the_object_follows_the_site_and_never_shows_its_otp() {
    let (cluster, Cloud { first, .. }) = (shared_cluster().await, Cloud::of(shared().await).await);
    let fields = json!({"name": "pune-1", "provider": "objects", "fcorg": "west"});
    let created = first.invite(fields).await;
    let uuid = &created.uuid;
    let object = cluster.object(uuid).await;
    assert_eq!(
        object["spec"],
        json!({"uuid": uuid, "sitename": "pune-1", "provider": "objects", "fcorg": "west"})
    );
    assert_eq!(object["metadata"]["annotations"], Value::Null);
    assert_sealed(&object, &created);

    let rolled = first.roll(uuid).await;
    assert_sealed(&cluster.object(uuid).await, &rolled);

    let holder = first.join(&rolled).await;
    done(&first.call(&holder, "register", uuid).await);
    first.call(&holder, "heartbeat", uuid).await.expect(200);
    let status = eventually("the silence to be stored", || async {
        let status = cluster.object(uuid).await["status"].take();
        (status["controlplanestatus"] == "Unreachable").then_some(status)
    })
    .await;
    assert_eq!(status["bootstrapstate"], "RegistrationComplete");
    assert_eq!(status["otp"]["passcode"], "");
}

#[tokio::test]
async fn a_site_of_nvidias_manager_is_adopted() {
    let (cluster, Cloud { first, .. }) = (shared_cluster().await, Cloud::of(shared().await).await);
    // That manager leaves even a used OTP in place.
    let leave = async |state: &str| {
        let site = Invitation { uuid: new_uuid(), otp: "zK-3_dQx9bT0aLw5YhUe7nRcVm8=".into() };
        cluster.create(&bare_object("csm", &site.uuid).to_string()).await;
        let otp = json!({"passcode": site.otp, "timestamp": time::now() + Duration::from_hours(1)});
        let patch = json!({"status": {"otp": otp, "bootstrapstate": state}}).to_string();
        let name = format!("site/site-{}", site.uuid);
        cluster
            .kubectl(&["patch", &name, "--subresource=status", "--type=merge", "-p", &patch])
            .await;
        site
    };

    let waiting = leave("AwaitHandshake").await;
    let site = first.site(&waiting.uuid).await;
    assert_eq!((text(&site["name"]), text(&site["otp"])), ("theirs", &*waiting.otp));
    assert_sealed(&cluster.object(&waiting.uuid).await, &waiting);
    done(&first.call(&first.join(&waiting).await, "register", &waiting.uuid).await);

    // Here the redemption is the first read.
    let unread = leave("AwaitHandshake").await;
    done(&first.call(&first.join(&unread).await, "register", &unread.uuid).await);

    let joined = leave("HandshakeComplete").await;
    first.redeem(&joined, None).await.refused(409, "CONFLICT", "OTP already used");
    assert_eq!(cluster.object(&joined.uuid).await["status"]["otp"]["passcode"], "");
    first.join(&first.roll(&joined.uuid).await).await;
}

#[tokio::test]
async fn a_site_without_a_status_admits_nobody_until_a_roll() {
    let (cluster, Cloud { first, .. }) = (shared_cluster().await, Cloud::of(shared().await).await);
    let uuid = new_uuid();
    cluster.create(&bare_object("csm", &uuid).to_string()).await;

    let guess = Invitation { uuid: uuid.clone(), otp: "A".repeat(20) };
    first.redeem(&guess, None).await.refused(401, "UNAUTHENTICATED", "Bad OTP");
    assert_eq!(first.site(&uuid).await["otp"], "");
    first.join(&first.roll(&uuid).await).await;
}

#[tokio::test]
async fn a_site_removed_with_kubectl_loses_its_certificate() {
    let cluster = shared_cluster().await;
    let Cloud { stack, first, second } = Cloud::of(shared().await).await;
    // The bystander is the older, so the sweep has judged it too by the end.
    let ((kept, bystander), (uuid, holder)) = (first.member().await, first.member().await);
    cluster.kubectl(&["delete", "site", &format!("site-{uuid}")]).await;
    first.call(&holder, "renew", &uuid).await.refused(404, "NOT_FOUND", "site UUID not found");

    let open = first.showing(&holder);
    let is_closed =
        || async { Ok(open.try_send(reqwest::Method::GET, "/healthz", "").await.err()) };
    // The sweep leaves a young certificate alone for 45 s.
    let limit = Duration::from_mins(3);
    loadtest::wait::until("its connection to be closed", limit, is_closed).await.unwrap();
    eventually("a refusal", || async { (!second.admits(&holder).await).then_some(()) }).await;
    assert_eq!(inventory(&stack, &uuid, "REVOKED").await, [holder.id()]);
    second.call(&bystander, "heartbeat", &kept).await.expect(200);
}

#[tokio::test]
async fn another_namespace_lists_its_own_sites_however_many() {
    let cluster = shared_cluster().await;
    let rbac = fs::read_to_string(shipped("rbac.yaml")).unwrap();
    cluster.create(&rbac.replace("csm", "crowded")).await;
    // More than the store reads at once.
    let mut uuids: Vec<_> = (0..260).map(|_| new_uuid()).collect();
    let mut items: Vec<_> = uuids.iter().map(|uuid| bare_object("crowded", uuid)).collect();
    items.extend([bare_object("crowded", "with-no-uuid"), bare_object("default", &new_uuid())]);
    cluster.create(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).await;

    let settings = format!("[site-manager.sites]\n{}", cluster.settings("crowded").await);
    let stack = Stack::start(1, &settings).await;
    let sites = Listener::of(&stack, "site-manager").await;
    let listed = sites.admin.items("/v1/site?page_size=1000").await;
    uuids.sort();
    assert_eq!(listed.iter().map(|site| text(&site["siteuuid"])).collect::<Vec<_>>(), uuids);
}

fn bare_object(namespace: &str, uuid: &str) -> Value {
    json!({
        "apiVersion": "forge.nvidia.io/v1",
        "kind": "Site",
        "metadata": {"name": format!("site-{uuid}"), "namespace": namespace},
        "spec": {"uuid": uuid, "sitename": "theirs", "provider": "nvidia", "fcorg": "org"},
    })
}

#[track_caller]
fn assert_sealed(object: &Value, site: &Invitation) {
    assert_eq!(object["status"]["bootstrapstate"], "AwaitHandshake");
    assert!(text(&object["status"]["otp"]["passcode"]).starts_with("sealed:"), "{object}");
    assert!(!object.to_string().contains(&site.otp), "{object}");
}
