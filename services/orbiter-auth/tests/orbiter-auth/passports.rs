use domain::{Code, Permission, TenantFacts, time, time::Tz};
use orbiter_auth::model::Phase;
use serde_json::{Value, json};

use crate::fixture::{Site, move_to, project_ids, tenant_scope};

#[tokio::test]
async fn a_passport_lasts_a_minute_at_most_and_never_outlives_its_token() {
    let site = Site::start().await;
    let passport = site.passport(&site.token(json!({})), "").await.unwrap();
    assert!(passport.exp <= time::now().timestamp() + 60);

    let exp = time::now().timestamp() + 30;
    assert_eq!(site.passport(&site.token(json!({"exp": exp})), "").await.unwrap().exp, exp);
}

#[tokio::test]
async fn a_passport_says_how_much_of_what_the_request_names_is_there() {
    let site = Site::start().await;
    let token = site.token(json!({}));
    let facts = async |named| site.passport(&token, named).await.unwrap().named.unwrap();
    let pending = TenantFacts {
        tenant_id: "acme".parse().unwrap(),
        active: false,
        timezone: Tz::Asia__Kolkata,
        project_id: "research".parse().ok(),
        project_deleted: false,
    };
    assert_eq!(facts("acme/research").await, pending);

    move_to(&site.store, "acme", Phase::Active).await;
    let no_project = TenantFacts { active: true, project_id: None, ..pending };
    for named in ["acme", "acme/missing", "acme/not an id"] {
        assert_eq!(facts(named).await, no_project, "{named}");
    }
}

#[tokio::test]
async fn a_passport_says_nothing_of_tenants_outside_the_callers_scope() {
    let site = Site::start().await;
    let (tenant, operator) = (site.token(json!({})), site.platform_token(json!({})));
    let bystander = site.platform_token(json!({"roles": []}));
    for (token, named) in [(&tenant, "globex"), (&bystander, "globex"), (&operator, "nobody")] {
        assert_eq!(site.passport(token, named).await.unwrap().named, None, "{named}");
    }
    assert!(site.passport(&operator, "globex").await.unwrap().named.is_some());
}

#[tokio::test]
async fn a_tokens_project_is_created_on_first_use() {
    let site = Site::start().await;
    let token = site.token(json!({"project_id": "by-tenant"}));
    let passport = site.passport(&token, "acme/by-tenant").await.unwrap();
    assert_eq!(passport.named.unwrap().project_id, "by-tenant".parse().ok());

    for claims in [
        json!({"domain_id": "acme", "project_id": "by-operator"}),
        json!({"domain_id": "acme", "project_id": "by-bystander", "roles": []}),
        json!({"domain_id": "nobody", "project_id": "without-tenant"}),
    ] {
        site.passport(&site.platform_token(claims), "acme/only-in-the-request").await.unwrap();
    }
    let created = project_ids(&site.store, &tenant_scope("acme")).await;
    assert_eq!(created, ["by-operator", "by-tenant", "research"]);
}

#[tokio::test]
async fn the_first_token_with_an_organization_places_its_project_for_good() {
    let site = Site::start().await;
    let admitted = async |org_id: &str, project_id: &str| {
        let token = site.token(json!({"org_id": org_id, "project_id": project_id}));
        site.passport(&token, "").await.map(drop).map_err(|error| error.code)
    };
    let roleless = json!({"org_id": "squat", "project_id": "research", "roles": []});
    site.passport(&site.token(roleless), "").await.unwrap();
    for project_id in ["research", "fresh"] {
        assert_eq!(admitted("science", project_id).await, Ok(()));
        assert_eq!(admitted("", project_id).await, Ok(()));
        for other in ["sales", "default"] {
            assert_eq!(admitted(other, project_id).await, Err(Code::Forbidden));
        }
    }
    let mut db = site.store.within(&tenant_scope("acme")).await.unwrap();
    assert!(db.organization(&"sales".parse().unwrap()).await.is_err(), "a refusal left it behind");
}

#[tokio::test]
async fn a_second_factor_is_asked_for_by_realm_role_and_action() {
    let site = Site::with_identity(json!({
        "second_factor": {"acr": ["gold"], "amr": ["otp"], "max_age": "1h"},
        "require_mfa": [
            {"realms": ["platform"]},
            {"roles": ["Tenant Super Administrator"]},
            {"realms": ["acme-realm"], "actions": ["sensitive", "nodes.release"]},
        ],
    }))
    .await;
    let may = async |token: String| {
        let passport = site.passport(&token, "").await.unwrap();
        let actions = [Permission::NodesOrder, Permission::NodesRelease, Permission::MembersManage];
        actions.map(|action| passport.grant(action).is_ok())
    };
    let now = time::now().timestamp();
    let logins: [(Value, bool); 7] = [
        (json!({"iat": now}), false),
        (json!({"iat": now, "acr": "1", "amr": ["pwd"]}), false),
        (json!({"iat": now, "acr": "gold"}), true),
        (json!({"iat": now, "amr": ["pwd", "otp"]}), true),
        (json!({"iat": now, "amr": "otp"}), false),
        (json!({"iat": now, "acr": "gold", "auth_time": now - 3700}), false),
        (json!({"acr": "gold"}), false),
    ];
    for (login, mfa) in logins {
        assert_eq!(may(site.platform_token(login.clone())).await, [mfa; 3], "{login}");
        assert_eq!(may(site.token(login.clone())).await, [true, mfa, mfa], "{login}");
        let mut owner = login.clone();
        owner["roles"] = json!(["Tenant Super Administrator", "Tenant Administrator"]);
        assert_eq!(may(site.token(owner)).await, [mfa; 3], "{login}");
    }
    let elsewhere = json!({"domain_id": "globex", "roles": ["Tenant Administrator"]});
    let elsewhere = crate::provider::FIRST.sign(&site.provider.claims("globex-realm", elsewhere));
    assert_eq!(may(elsewhere).await, [true; 3]);
}

#[tokio::test]
async fn a_service_account_is_no_way_around_a_second_factor() {
    let site = Site::with_identity(json!({"require_mfa": [{"actions": ["nodes.order"]}]})).await;
    let passport = site.passport(&site.token(json!({})), "").await.unwrap();
    assert!(passport.grant(Permission::AccountsManage).is_err());
    assert!(passport.grant(Permission::MembersManage).is_ok());
}

#[tokio::test]
async fn a_logout_ends_a_token_from_a_clock_ahead_of_ours() {
    let site = Site::start().await;
    let token = site.token(json!({"iat": time::now().timestamp() + 50}));
    let id = site.passport(&token, "").await.unwrap().actor.id;
    let mut db = site.store.within(&tenant_scope("acme")).await.unwrap();
    db.log_out(&id, time::now()).await.unwrap();
    db.commit().await.unwrap();
    assert_eq!(site.passport(&token, "").await.unwrap_err().code, Code::Unauthenticated);
}
