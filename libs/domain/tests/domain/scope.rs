use std::collections::BTreeSet;

use domain::{
    Authority, Code, Grant, Passport,
    Permission::{self, NodesOrder, NodesRead, TenantsCreate},
    Result,
    Role::{self, CellVmAdmin, PlatformSuperAdmin, TenantAdministrator, TenantViewer},
    Scope, TenantFacts,
    time::Tz,
};

/// `home` and `named` are written `tenant/project`, `tenant`, or left empty.
fn grant(roles: &[Role], home: &str, named: &str, permission: Permission) -> Result<Grant> {
    let ids = |path| {
        let (tenant_id, project_id) = split(path);
        (tenant_id.parse().ok(), project_id.parse().ok())
    };
    let (tenant_id, project_id) = ids(home);
    let roles: BTreeSet<_> = roles.iter().copied().collect();
    let projects = project_id.into_iter().map(|id| (id, roles.clone())).collect();
    let authority = Authority { tenant_id, roles, projects, site_provider: None };
    let (tenant_id, project_id) = ids(named);
    let named = tenant_id.map(|tenant_id| TenantFacts {
        tenant_id,
        active: true,
        timezone: Tz::UTC,
        project_id,
        project_deleted: false,
    });
    Passport::unsigned(authority, named).grant(permission)
}

fn split(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, ""))
}

fn describe(outcome: Result<Scope>) -> String {
    match outcome {
        Ok(Scope::Platform) => "everything".into(),
        Ok(Scope::Tenant(tenant_id)) => tenant_id.into(),
        Ok(scope @ Scope::Projects(..)) => scope.project_ids().unwrap().join("+"),
        Ok(Scope::Project(owner)) => format!("{}/{}", owner.tenant_id, owner.project_id),
        Err(error) => error.code.http_status().to_string(),
    }
}

#[test]
fn a_permission_reaches_as_far_as_the_widest_role_that_grants_it() {
    let table: [(&[Role], _, _, _); 10] = [
        (&[PlatformSuperAdmin], "", TenantsCreate, "everything"),
        (&[TenantAdministrator], "acme/lab", NodesOrder, "acme"),
        (&[CellVmAdmin], "acme/lab", NodesOrder, "acme/lab"),
        // One role's reach is never lent to another role's permission.
        (&[TenantViewer, CellVmAdmin], "acme/lab", NodesRead, "acme"),
        (&[TenantViewer, CellVmAdmin], "acme/lab", NodesOrder, "acme/lab"),
        (&[TenantViewer], "acme", NodesOrder, "403"),
        (&[], "acme/lab", NodesRead, "403"),
        // A role away from where it belongs counts for nothing.
        (&[PlatformSuperAdmin], "acme", NodesRead, "403"),
        (&[TenantAdministrator], "", NodesRead, "403"),
        (&[CellVmAdmin], "acme", NodesRead, "403"),
    ];
    for (roles, home, permission, expected) in table {
        let scope = grant(roles, home, "", permission).map(|grant| grant.scope);
        assert_eq!(describe(scope), expected, "{roles:?} of {home:?} for {permission}");
    }
}

#[test]
fn a_request_is_narrowed_to_what_it_names_or_refused() {
    let callers =
        [(PlatformSuperAdmin, ""), (TenantAdministrator, "acme"), (CellVmAdmin, "acme/lab")];
    // What is asked for, how much of that exists, and each caller's answer.
    for (asked, existing, expected) in [
        ("", "", ["everything", "acme", "acme/lab"]),
        ("acme", "acme", ["acme", "acme", "acme/lab"]),
        ("acme/lab", "acme/lab", ["acme/lab", "acme/lab", "acme/lab"]),
        ("acme/ops", "acme/ops", ["acme/ops", "acme/ops", "403"]),
        ("acme/ghost", "acme", ["404", "404", "403"]),
        ("globex", "globex", ["globex", "403", "403"]),
        ("globex/lab", "globex/lab", ["globex/lab", "403", "403"]),
        ("ghost", "", ["404", "403", "403"]),
        ("ACME", "", ["404", "403", "403"]),
        // A passport made for one request vouches for no other.
        ("globex", "acme", ["404", "403", "403"]),
        ("acme/lab", "acme/ops", ["404", "404", "404"]),
        ("/lab", "", ["400", "400", "400"]),
        ("a b", "", ["400", "400", "400"]),
        ("acme/a b", "acme", ["400", "400", "400"]),
    ] {
        let (tenant_id, project_id) = split(asked);
        let answers = callers.map(|(role, home)| {
            let grant = grant(&[role], home, existing, NodesRead).unwrap();
            describe(grant.within(tenant_id, project_id))
        });
        assert_eq!(answers, expected, "{asked:?}");
    }
}

#[test]
fn a_project_role_without_a_project_is_told_so() {
    let error = grant(&[CellVmAdmin], "acme", "", NodesOrder).unwrap_err();
    assert!(error.code == Code::Forbidden && error.detail.contains("project_id"), "{error}");
}

#[test]
fn a_role_in_one_project_is_never_lent_to_another() {
    let projects = [("a", CellVmAdmin), ("b", Role::CellViewer), ("c", CellVmAdmin)];
    let projects = projects.map(|(id, role)| (id.parse().unwrap(), [role].into())).into();
    let authority = Authority { tenant_id: "acme".parse().ok(), projects, ..Default::default() };
    let passport = Passport::unsigned(authority, None);
    let scope = |permission| describe(passport.grant(permission).map(|grant| grant.scope));
    assert_eq!([scope(NodesRead), scope(NodesOrder)], ["a+b+c", "a+c"]);
}
