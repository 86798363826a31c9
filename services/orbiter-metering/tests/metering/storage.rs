//! Orders for storage, against the quota.

use domain::{Code, OrderId, QuotaBreach, Result, time::Tz};
use futures::future::join_all;
use orbiter_metering::Api;
use proto::{
    common::v1::QuotaLimits,
    metering::v1::{quota_service_server::QuotaService, *},
};
use tonic::Request;

use crate::support::*;

async fn with_limit(gb: i64) -> Api {
    with_account(QuotaLimits { storage_gb: Some(gb), ..Default::default() }).await
}

/// For the tenant's directory, if it names no volume.
fn order(volume_id: &str, gb: u64) -> ReserveStorageRequest {
    ReserveStorageRequest {
        order_id: OrderId::generate().into(),
        tenant_id: TENANT.into(),
        project_id: if volume_id.is_empty() { "" } else { "vision" }.into(),
        volume_id: volume_id.into(),
        gb,
    }
}

async fn reserve(api: &Api, order: &ReserveStorageRequest) -> Result<()> {
    answer(api.reserve_storage(Request::new(order.clone())).await).map(drop)
}

async fn give_back(api: &Api, order: &ReserveStorageRequest) {
    let request =
        ReturnStorageRequest { order_id: order.order_id.clone(), tenant_id: TENANT.into() };
    api.return_storage(Request::new(request)).await.unwrap();
}

async fn used(api: &Api) -> i64 {
    let request = operator(Tz::UTC).join(GetQuotaRequest { tenant_id: TENANT.into() });
    answer(api.get_quota(request).await).unwrap().resources["storage_gb"].used
}

async fn left(api: &Api) -> StorageLeft {
    let request = Request::new(GetStorageLeftRequest { tenant_id: TENANT.into() });
    answer(api.get_storage_left(request).await).unwrap()
}

#[tokio::test]
async fn racing_volumes_fill_the_quota_exactly() {
    let api = with_limit(100).await;
    let orders: Vec<_> = (0..30).map(|number| order(&format!("v{number}"), 10)).collect();
    let answers = join_all(orders.iter().map(|order| reserve(&api, order))).await;

    let refusals: Vec<_> = answers.into_iter().filter_map(Result::err).collect();
    let breach =
        QuotaBreach { resource: "storage_gb".into(), limit: 100, used: 100, requested: 10 };
    assert_eq!(refusals.len(), 20);
    assert!(refusals.iter().all(|error| error.quota.as_deref() == Some(&breach)));
    assert_eq!((used(&api).await, left(&api).await.gb), (100, Some(0)));
}

#[tokio::test]
async fn a_resize_needs_only_the_difference_and_a_shrink_frees_once_the_old_order_is_returned() {
    let api = with_limit(100).await;
    let (first, grown, shrunk) = (order("v", 60), order("v", 100), order("v", 20));
    for order in [&first, &grown, &grown, &shrunk] {
        reserve(&api, order).await.unwrap();
    }
    assert_eq!(reserve(&api, &order("v", 101)).await.unwrap_err().code, Code::QuotaExceeded);
    for (returned, still_used) in [(&first, 100), (&grown, 20), (&grown, 20), (&shrunk, 0)] {
        give_back(&api, returned).await;
        assert_eq!(used(&api).await, still_used);
    }
}

#[tokio::test]
async fn a_return_that_races_its_reservation_leaks_nothing() {
    let api = with_limit(100).await;
    for _ in 0..30 {
        let order = order("v", 10);
        let (reserved, ()) = tokio::join!(reserve(&api, &order), give_back(&api, &order));
        assert!(reserved.err().is_none_or(|error| error.code == Code::Conflict));
        assert_eq!(reserve(&api, &order).await.unwrap_err().code, Code::Conflict);
    }
    assert_eq!(used(&api).await, 0);
}

#[tokio::test]
async fn what_is_left_tells_none_from_unlimited() {
    let api = service().await;
    assert_eq!(left(&api).await, StorageLeft { account_open: false, gb: None, limit_gb: None });
    assert_eq!(reserve(&api, &order("", 1)).await.unwrap_err().code, Code::Conflict);
    open(&api, QuotaLimits::default()).await;
    reserve(&api, &order("", 50)).await.unwrap();
    reserve(&api, &order("v", 30)).await.unwrap();
    assert_eq!(left(&api).await, StorageLeft { account_open: true, gb: None, limit_gb: None });

    // The directory may have all that the volumes leave.
    for (limit, gb) in [(100, 70), (20, 0), (0, 0)] {
        let (tenant_id, storage_gb) = (TENANT.into(), Some(limit));
        let request = SetQuotaRequest { tenant_id, storage_gb, ..Default::default() };
        api.set_quota(operator(Tz::UTC).join(request)).await.unwrap();
        assert_eq!(left(&api).await.gb, Some(gb));
    }
    assert_eq!(used(&api).await, 80);
    assert_eq!(reserve(&api, &order("w", 1)).await.unwrap_err().code, Code::QuotaExceeded);
    reserve(&api, &order("v", 10)).await.unwrap();
    let error = reserve(&api, &order("w", u64::MAX)).await.unwrap_err();
    assert_eq!(error.code, Code::InvalidArgument);
}

#[tokio::test]
async fn a_project_with_a_volume_is_not_empty_and_a_closed_one_gets_none() {
    let (api, volume) = (with_limit(100).await, order("v", 10));
    let close = async || {
        let (tenant_id, project_id) = (TENANT.into(), "vision".into());
        let request =
            CloseAccountRequest { tenant_id, project_id, closing: Closing::IfEmpty.into() };
        let reply = answer(api.close_account(Request::new(request)).await).unwrap();
        (reply.closed, reply.volumes)
    };
    reserve(&api, &volume).await.unwrap();
    assert_eq!(close().await, (false, 1));
    give_back(&api, &volume).await;
    assert_eq!(close().await, (true, 0));
    assert_eq!(reserve(&api, &order("w", 10)).await.unwrap_err().code, Code::Conflict);
    reserve(&api, &order("", 10)).await.unwrap();
}
