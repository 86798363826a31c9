//! Who calls, and what each of them is entitled to see.

use serde_json::{Value, json};
use strum::VariantArray;

use super::{
    cases::Case,
    things::{Kind, Things},
    world::World,
};
use crate::harness::text;

/// The portal's roles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
pub enum Role {
    TenantSuperAdmin,
    TenantAdmin,
    TenantBilling,
    TenantViewer,
    CellAdmin,
    CellVmAdmin,
    CellContainerAdmin,
    CellViewer,
}

impl Role {
    /// Its column in the report, and its name in a token.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::TenantSuperAdmin => ("T.super", "Tenant Super Administrator"),
            Self::TenantAdmin => ("T.admin", "Tenant Administrator"),
            Self::TenantBilling => ("T.bill", "Tenant Billing Admin"),
            Self::TenantViewer => ("T.view", "Tenant Viewer"),
            Self::CellAdmin => ("C.admin", "Cell Administrator"),
            Self::CellVmAdmin => ("C.vm", "Cell VM Admin"),
            Self::CellContainerAdmin => ("C.k8s", "Cell Container Admin"),
            Self::CellViewer => ("C.view", "Cell Viewer"),
        }
    }

    fn is_of_a_project(self) -> bool {
        self.names().1.starts_with("Cell")
    }
}

/// The RPCs on the service account's allowlist.
const ALLOWLIST: [&str; 9] = [
    "GetNode",
    "Allocate",
    "GetRoute",
    "DeliverSecret",
    "ClaimOperation",
    "HeartbeatOperation",
    "ReportOperation",
    "PutBootstrapKey",
    "DeleteBootstrapKey",
];

pub fn allowed_routes() -> [String; 9] {
    ALLOWLIST.map(|name| super::wire::rpc(name).route().unwrap())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Power {
    Platform,
    Role(Role),
    /// A Provider Admin, of its home's provider.
    Provider,
    /// A Cell Administrator, but only on the allowlist.
    ServiceAccount,
    Nothing,
}

pub struct Caller<'a> {
    pub column: &'static str,
    /// Its legend in the report.
    pub description: String,
    pub token: String,
    pub power: Power,
    pub home: &'a Things,
    /// Its home is not the victim's.
    pub is_outsider: bool,
}

impl Caller<'_> {
    pub fn may(&self, case: &Case) -> bool {
        match self.power {
            Power::Platform => !case.is_for_machines,
            Power::Role(role) => case.roles.contains(&role),
            Power::Provider => case.admits_providers,
            Power::ServiceAccount => ALLOWLIST.contains(&case.rpc),
            Power::Nothing => false,
        }
    }

    pub fn is_tenant_wide(&self) -> bool {
        matches!(self.power, Power::Role(role) if !role.is_of_a_project())
    }

    /// Whether the resource lies within the caller's scope, whatever its role may do there.
    pub fn reaches(&self, kind: Kind, owner: &Things) -> bool {
        let same = |kind| self.home[kind] == owner[kind];
        match kind {
            _ if self.power == Power::Platform => true,
            // Every machine has it in its bundle.
            Kind::Root => true,
            Kind::Provider | Kind::Site => self.power == Power::Provider && same(Kind::Provider),
            _ if self.power == Power::Provider => false,
            Kind::Operator | Kind::DeadLetter | Kind::Certificate => false,
            _ if self.is_tenant_wide() => same(Kind::Tenant),
            Kind::Appointment | Kind::Entry | Kind::AmendedEntry => false,
            _ => same(Kind::Tenant) && same(kind),
        }
    }
}

pub async fn all(world: &World) -> Vec<Caller<'_>> {
    use Role::*;
    let (victim, neighbour, rival) = (&world.victim, &world.neighbour, &world.rival);
    let caller = |column, description: &str, token, power, home| Caller {
        column,
        description: description.to_owned(),
        token,
        power,
        home,
        is_outsider: !std::ptr::eq(home, victim),
    };
    let person = async |column, description: &str, role: Role, home| {
        let token = token(world, home, column, role).await;
        caller(column, &format!("{}{description}", role.names().1), token, Power::Role(role), home)
    };

    let operator = world.operator_token.clone();
    let mut callers = vec![caller("platform", "an operator", operator, Power::Platform, victim)];
    for &role in Role::VARIANTS {
        callers.push(person(role.names().0, "", role, victim).await);
    }
    callers.extend([
        person("project", " of another project", CellAdmin, neighbour).await,
        person("tenant", " of another tenant", TenantSuperAdmin, rival).await,
        person("namesake", " of another tenant's project with the same id", CellAdmin, rival).await,
    ]);

    for (column, description, home, power) in [
        ("provider", "Provider Admin", victim, Power::Provider),
        ("P.other", "Provider Admin of another provider", rival, Power::Provider),
        ("P.none", "Provider Admin, by a token that names no provider", rival, Power::Nothing),
    ] {
        let mut claims = json!({"sub": column, "roles": ["Provider Admin"]});
        if power == Power::Provider {
            claims["provider"] = home[Kind::Provider].into();
        }
        let token = world.stack.token("platform", claims).await;
        callers.push(caller(column, description, token, power, home));
    }

    let roles = ["Platform Super Admin", "Provider Admin"];
    let claims = json!({"sub": "usurper", "roles": roles, "provider": victim[Kind::Provider]});
    let usurper = world.token(rival, claims).await;
    let description = "another tenant's realm, granting itself the platform's roles";
    callers.push(caller("usurper", description, usurper, Power::Nothing, rival));

    world.admit(victim, "demoted", Some(Kind::Project), "Cell Viewer").await;
    let demoted = token(world, victim, "demoted", CellAdmin).await;
    let description = "Cell Administrator by token, Cell Viewer by membership";
    callers.push(caller("demoted", description, demoted, Power::Role(CellViewer), victim));

    let (api_key, access_token) = service_account(world, victim).await;
    for (column, credential, token) in [("key", "key", api_key), ("client", "token", access_token)]
    {
        let description = format!("a service account's {credential}, with a few routes allowed");
        callers.push(caller(column, &description, token, Power::ServiceAccount, victim));
    }
    for (column, description, home) in [
        ("key.next", "a service account of another project", neighbour),
        ("key.rival", "a service account of another tenant", rival),
    ] {
        callers.push(caller(
            column,
            description,
            service_account(world, home).await.0,
            Power::ServiceAccount,
            home,
        ));
    }
    callers
}

pub async fn token(world: &World, home: &Things, subject: &str, role: Role) -> String {
    let mut claims = json!({"sub": subject, "roles": [role.names().1]});
    if role.is_of_a_project() {
        claims["org_id"] = home[Kind::Org].into();
        claims["project_id"] = home[Kind::Project].into();
    }
    world.token(home, claims).await
}

/// Its API key, and an access token for its client secret.
async fn service_account(world: &World, home: &Things) -> (String, String) {
    let mut things = home.clone();
    things.set(Kind::Account, &home.controller);
    let secret = async |kind| -> Value { world.add_key(&things, kind).await["secret"].take() };

    let form = json!({
        "grant_type": "client_credentials",
        "client_id": things[Kind::Account],
        "client_secret": secret("CLIENT_SECRET").await,
    });
    let path = format!("/realms/{}/protocol/openid-connect/token", &things[Kind::Tenant]);
    let issued = world.stack.portal().post(&path, &form).await.expect(200);
    (text(&secret("API_KEY").await).to_owned(), text(&issued["access_token"]).to_owned())
}
