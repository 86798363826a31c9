use domain::{Code, NodeId, OrderId, QuotaBreach, Result, Role, time::Tz};
use futures::future::join_all;
use mesh::{RepeatKey, UserCall};
use orbiter_metering::Api;
use proto::{
    common::v1::QuotaLimits,
    metering::v1::{quota_service_server::QuotaService, *},
};
use tonic::Request;

use crate::{
    books::{Books, assert_refused},
    support::*,
};

fn gpus(limit: i64) -> QuotaLimits {
    QuotaLimits { gpus: Some(limit), ..Default::default() }
}

pub fn order(nodes: usize) -> ReserveRequest {
    ReserveRequest {
        more: Vec::new(),
        order_id: OrderId::generate().into(),
        tenant_id: TENANT.into(),
        project_id: "vision".into(),
        node_ids: (0..nodes).map(|_| NodeId::generate().into()).collect(),
        gpus_per_node: 8,
        vcpus_per_node: 96,
        flavor: "h100-8".into(),
    }
}

pub async fn reserve(api: &Api, order: &ReserveRequest) -> Result<()> {
    answer(api.reserve(Request::new(order.clone())).await).map(drop)
}

pub async fn cancel(api: &Api, order: &ReserveRequest) {
    let request =
        CancelReservationRequest { order_id: order.order_id.clone(), tenant_id: TENANT.into() };
    api.cancel_reservation(Request::new(request)).await.unwrap();
}

/// Whether it is closed now, and how many nodes hold quota.
pub async fn close(api: &Api, project_id: &str, closing: Closing) -> (bool, u32) {
    let request = CloseAccountRequest {
        tenant_id: TENANT.into(),
        project_id: project_id.into(),
        closing: closing.into(),
    };
    let reply = answer(api.close_account(Request::new(request)).await).unwrap();
    (reply.closed, reply.nodes)
}

pub async fn set_gpus(api: &Api, call: UserCall, limit: i64) -> Result<Quota> {
    let request =
        SetQuotaRequest { tenant_id: TENANT.into(), gpus: Some(limit), ..Default::default() };
    answer(api.set_quota(call.join(request)).await)
}

pub async fn read(api: &Api, call: UserCall) -> Result<Quota> {
    answer(api.get_quota(call.join(GetQuotaRequest { tenant_id: TENANT.into() })).await)
}

async fn standing(api: &Api, resource: &str) -> QuotaUse {
    read(api, operator(Tz::UTC)).await.unwrap().resources[resource]
}

#[tokio::test]
async fn racing_orders_fill_the_quota_exactly() {
    let api = with_account(gpus(80)).await;
    let orders: Vec<_> = (0..40).map(|_| order(1)).collect();
    let answers = join_all(orders.iter().map(|order| reserve(&api, order))).await;

    let refusals: Vec<_> = answers.into_iter().filter_map(Result::err).collect();
    assert_eq!(refusals.len(), 30);
    let breach = QuotaBreach { resource: "gpus".into(), limit: 80, used: 80, requested: 8 };
    assert!(refusals.iter().all(|error| error.quota.as_deref() == Some(&breach)));
    assert_eq!(standing(&api, "gpus").await.used, 80);
}

#[tokio::test]
async fn a_cancellation_that_races_its_reservation_leaks_nothing() {
    let api = with_account(QuotaLimits::default()).await;
    for _ in 0..40 {
        let order = order(3);
        let (reserved, ()) = tokio::join!(reserve(&api, &order), cancel(&api, &order));
        assert!(reserved.err().is_none_or(|error| error.code == Code::Conflict));
    }
    assert_eq!(standing(&api, "nodes").await.used, 0);
}

#[tokio::test]
async fn a_cancellation_is_remembered_even_for_an_unknown_tenant() {
    let (api, order) = (service().await, order(1));
    cancel(&api, &order).await;
    open(&api, QuotaLimits::default()).await;

    let refusal = reserve(&api, &order).await.unwrap_err();
    assert!(refusal.detail.ends_with("was cancelled"), "{refusal}");
    assert_eq!(standing(&api, "nodes").await.used, 0);
}

#[tokio::test]
async fn repeats_neither_take_nor_return_twice() {
    let (api, order) = (with_account(gpus(24)).await, order(3));
    for reserved in join_all((0..4).map(|_| reserve(&api, &order))).await {
        reserved.unwrap();
    }
    for _ in 0..2 {
        let node_id = order.node_ids[0].clone();
        let request = ReturnQuotaRequest { node_id, tenant_id: TENANT.into() };
        api.return_quota(Request::new(request)).await.unwrap();
    }
    reserve(&api, &order).await.unwrap();

    assert_eq!(standing(&api, "gpus").await.used, 16);
    assert_eq!(standing(&api, "vcpus").await.used, 192);
}

#[tokio::test]
async fn a_refused_order_leaves_nothing_and_fits_once_the_limit_is_raised() {
    let (api, order) = (with_account(gpus(8)).await, order(2));
    assert_eq!(reserve(&api, &order).await.unwrap_err().code, Code::QuotaExceeded);
    assert_eq!(standing(&api, "nodes").await.used, 0);

    set_gpus(&api, operator(Tz::UTC), 16).await.unwrap();
    reserve(&api, &order).await.unwrap();
    assert_eq!(standing(&api, "nodes").await.used, 2);
}

#[tokio::test]
async fn a_lowered_limit_blocks_only_orders_that_want_more_of_it() {
    let api = with_account(gpus(i64::MAX)).await;
    reserve(&api, &order(9)).await.unwrap();
    for (limit, level) in [
        (i64::MAX, QuotaLevel::Ok),
        (91, QuotaLevel::Ok),
        (90, QuotaLevel::Warning),
        (81, QuotaLevel::Warning),
        (80, QuotaLevel::Critical),
        (0, QuotaLevel::Critical),
    ] {
        let gpus = set_gpus(&api, operator(Tz::UTC), limit).await.unwrap().resources["gpus"];
        assert_eq!((gpus.used, gpus.level()), (72, level), "at a limit of {limit}");
    }
    assert_eq!(reserve(&api, &order(1)).await.unwrap_err().code, Code::QuotaExceeded);
    reserve(&api, &ReserveRequest { gpus_per_node: 0, ..order(1) }).await.unwrap();
}

#[tokio::test]
async fn a_limit_set_during_onboarding_outlives_the_opening() {
    let api = service().await;
    let quota = read(&api, operator(Tz::UTC)).await.unwrap();
    let names: Vec<_> = quota.resources.keys().collect();
    assert_eq!(names, ["clusters", "gpus", "nodes", "storage_gb", "vcpus"]);
    assert!(quota.resources.values().all(|resource| resource.limit.is_none()));

    set_gpus(&api, operator(Tz::UTC), 64).await.unwrap();
    assert_eq!(reserve(&api, &order(1)).await.unwrap_err().code, Code::Conflict);
    open(&api, QuotaLimits { nodes: Some(2), ..gpus(8) }).await;
    open(&api, QuotaLimits { vcpus: Some(1), ..gpus(1) }).await;

    assert_eq!(standing(&api, "gpus").await.limit, Some(64));
    assert_eq!(standing(&api, "nodes").await.limit, Some(2));
    assert_eq!(standing(&api, "vcpus").await.limit, None);
}

#[tokio::test]
async fn an_account_is_discarded_only_while_it_holds_nothing() {
    let (api, order) = (with_account(gpus(8)).await, order(1));
    let discard =
        || api.discard_account(Request::new(DiscardAccountRequest { tenant_id: TENANT.into() }));
    reserve(&api, &order).await.unwrap();
    assert_eq!(answer(discard().await).unwrap_err().code, Code::Conflict);

    cancel(&api, &order).await;
    discard().await.unwrap();
    assert_eq!(standing(&api, "gpus").await.limit, None);
}

#[tokio::test]
async fn a_repeated_key_does_not_undo_a_later_change() {
    let api = service().await;
    let key = RepeatKey { id: "key".into(), fingerprint: "body".into(), implied: false };
    let keyed = UserCall { repeat_key: Some(key), ..operator(Tz::UTC) };
    let first = set_gpus(&api, keyed.clone(), 8).await.unwrap();
    set_gpus(&api, operator(Tz::UTC), 16).await.unwrap();

    assert_eq!(set_gpus(&api, keyed, 8).await.unwrap(), first);
    assert_eq!(standing(&api, "gpus").await.limit, Some(16));
}

#[tokio::test]
async fn negative_limits_and_other_tenants_are_refused() {
    let api = service().await;
    let negative = set_gpus(&api, operator(Tz::UTC), -1).await.unwrap_err();
    assert_eq!(
        (negative.code, &*negative.detail),
        (Code::InvalidArgument, "gpus: must be 0 or more")
    );

    let stranger = member(Role::TenantAdministrator, "globex", "");
    assert_eq!(read(&api, stranger).await.unwrap_err().code, Code::Forbidden);
}

#[tokio::test]
async fn a_closure_refuses_new_orders_and_lets_old_ones_end() {
    let (api, held) = (with_account(gpus(80)).await, order(2));
    let elsewhere = || ReserveRequest { project_id: "speech".into(), ..order(1) };
    reserve(&api, &held).await.unwrap();
    assert_eq!(close(&api, "speech", Closing::DryRun).await, (false, 0));
    assert_eq!(close(&api, "vision", Closing::IfEmpty).await, (false, 2));
    reserve(&api, &order(1)).await.unwrap();

    assert_eq!(close(&api, "vision", Closing::Always).await, (true, 3));
    assert_eq!(close(&api, "vision", Closing::DryRun).await, (true, 3));
    let refusal = reserve(&api, &order(1)).await.unwrap_err();
    assert!(refusal.code == Code::Conflict && refusal.detail.starts_with("project vision"));
    reserve(&api, &elsewhere()).await.unwrap();
    assert_eq!(close(&api, "", Closing::IfEmpty).await, (false, 4));

    assert_eq!(close(&api, "", Closing::Always).await, (true, 4));
    assert_eq!(close(&api, "speech", Closing::IfEmpty).await, (true, 1));
    let refusal = reserve(&api, &elsewhere()).await.unwrap_err();
    assert!(refusal.code == Code::Conflict && refusal.detail.starts_with("tenant acme"));

    reserve(&api, &held).await.unwrap();
    let request =
        ReturnQuotaRequest { node_id: held.node_ids[0].clone(), tenant_id: TENANT.into() };
    api.return_quota(Request::new(request)).await.unwrap();
    let standing = standing(&api, "gpus").await;
    assert_eq!((standing.used, standing.limit), (24, Some(80)));
}

#[tokio::test]
async fn either_an_order_or_the_closure_that_races_it_wins() {
    let api = with_account(QuotaLimits::default()).await;
    for round in 0..40 {
        let order = ReserveRequest { project_id: format!("project-{round}"), ..order(1) };
        let (reserved, closure) =
            tokio::join!(reserve(&api, &order), close(&api, &order.project_id, Closing::IfEmpty));
        assert_eq!(closure, if reserved.is_ok() { (false, 1) } else { (true, 0) });
    }
}

#[tokio::test]
async fn a_closure_needs_no_account_and_outlives_one() {
    let api = service().await;
    assert_eq!(close(&api, "", Closing::IfEmpty).await, (true, 0));
    let discard = DiscardAccountRequest { tenant_id: TENANT.into() };
    api.discard_account(Request::new(discard)).await.unwrap();
    open(&api, QuotaLimits::default()).await;
    let refusal = reserve(&api, &order(1)).await.unwrap_err();
    assert_eq!(refusal.detail, "tenant acme is closed to new orders");

    let vague = CloseAccountRequest { tenant_id: TENANT.into(), ..Default::default() };
    let refusal = answer(api.close_account(Request::new(vague)).await).unwrap_err();
    assert_eq!(refusal.code, Code::InvalidArgument);
}

#[tokio::test]
async fn an_unknown_time_zone_or_currency_opens_no_account() {
    let api = service().await;
    for (timezone, currency, field) in
        [("Mars/Olympus", "USD", "timezone: "), ("UTC", "DOGE", "currency: ")]
    {
        let (tenant_id, timezone, currency) = (TENANT.into(), timezone.into(), currency.into());
        let request =
            Request::new(OpenAccountRequest { tenant_id, timezone, currency, limits: None });
        assert_refused(answer(api.open_account(request).await), Code::InvalidArgument, field);
    }
}

#[tokio::test]
async fn each_refusal_and_each_crossing_is_announced_once() {
    let books = Books::open(Tz::UTC, "USD").await;
    let alerts = async || books.alerts(&["resource", "used", "requested"]).await;
    set_gpus(&books, operator(Tz::UTC), 80).await.unwrap();
    let (eighth, ninth) = (order(1), order(1));

    reserve(&books, &order(7)).await.unwrap();
    assert_eq!(alerts().await, [""; 0]);
    reserve(&books, &eighth).await.unwrap();
    assert_eq!(alerts().await, ["alert.firing QuotaWarning gpus 64"]);
    reserve(&books, &ninth).await.unwrap();
    reserve(&books, &ninth).await.unwrap();
    assert_eq!(alerts().await, ["alert.firing QuotaCritical gpus 72"]);
    for _ in 0..2 {
        reserve(&books, &order(2)).await.unwrap_err();
        assert_eq!(alerts().await, ["quota.exceeded QuotaExceeded vision gpus 72 16"]);
    }

    cancel(&books, &ninth).await;
    assert_eq!(alerts().await, ["alert.resolved QuotaCritical gpus 72"]);
    set_gpus(&books, operator(Tz::UTC), 8).await.unwrap();
    assert_eq!(alerts().await, ["alert.firing QuotaCritical gpus 64"]);
    let lifted = SetQuotaRequest {
        tenant_id: TENANT.into(),
        unlimited: vec!["gpus".into()],
        ..Default::default()
    };
    let quota = answer(books.set_quota(books.ask(lifted)).await).unwrap();
    assert_eq!((quota.resources["gpus"].limit, alerts().await.len()), (None, 2));
}
