use domain::{Code, Scope, Service, page::Page};
use futures::future::join_all;
use orbiter_auth::model::Phase;
use prost::Message;
use proto::{
    auth::v1::{self as api, CreateTenantRequest, NewProject, TenantState},
    common::v1::QuotaLimits,
    events::v1::Event,
};
use store::Database;

use crate::fixture::{empty_store, move_to, onboard, request, tenant_scope, two_tenants};

type Change = fn(&mut CreateTenantRequest);

fn changed(change: Change) -> CreateTenantRequest {
    let mut request = request("acme");
    change(&mut request);
    request
}

fn project(project_id: &str, name: &str) -> NewProject {
    NewProject { project_id: project_id.into(), name: name.into() }
}

fn gpus(limit: i64) -> Option<QuotaLimits> {
    Some(QuotaLimits { gpus: Some(limit), ..Default::default() })
}

#[tokio::test]
async fn a_bad_request_names_its_field_and_leaves_nothing() {
    let store = empty_store().await;
    let cases: [(&str, Change); 13] = [
        ("tenant_id", |r| r.tenant_id = "../acme".into()),
        ("name", |r| r.name = "  ".into()),
        ("name", |r| r.name = "nul\0".into()),
        ("name", |r| r.name = "é".repeat(201)),
        ("realm_name", |r| r.realm_name = "a/b".into()),
        ("timezone", |r| r.timezone = "Mars/Olympus".into()),
        ("currency", |r| r.currency = "GOLD".into()),
        ("projects", |r| r.projects = (0..1001).map(|n| project(&n.to_string(), "")).collect()),
        ("projects[1].project_id", |r| r.projects.push(project("research", "Again"))),
        ("projects[1].project_id", |r| r.projects.push(project("", "No id"))),
        ("projects[0].name", |r| r.projects[0].name = "two\nlines".into()),
        ("quota.gpus", |r| r.quota = gpus(-1)),
        ("quota.gpus", |r| r.quota = gpus(i64::MAX)),
    ];
    for (field, change) in cases {
        let error = onboard(&store, &changed(change)).await.unwrap_err();
        assert_eq!(error.code, Code::InvalidArgument, "{error}");
        assert!(error.detail.starts_with(&format!("{field}: ")), "{error} is not about {field}");
    }
    let page = Page::parse(0, "").unwrap();
    assert_eq!(store.within(&Scope::Platform).await.unwrap().tenants(&page).await.unwrap(), []);
}

#[tokio::test]
async fn a_repeat_that_means_the_same_returns_the_tenant() {
    let store = empty_store().await;
    let terse = CreateTenantRequest {
        tenant_id: "acme".into(),
        name: "Acme".into(),
        projects: vec![project("a", ""), project("b", "B")],
        ..Default::default()
    };
    let spelled_out = CreateTenantRequest {
        realm_name: "acme".into(),
        timezone: "UTC".into(),
        currency: "usd".into(),
        projects: vec![project("b", "B"), project("a", "a")],
        quota: Some(QuotaLimits::default()),
        ..terse.clone()
    };
    let first = onboard(&store, &terse).await.unwrap();
    assert_eq!(onboard(&store, &spelled_out).await.unwrap(), first);
}

#[tokio::test]
async fn a_repeat_that_differs_is_a_conflict() {
    let store = two_tenants().await;
    let cases: [(&str, Change); 7] = [
        ("party_id", |r| r.party_id = "P-1".into()),
        ("name", |r| r.name = "Another".into()),
        ("realm_name", |r| r.realm_name.clear()),
        ("timezone", |r| r.timezone.clear()),
        ("currency", |r| r.currency = "INR".into()),
        ("projects", |r| r.projects.clear()),
        ("quota", |r| r.quota = gpus(0)),
    ];
    for (field, change) in cases {
        let error = onboard(&store, &changed(change)).await.unwrap_err();
        assert_eq!(error.code, Code::Conflict, "{error}");
        assert!(error.detail.ends_with(&format!("differs in {field}")), "{error}");
    }
}

#[tokio::test]
async fn a_reserved_or_bound_realm_is_a_conflict() {
    let store = two_tenants().await;
    for realm in ["platform", "PlatForm", "master", "MASTER", "acme-realm"] {
        let named = CreateTenantRequest { realm_name: realm.into(), ..request("initech") };
        let by_default = CreateTenantRequest { realm_name: String::new(), ..request(realm) };
        for request in [named, by_default] {
            let error = onboard(&store, &request).await.unwrap_err();
            assert_eq!(error.code, Code::Conflict, "{realm}: {error}");
        }
    }
}

#[tokio::test]
async fn racing_twins_make_one_tenant() {
    let (store, request) = (empty_store().await, request("acme"));
    let tenants = join_all((0..16).map(|_| onboard(&store, &request))).await;
    let tenants: Vec<_> = tenants.into_iter().map(Result::unwrap).collect();
    assert!(tenants.iter().all(|tenant| tenant.version == 1 && *tenant == tenants[0]));
}

#[tokio::test]
async fn of_rivals_for_a_realm_one_wins() {
    let store = empty_store().await;
    let rival = |n| CreateTenantRequest { realm_name: "prize".into(), ..request(&format!("t{n}")) };
    let rivals: Vec<_> = (0..16).map(rival).collect();
    let outcomes = join_all(rivals.iter().map(|request| onboard(&store, request))).await;
    let refusals: Vec<_> = outcomes.into_iter().filter_map(|o| Some(o.err()?.code)).collect();
    assert_eq!(refusals, [Code::Conflict; 15]);
}

#[tokio::test]
async fn a_failed_onboarding_restarts_with_fresh_ids_only_once_it_is_torn_down() {
    let store = two_tenants().await;
    let tearing_down = move_to(&store, "acme", Phase::RemovingNetwork).await;
    assert_eq!(onboard(&store, &request("acme")).await.unwrap(), tearing_down);

    let failed = move_to(&store, "acme", Phase::Failed).await.resource;
    let restarted = onboard(&store, &request("acme")).await.unwrap().resource;
    assert_eq!(restarted.phase, Phase::CreatingRealm);
    assert_ne!(restarted.network_id, failed.network_id);
    assert_ne!(restarted.directory_id, failed.directory_id);
}

#[tokio::test]
async fn each_end_of_an_onboarding_is_announced_once() {
    let store = two_tenants().await;
    for phase in [Phase::OpeningAccount, Phase::Active, Phase::Active] {
        move_to(&store, "acme", phase).await;
    }
    for phase in [Phase::DiscardingAccount, Phase::Failed] {
        move_to(&store, "globex", phase).await;
    }
    let pending = store.db().pending_events(Service::AlertRelay, 10).await.unwrap();
    let summary = |(_, bytes): (i64, Vec<u8>)| {
        let event = Event::decode(&*bytes).unwrap();
        let tenant: api::Tenant = event.data.unwrap().to_msg().unwrap();
        (event.r#type, event.tenant_id, tenant.state())
    };
    let expected = [
        ("tenant.active".to_owned(), "acme".to_owned(), TenantState::Active),
        ("tenant.failed".to_owned(), "globex".to_owned(), TenantState::Failed),
    ];
    assert_eq!(pending.into_iter().map(summary).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn tenants_are_read_within_a_scope_and_page_by_page() {
    let store = two_tenants().await;
    let list = async |scope: Scope, token: &str| {
        let page = Page::parse(1, token).unwrap();
        let tenants = store.within(&scope).await.unwrap().tenants(&page).await.unwrap();
        page.finish(tenants.iter().map(|tenant| tenant.id().to_owned()).collect(), String::clone)
    };
    let only_globex = (vec!["globex".to_owned()], String::new());
    let (first, next) = list(Scope::Platform, "").await;
    assert_eq!(first, ["acme"]);
    assert_eq!(list(Scope::Platform, &next).await, only_globex);
    assert_eq!(list(tenant_scope("globex"), "").await, only_globex);

    let acme = "acme".parse().unwrap();
    assert!(
        store.within(&tenant_scope("acme")).await.unwrap().tenant(&acme).await.unwrap().is_some()
    );
    assert!(
        store.within(&tenant_scope("globex")).await.unwrap().tenant(&acme).await.unwrap().is_none()
    );
}
