use domain::{Authority, Passport, Permission, Reach, Role};

/// The columns of [`GRANTS`].
const ROLES: [(&str, Reach); 9] = [
    ("Platform Super Admin", Reach::Platform),
    ("Tenant Super Administrator", Reach::Tenant),
    ("Tenant Administrator", Reach::Tenant),
    ("Tenant Billing Admin", Reach::Tenant),
    ("Tenant Viewer", Reach::Tenant),
    ("Cell Administrator", Reach::Project),
    ("Cell VM Admin", Reach::Project),
    ("Cell Container Admin", Reach::Project),
    ("Cell Viewer", Reach::Project),
];

/// The platform's role, the four tenant roles, then the four project roles.
const GRANTS: &str = "
    self.read           x   x x x x   x x x x
    catalog.read        x   x x x x   x x x x
    quota.read          x   x x x x   x x x x
    tenants.read        x   x x x x   x x x x
    prices.read         x   x x x x   x x x x
    billing.read        x   x x x x   . . . .
    budgets.manage      x   x x x .   . . . .
    quota.divide        x   x x . .   . . . .
    billing.manage      x   . . . .   . . . .
    usage.read          x   x x x x   x . . x
    networks.read       x   x x . x   x x x x
    nodes.read          x   x x . x   x x x x
    storage.read        x   x x . x   x x x x
    nodes.order         x   x x . .   x x . .
    nodes.release       x   x x . .   x x . .
    nodes.operate       x   x x . .   x x . .
    nodes.login         x   x x . .   x x . .
    alerts.read         x   x x . x   x x x x
    alerts.acknowledge  x   x x . .   x x x .
    deliveries.manage   x   x x . .   x . . .
    fleet.manage        x   . . . .   . . . .
    fleet.read          x   . . . .   . . . .
    quota.set           x   . . . .   . . . .
    rates.manage        x   . . . .   . . . .
    tenants.create      x   . . . .   . . . .
    tenants.manage      x   . . . .   . . . .
    principals.erase    x   . . . .   . . . .
    keys.rotate         x   . . . .   . . . .
    sites.read          x   . . . .   . . . .
    sites.manage        x   . . . .   . . . .
    pki.read            x   . . . .   . . . .
    pki.manage          x   . . . .   . . . .
    clusters.read       x   x x . x   x x x x
    kubernetes.manage   x   x x . .   x x x .
    slurm.manage        x   x x . .   x x . .
    clusters.unseal     x   x x . .   x . . .
    workloads.deploy    x   x x . .   x . x .
    apps.read           x   x x . x   x x x x
    apps.use            x   x x . .   x x x .
    apps.control        x   x x . .   x x x .
    apps.publish        x   x x . .   x . x .
    apps.share          x   x x . .   . . . .
    secrets.manage      x   x x . .   x . x .
    networks.manage     x   x x . .   x . . .
    storage.manage      x   x x . .   x . . .
    members.read        x   x x . x   x . . x
    accounts.read       x   x x . x   x . . x
    members.manage      x   x x . .   x . . .
    accounts.manage     x   x x . .   x . . .
    accounts.revoke     x   x x . .   x . . .
    principals.read     x   x x . x   . . . .
    hierarchy.manage    x   x x . .   . . . .
    principals.manage   x   x x . .   . . . .
    principals.revoke   x   x x . .   . . . .
    audit.read          x   x x . .   . . . .
    owners.manage       x   x . . .   . . . .";

#[test]
fn each_role_grants_what_the_table_says() {
    assert_eq!(GRANTS.trim().lines().count(), Permission::ALL.len());
    for row in GRANTS.trim().lines() {
        let mut cells = row.split_whitespace();
        let permission: Permission = cells.next().unwrap().parse().unwrap();
        let granted = ROLES.map(|(name, _)| name.parse::<Role>().unwrap().grants(permission));
        assert_eq!(cells.map(|cell| cell == "x").collect::<Vec<_>>(), granted, "{permission}");
    }
}

#[test]
fn a_role_goes_by_its_exact_name() {
    for (name, reach) in ROLES {
        assert_eq!(name.parse::<Role>().unwrap().reach(), reach);
        assert!(name.to_lowercase().parse::<Role>().is_err());
    }
}

#[test]
fn a_provider_admin_gets_its_providers_sites_and_no_other_resource() {
    let grant = |roles: &[Role], provider: &str, permission| {
        let (roles, site_provider) = (roles.iter().copied().collect(), provider.parse().ok());
        let passport =
            Passport::unsigned(Authority { roles, site_provider, ..Authority::default() }, None);
        passport.grant(permission).map(|grant| grant.site_provider.map(String::from)).ok()
    };
    for &permission in Permission::ALL {
        let is_theirs =
            permission.to_string().starts_with("sites.") || permission == Permission::SelfRead;
        let expected = is_theirs.then(|| Some("acme".into()));
        assert_eq!(grant(&[Role::ProviderAdmin], "acme", permission), expected, "{permission}");
        assert_eq!(grant(&[Role::ProviderAdmin], "", permission), None, "{permission}");
    }
    let both = [Role::ProviderAdmin, Role::PlatformSuperAdmin];
    assert_eq!(grant(&both, "acme", Permission::SitesRead), Some(None));
}
