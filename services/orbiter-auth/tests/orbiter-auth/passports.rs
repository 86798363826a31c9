use std::sync::Arc;

use domain::{Passport, Scope, TenantFacts, time, time::Tz};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use orbiter_auth::{api::PassportApi, model::Phase};
use proto::auth::v1::{
    ExchangeTokenRequest, ListPassportKeysRequest, passport_service_server::PassportService,
};
use serde_json::json;
use tonic::Request;

use crate::fixture::{Site, move_to, project_ids};

/// The passport and its `reuse_seconds`. One replica signs it, and another's key must verify it.
async fn exchange(site: &Site, token: &str, tenant_id: &str, project_id: &str) -> (Passport, u32) {
    let replica = || PassportApi::new(Arc::clone(&site.verifier), site.store.clone());
    let request = Request::new(ExchangeTokenRequest {
        token: token.into(),
        tenant_id: tenant_id.into(),
        project_id: project_id.into(),
    });
    let reply = replica().await.unwrap().exchange_token(request).await.unwrap().into_inner();

    let request = Request::new(ListPassportKeysRequest {});
    let listed = replica().await.unwrap().list_passport_keys(request).await.unwrap().into_inner();
    let key = DecodingKey::from_ed_der(&listed.keys[0].public_key);
    let verified = jsonwebtoken::decode(&reply.passport, &key, &Validation::new(Algorithm::EdDSA));
    let passport: Passport = verified.unwrap().claims;
    assert_eq!(reply.principal, passport.principal);
    assert_eq!(reply.tenant_id.parse().ok(), passport.authority.tenant_id);
    (passport, reply.reuse_seconds)
}

#[tokio::test]
async fn a_passport_lasts_a_minute_at_most_and_never_outlives_its_token() {
    let site = Site::start().await;
    let (passport, reuse) = exchange(&site, &site.token(json!({})), "", "").await;
    assert!(passport.exp <= time::now().timestamp() + 60);
    assert_eq!(reuse, 55);

    for (lifetime, most_reuse) in [(30, 25), (5, 0)] {
        let exp = time::now().timestamp() + lifetime;
        let (passport, reuse) = exchange(&site, &site.token(json!({"exp": exp})), "", "").await;
        assert_eq!(passport.exp, exp);
        assert!(reuse <= most_reuse, "{reuse} of {lifetime} seconds");
    }
}

#[tokio::test]
async fn a_passport_is_reused_only_once_all_that_it_names_is_ready() {
    let site = Site::start().await;
    let token = site.token(json!({}));
    let pending = TenantFacts {
        tenant_id: "acme".parse().unwrap(),
        active: false,
        timezone: Tz::Asia__Kolkata,
        project_id: "research".parse().ok(),
    };
    let (passport, reuse) = exchange(&site, &token, "acme", "research").await;
    assert_eq!((passport.named, reuse), (Some(pending.clone()), 0));

    move_to(&site.store, "acme", Phase::Active).await;
    let ready = TenantFacts { active: true, ..pending };
    let no_project = TenantFacts { project_id: None, ..ready.clone() };
    for (project_id, facts, reusable) in [
        ("research", &ready, true),
        ("", &no_project, true),
        ("missing", &no_project, false),
        ("not an id", &no_project, false),
    ] {
        let (passport, reuse) = exchange(&site, &token, "acme", project_id).await;
        assert_eq!((passport.named.as_ref(), reuse > 0), (Some(facts), reusable), "{project_id}");
    }
}

#[tokio::test]
async fn a_passport_says_nothing_of_tenants_outside_the_callers_scope() {
    let site = Site::start().await;
    let (tenant, operator) = (site.token(json!({})), site.platform_token(json!({})));
    let bystander = site.platform_token(json!({"roles": []}));
    for (token, tenant_id) in
        [(&tenant, "globex"), (&bystander, "globex"), (&operator, "nobody"), (&operator, "\0")]
    {
        let (passport, reuse) = exchange(&site, token, tenant_id, "research").await;
        assert_eq!((passport.named, reuse), (None, 0), "{tenant_id}");
    }
    assert!(exchange(&site, &operator, "globex", "").await.0.named.is_some());
}

#[tokio::test]
async fn a_tokens_project_is_created_on_first_use() {
    let site = Site::start().await;
    let token = site.token(json!({"project_id": "by-tenant"}));
    let (passport, _) = exchange(&site, &token, "acme", "by-tenant").await;
    assert_eq!(passport.named.unwrap().project_id, "by-tenant".parse().ok());

    for claims in [
        json!({"domain_id": "acme", "project_id": "by-operator"}),
        json!({"domain_id": "acme", "project_id": "by-bystander", "roles": []}),
        json!({"domain_id": "nobody", "project_id": "without-tenant"}),
    ] {
        exchange(&site, &site.platform_token(claims), "acme", "only-in-the-request").await;
    }
    let created = project_ids(&site.store, &Scope::Platform, "acme").await;
    assert_eq!(created, ["by-operator", "by-tenant", "research"]);
}
