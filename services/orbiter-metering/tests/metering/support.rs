use chrono::DateTime;
use domain::{
    Authority, Error, EventId, NodeId, Passport, Permission, Result, Role, TenantFacts, time::Tz,
};
use futures::TryStreamExt;
use mesh::UserCall;
use orbiter_metering::Api;
use prost_types::Any;
use proto::{
    baremetal::v1::{Node, NodeState},
    common::v1::QuotaLimits,
    events::v1::{
        DeliverRequest, Event, Measurement, event_service_server::EventService, measurement::Amount,
    },
    metering::v1::{
        quota_service_server::QuotaService, rate_service_server::RateService,
        usage_service_server::UsageService, *,
    },
    time::Timestamp,
};
use tonic::{Request, Response, Status};

pub const TENANT: &str = "acme";

/// A service with an empty database of its own.
pub async fn service() -> Api {
    let key = store::Sealer::generate_key().unwrap();
    let mut config = store::Config::new(devstack::testing::postgres().await, key);
    config.max_connections = 8.try_into().unwrap();
    Api::connect(&config).await.unwrap()
}

/// A service in which [`TENANT`] has an account in USD.
pub async fn with_account(limits: QuotaLimits) -> Api {
    let api = service().await;
    open(&api, limits).await;
    api
}

pub async fn open(api: &Api, limits: QuotaLimits) {
    let request = OpenAccountRequest {
        tenant_id: TENANT.into(),
        timezone: "UTC".into(),
        currency: "USD".into(),
        limits: Some(limits),
    };
    api.open_account(Request::new(request)).await.unwrap();
}

/// The reply or the error, as a caller in another service would read it.
pub fn answer<M>(reply: Result<Response<M>, Status>) -> Result<M> {
    reply.map(Response::into_inner).map_err(Error::from)
}

/// A platform operator, whose request names [`TENANT`] and its project "vision".
pub fn operator(timezone: Tz) -> UserCall {
    let roles = [Role::PlatformSuperAdmin].into();
    caller(Authority { roles, ..Default::default() }, timezone)
}

pub fn member(role: Role, tenant_id: &str, project_id: &str) -> UserCall {
    let projects = project_id.parse().into_iter().map(|id| (id, [role].into())).collect();
    caller(
        Authority {
            tenant_id: tenant_id.parse().ok(),
            roles: [role].into(),
            projects,
            site_provider: None,
        },
        Tz::UTC,
    )
}

/// Has a role in the whole of [`TENANT`], and names one of its projects in the request.
pub fn member_naming(role: Role, project_id: &str) -> UserCall {
    let authority =
        Authority { tenant_id: TENANT.parse().ok(), roles: [role].into(), ..Default::default() };
    naming(project_id, authority, Tz::UTC)
}

fn caller(authority: Authority, timezone: Tz) -> UserCall {
    naming("vision", authority, timezone)
}

fn naming(project_id: &str, authority: Authority, timezone: Tz) -> UserCall {
    let (tenant_id, project_id) = (TENANT.parse().unwrap(), project_id.parse().ok());
    let named =
        Some(TenantFacts { tenant_id, active: true, timezone, project_id, project_deleted: false });
    let passport = Passport::unsigned(authority, named);
    UserCall { grant: passport.grant(Permission::UsageRead).unwrap(), repeat_key: None }
}

pub fn at(text: &str) -> Option<Timestamp> {
    Some(proto::time::encode(DateTime::parse_from_rfc3339(text).unwrap().to_utc()))
}

/// A released node of 8 GPUs and 96 vCPUs.
pub fn held(from: &str, until: &str) -> Node {
    Node {
        node_id: NodeId::generate().into(),
        tenant_id: TENANT.into(),
        project_id: "vision".into(),
        flavor: "h100-8".into(),
        gpu_count: 8,
        vcpus: 96,
        state: NodeState::Released.into(),
        active_at: at(from),
        billed_until: at(until),
        version: 9,
        ..Node::default()
    }
}

/// The same node, as it was when it became ACTIVE.
pub fn while_active(node: &Node) -> Node {
    Node { state: NodeState::Active.into(), billed_until: None, version: 5, ..node.clone() }
}

pub fn event(node: &Node) -> Event {
    let state = node.state().as_str_name().trim_start_matches("NODE_STATE_").to_lowercase();
    Event {
        event_id: EventId::generate().into(),
        r#type: format!("node.{state}"),
        source: "baremetal-manager".into(),
        resource_id: node.node_id.clone(),
        resource_version: node.version,
        data: Some(Any::from_msg(node).unwrap()),
        ..Event::default()
    }
}

/// Between two hours of 10 March 2025.
pub fn measured(project: &str, from: &str, to: &str, amount: Amount) -> Event {
    let source = match amount {
        Amount::StoredBytes(_) => "storage-plugin",
        Amount::InfinibandBytes(_) => "network-manager",
    };
    let [from, to] = [from, to].map(|hour| at(&format!("2025-03-10T{hour}:00:00Z")));
    let data = Measurement { from, to, amount: Some(amount) };
    Event {
        event_id: EventId::generate().into(),
        r#type: "usage.measured".into(),
        source: source.into(),
        tenant_id: TENANT.into(),
        project_id: project.into(),
        resource_id: format!("volume-of-{project}"),
        data: Some(Any::from_msg(&data).unwrap()),
        ..Event::default()
    }
}

pub async fn deliver(api: &Api, events: impl IntoIterator<Item = Event>) {
    let events = events.into_iter().collect();
    api.deliver(Request::new(DeliverRequest { events })).await.unwrap();
}

pub async fn usage(api: &Api, call: UserCall, from: &str, to: &str) -> Result<Usage> {
    let (tenant_id, from, to) = (TENANT.into(), from.into(), to.into());
    let request = GetUsageRequest { tenant_id, from, to, ..Default::default() };
    answer(api.get_usage(call.join(request)).await)
}

/// A card in USD that prices "h100-8".
pub fn card(name: &str, effective_from: &str, meter: Meter, price: &str) -> PutRateCardRequest {
    PutRateCardRequest {
        name: name.into(),
        currency: "USD".into(),
        effective_from: effective_from.into(),
        rates: vec![Rate { flavor: "H100-8".into(), meter: meter.into(), price: price.into() }],
        ..Default::default()
    }
}

pub async fn put(api: &Api, card: PutRateCardRequest) -> Result<RateCard> {
    answer(api.put_rate_card(operator(Tz::UTC).join(card)).await)
}

pub async fn export(api: &Api, call: UserCall, period: &str) -> Result<String> {
    let request =
        ExportCsvRequest { tenant_id: TENANT.into(), period: period.into(), ..Default::default() };
    let chunks: Vec<_> = answer(api.export_csv(call.join(request)).await)?.try_collect().await?;
    assert!(chunks.iter().all(|chunk| chunk.content_type == "text/csv; charset=utf-8"));
    Ok(String::from_utf8(chunks.into_iter().flat_map(|chunk| chunk.data).collect()).unwrap())
}
