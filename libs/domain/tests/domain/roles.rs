use domain::{Permission, Reach, Role};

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
    catalog.read        x   x x x x   x x x x
    quota.read          x   x x x x   x x x x
    tenants.read        x   x x x x   x x x x
    usage.read          x   x x x x   x . . x
    networks.read       x   x x . x   x x x x
    nodes.read          x   x x . x   x x x x
    storage.read        x   x x . x   x x x x
    nodes.order         x   x x . .   x x . .
    nodes.release       x   x x . .   x x . .
    projects.create     x   x x . .   . . . .
    deliveries.manage   x   . . . .   . . . .
    fleet.manage        x   . . . .   . . . .
    fleet.read          x   . . . .   . . . .
    quota.set           x   . . . .   . . . .
    rates.manage        x   . . . .   . . . .
    tenants.create      x   . . . .   . . . .";

#[test]
fn each_role_grants_what_the_table_says() {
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
