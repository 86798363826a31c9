//! The size of a tenant's directory.

use domain::Code;
use proto::{
    events::v1::{DeliverRequest, Event, event_service_server::EventService},
    storage::v1::{OrderDirectoryRequest, storage_service_server::StorageService},
};
use storage_plugin::drivers::lustre::output::Limits;
use tonic::Request;

use crate::tenant::{answer, member, new_volume, start};

fn sized(quota_gb: Option<u64>, tier: &str) -> OrderDirectoryRequest {
    OrderDirectoryRequest { tenant_id: "acme".into(), quota_gb, tier: tier.into(), nfs: None }
}

#[tokio::test]
async fn lustre_and_the_quota_follow_each_size() {
    let (sim, plugin) = start().await;
    for (order, gb, limits) in [
        (sized(Some(8), ""), 8, Limits { kib: 8 << 20, files: 0 }),
        (sized(None, "small"), 1024, Limits { kib: 1 << 30, files: 0 }),
        (sized(Some(0), ""), 0, Limits { kib: 1, files: 1 }),
    ] {
        let directory = plugin.order(order.clone()).await.unwrap();
        assert_eq!((directory.quota_gb, &directory.tier), (Some(gb), &order.tier));
        assert_eq!(sim.limits("100000").await, limits);
        assert_eq!(plugin.ledger.account().used_gb(), gb);
        assert_eq!(plugin.order(order).await.unwrap().version, directory.version);
    }
    assert_eq!(sim.try_exec("fallocate -l 1K /lustre/acme/file").await, None);
}

#[tokio::test]
async fn a_size_below_current_use_is_refused() {
    let (sim, plugin) = start().await;
    plugin.order_gb(8).await.unwrap();
    sim.exec("fallocate -l 2500M /lustre/acme/checkpoint").await;

    for gb in [0, 2] {
        let refusal = plugin.order_gb(gb).await.unwrap_err();
        assert!(
            refusal.code == Code::Conflict && refusal.detail.contains("need 3 GB"),
            "{refusal:?}"
        );
    }
    assert_eq!(plugin.ledger.account().used_gb(), 8);
    assert_eq!(plugin.order_gb(3).await.unwrap().quota_gb, Some(3));
}

#[tokio::test]
async fn a_bad_size_is_refused_by_name() {
    let (_sim, plugin) = start().await;
    for (order, detail) in [
        (sized(None, ""), "is required"),
        (sized(Some(1 << 32), ""), "must be at most 4294967295"),
        (sized(None, "huge"), "must be one of: large, medium, small"),
        (sized(Some(1), "small"), "cannot be given together"),
    ] {
        let refusal = plugin.order(order).await.unwrap_err();
        assert!(
            refusal.code == Code::InvalidArgument && refusal.detail.contains(detail),
            "{refusal:?}"
        );
    }
    let by_project = plugin.api.order_directory(member("vision").join(sized(Some(1), ""))).await;
    assert_eq!(answer(by_project).unwrap_err().code, Code::Forbidden);
}

#[tokio::test]
async fn a_refused_or_unanswered_order_holds_no_quota() {
    let (sim, plugin) = start().await;
    plugin.ledger.account().limit_gb = Some(10);
    plugin.order_gb(4).await.unwrap();
    assert_eq!(plugin.order_gb(11).await.unwrap_err().code, Code::QuotaExceeded);

    plugin.ledger.account().loses_replies = true;
    assert_eq!(plugin.order_gb(9).await.unwrap_err().code, Code::Unavailable);
    assert_eq!(plugin.ledger.account().used_gb(), 4);
    assert_eq!(sim.limits("100000").await.kib, 4 << 20);
}

#[tokio::test]
async fn a_directory_that_was_never_sized_has_what_volumes_leave() {
    let (sim, plugin) = start().await;
    plugin.ledger.account().limit_gb = Some(10);
    sim.exec("fallocate -l 2500M /lustre/acme/checkpoint").await;

    let breach = plugin.try_create(new_volume("data", 8)).await.unwrap_err().quota.unwrap();
    assert_eq!((breach.limit, breach.used, breach.requested), (10, 3, 8));

    plugin.create("data", 6).await;
    let changed =
        Event { r#type: "quota.changed".into(), tenant_id: "acme".into(), ..Event::default() };
    plugin.api.deliver(Request::new(DeliverRequest { events: vec![changed] })).await.unwrap();
    assert!(!plugin.directory_when(|it| it.quota_gb == Some(4)).await.ordered);
    assert_eq!(sim.limits("100000").await.kib, 4 << 20);
}
