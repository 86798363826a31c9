//! The tenant routes, called as the guard would once it has admitted a caller.

use domain::{Authority, Code, Error, Passport, Permission, Role, TenantFacts, time::Tz};
use mesh::{RepeatKey, UserCall, headers::IDEMPOTENT_REPLAYED};
use orbiter_auth::{api::TenantApi, model::Phase};
use proto::auth::v1::{
    CreateProjectRequest, GetTenantRequest, ListProjectsRequest, ListTenantsRequest, TenantState,
    tenant_service_server::TenantService,
};

use crate::fixture::{empty_store, move_to, request, rules, two_tenants};

/// A call that names the tenant `acme`, from a caller whose own tenant is `home`.
fn call(role: Role, home: &str, permission: Permission, key: Option<&str>) -> UserCall {
    let authority = Authority {
        roles: vec![role],
        tenant_id: home.parse().ok(),
        project_id: "ops".parse().ok(),
    };
    let tenant_id = "acme".parse().unwrap();
    let named = Some(TenantFacts { tenant_id, active: true, timezone: Tz::UTC, project_id: None });
    let passport = Passport { principal: "realm/asha".into(), authority, named, exp: 0 };
    let key = key.map(|id| RepeatKey { id: id.into(), fingerprint: "same".into(), implied: false });
    UserCall { grant: passport.grant(permission).unwrap(), repeat_key: key }
}

#[tokio::test]
async fn a_tenant_is_pending_with_its_network_id_until_it_has_settled() {
    let store = empty_store().await;
    let api = TenantApi::new(store.clone(), rules());
    let create = || {
        let call = call(Role::PlatformSuperAdmin, "", Permission::TenantsCreate, Some("key"));
        api.create_tenant(call.join(request("acme")))
    };
    let first = create().await.unwrap().into_inner();
    assert_eq!((first.state(), &*first.phase), (TenantState::Pending, "CREATING_NETWORK"));
    assert!(!first.default_network_id.is_empty());

    for (phase, state) in [
        (Phase::Active, TenantState::Active),
        (Phase::RemovingNetwork, TenantState::Pending),
        (Phase::Failed, TenantState::Failed),
    ] {
        move_to(&store, "acme", phase).await;
        let call = call(Role::TenantViewer, "acme", Permission::TenantsRead, None);
        let read = api.get_tenant(call.join(GetTenantRequest { tenant_id: "acme".into() })).await;
        let read = read.unwrap().into_inner();
        assert_eq!((read.state(), &read.default_network_id), (state, &first.default_network_id));
    }

    // Under the same key, even a failed tenant gets the first answer and no second attempt.
    let repeat = create().await.unwrap();
    assert!(repeat.metadata().contains_key(IDEMPOTENT_REPLAYED));
    assert_eq!(repeat.into_inner(), first);
}

#[tokio::test]
async fn a_repeat_is_authorized_before_it_is_replayed() {
    let api = TenantApi::new(two_tenants().await, rules());
    let create = |home| {
        let call = call(Role::TenantAdministrator, home, Permission::ProjectsCreate, Some("key"));
        let (tenant_id, project_id) = ("acme".into(), "ops".into());
        api.create_project(call.join(CreateProjectRequest {
            tenant_id,
            project_id,
            name: "".into(),
        }))
    };
    assert_eq!(create("acme").await.unwrap().into_inner().name, "ops");
    assert_eq!(Error::from(create("globex").await.unwrap_err()).code, Code::Forbidden);
}

#[tokio::test]
async fn lists_hold_only_what_the_caller_may_see() {
    let api = TenantApi::new(two_tenants().await, rules());
    let reader = |role, home| call(role, home, Permission::TenantsRead, None);
    let projects = async |role, home| {
        let request = ListProjectsRequest { tenant_id: "acme".into(), ..Default::default() };
        let listed = api.list_projects(reader(role, home).join(request)).await;
        listed.map(|list| list.into_inner().items.len()).map_err(|status| Error::from(status).code)
    };
    assert_eq!(projects(Role::TenantViewer, "acme").await, Ok(1));
    assert_eq!(projects(Role::CellViewer, "acme").await, Ok(0));
    assert_eq!(projects(Role::TenantViewer, "globex").await, Err(Code::Forbidden));

    let request = reader(Role::CellViewer, "globex").join(ListTenantsRequest::default());
    let tenants = api.list_tenants(request).await.unwrap().into_inner().items;
    assert_eq!(tenants.iter().map(|tenant| &tenant.tenant_id).collect::<Vec<_>>(), ["globex"]);
}
