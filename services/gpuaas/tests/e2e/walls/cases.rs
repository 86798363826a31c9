//! Who may make each call that has a user, and what the call names.

use serde_json::{Value, json};

use super::{
    callers::Role::{self, *},
    things::{Fields, Kind, Kind::*, fields},
};

/// The platform may do everything, and is in no list.
const PLATFORM_ALONE: &[Role] = &[];
const TENANT_ADMINS: &[Role] = &[TenantSuperAdmin, TenantAdmin];
const TENANT_READERS: &[Role] = &[TenantSuperAdmin, TenantAdmin, TenantViewer];
const ADMINS: &[Role] = &[TenantSuperAdmin, TenantAdmin, CellAdmin];
const READERS: &[Role] = &[TenantSuperAdmin, TenantAdmin, TenantViewer, CellAdmin, CellViewer];
const COMPUTE: &[Role] = &[TenantSuperAdmin, TenantAdmin, CellAdmin, CellVmAdmin];
const MONEY: &[Role] =
    &[TenantSuperAdmin, TenantAdmin, TenantBilling, TenantViewer, CellAdmin, CellViewer];
const ALL_BUT_BILLING: &[Role] = &[
    TenantSuperAdmin,
    TenantAdmin,
    TenantViewer,
    CellAdmin,
    CellVmAdmin,
    CellContainerAdmin,
    CellViewer,
];
const EVERY_ROLE: &[Role] = <Role as strum::VariantArray>::VARIANTS;

pub fn all() -> Vec<Case> {
    let areas = [tenants, hierarchy, memberships, principals, accounts, nodes, money, platform];
    areas.into_iter().flat_map(|area| area()).collect()
}

fn tenants() -> Vec<Case> {
    let managed = |rpc| case(rpc, PLATFORM_ALONE, &[Tenant]);
    vec![
        case("CreateTenant", PLATFORM_ALONE, &[]).fresh("tenant_id").fresh("name"),
        case("GetTenant", EVERY_ROLE, &[Tenant]).shows(Tenant),
        case("ListTenants", EVERY_ROLE, &[]).shows(Tenant),
        managed("UpdateTenant").fresh("name"),
        managed("SuspendTenant").uses_up(Tenant),
        managed("ResumeTenant"),
        managed("DeleteTenant").with(json!({"cascade": true})).uses_up(Tenant),
        case("ListAuditRecords", TENANT_ADMINS, &[]).shows(Tenant).drifts(),
        case("ListAuditRecords", TENANT_ADMINS, &[Tenant]).shows(Tenant).drifts(),
    ]
}

fn hierarchy() -> Vec<Case> {
    let managed = |rpc, names| case(rpc, TENANT_ADMINS, names);
    vec![
        managed("CreateOrganization", &[Tenant]).fresh("org_id"),
        case("ListOrganizations", EVERY_ROLE, &[Tenant]).shows(Org),
        case("GetOrganization", EVERY_ROLE, &[Tenant, Org]).shows(Org),
        managed("UpdateOrganization", &[Tenant, Org]).fresh("name"),
        managed("DeleteOrganization", &[Tenant, Org]).uses_up(Org),
        managed("CreateProject", &[Tenant, Org]).fresh("project_id"),
        case("ListProjects", EVERY_ROLE, &[Tenant]).shows(Project),
        case("ListProjects", EVERY_ROLE, &[Tenant, Org]).filters().shows(Project),
        case("GetProject", EVERY_ROLE, &[Tenant, Project]).shows(Project),
        managed("UpdateProject", &[Tenant, Project, Org]).fresh("name"),
        managed("DeleteProject", &[Tenant, Project])
            .with(json!({"cascade": true}))
            .uses_up(Project),
    ]
}

fn memberships() -> Vec<Case> {
    let role = |name| json!({"roles": [name]});
    let create = |roles, names, name| case("CreateMembership", roles, names).with(role(name));
    let list = |names| case("ListMemberships", READERS, names).shows(Membership);
    vec![
        create(ADMINS, &[Tenant, Project, Person], "Cell Viewer").uses_up(Person),
        create(TENANT_ADMINS, &[Tenant, Org], "Cell Viewer").fresh("subject"),
        create(TENANT_ADMINS, &[Tenant], "Tenant Viewer").fresh("subject"),
        list(&[Tenant]),
        list(&[Tenant, Project]),
        list(&[Tenant, Person]).filters(),
        case("GetMembership", READERS, &[Tenant, Membership]).shows(Membership),
        case("GetMembership", READERS, &[Tenant, Appointment]).shows(Appointment),
        case("UpdateMembership", ADMINS, &[Tenant, Membership]).with(role("Cell VM Admin")),
        case("UpdateMembership", ADMINS, &[Tenant, Appointment]).with(role("Tenant Billing Admin")),
        case("DeleteMembership", ADMINS, &[Tenant, Membership]).uses_up(Membership),
        case("DeleteMembership", ADMINS, &[Tenant, Appointment]).uses_up(Appointment),
    ]
}

fn principals() -> Vec<Case> {
    let mut cases = vec![
        case("CreatePrincipal", TENANT_ADMINS, &[Tenant]).fresh("subject"),
        case("ListPrincipals", TENANT_READERS, &[]).shows(Person),
        case("ListPrincipals", TENANT_READERS, &[Tenant]).shows(Person),
    ];
    for whom @ &[kind] in [&[Person], &[Operator]] {
        cases.extend([
            case("GetPrincipal", TENANT_READERS, whom).shows(kind),
            case("DisablePrincipal", TENANT_ADMINS, whom).uses_up(kind),
            case("EnablePrincipal", TENANT_ADMINS, whom),
            case("LogOutPrincipal", TENANT_ADMINS, whom),
            case("ErasePrincipal", PLATFORM_ALONE, whom).uses_up(kind),
        ]);
    }
    cases
}

fn accounts() -> Vec<Case> {
    let (project, account) = (&[Tenant, Project], &[Tenant, Project, Account]);
    let key = &[Tenant, Project, Account, Key];
    let powers = json!({"roles": ["Cell Viewer"], "routes": ["GET /api/baremetal-manager/nodes"]});
    vec![
        case("CreateServiceAccount", ADMINS, project).fresh("name").with(powers),
        case("ListServiceAccounts", READERS, project).shows(Account),
        case("GetServiceAccount", READERS, account).shows(Account),
        case("UpdateServiceAccount", ADMINS, account).fresh("name"),
        case("DeleteServiceAccount", ADMINS, account).uses_up(Account),
        case("CreateKey", ADMINS, account).uses_up(Account),
        case("ListKeys", READERS, account).shows(Key),
        case("RotateKey", ADMINS, key).uses_up(Key),
        case("RevokeKey", ADMINS, key).uses_up(Key),
    ]
}

fn nodes() -> Vec<Case> {
    let read = |rpc, names| case(rpc, ALL_BUT_BILLING, names);
    let order = json!({"flavor": "h100-8", "os_image": "ubuntu-24.04"});
    vec![
        case("ListFlavors", EVERY_ROLE, &[]),
        case("ListImages", EVERY_ROLE, &[]),
        case("Allocate", COMPUTE, &[Tenant, Project, Network]).with(order),
        read("GetNode", &[Node]).shows(Node),
        read("ListNodes", &[]).shows(Node),
        read("ListNodes", &[Tenant]).shows(Node),
        read("ListNodes", &[Tenant, Project, Order]).filters().shows(Node),
        case("ReleaseNode", COMPUTE, &[Node]).uses_up(Node),
        read("GetNetwork", &[Network]).shows(Network),
        read("ListNetworks", &[]).shows(Network),
        read("ListNetworks", &[Tenant]).shows(Network),
        read("GetDirectory", &[Tenant]).shows(Directory),
    ]
}

fn money() -> Vec<Case> {
    vec![
        case("GetQuota", EVERY_ROLE, &[Tenant]).shows(Tenant),
        case("SetQuota", PLATFORM_ALONE, &[Tenant]).with(json!({"nodes": 1000})),
        case("GetUsage", MONEY, &[Tenant]).shows(Project).drifts(),
        case("GetUsage", MONEY, &[Tenant, Project]).shows(Project).drifts(),
        case("ExportCsv", MONEY, &[Tenant]).shows(Node).drifts(),
        case("ExportCsv", MONEY, &[Tenant, Project]).shows(Node).drifts(),
    ]
}

fn platform() -> Vec<Case> {
    let own = |rpc, names| case(rpc, PLATFORM_ALONE, names);
    let ports = [json!({"switch": "spare-leaf", "port": "Ethernet1/1"})];
    let machine = json!({"machine_id": "spare1", "flavor": "cpu-32", "ports": ports});
    let rates = [json!({"flavor": "h100-8", "meter": "GPU_HOURS", "price": "1"})];
    let card =
        json!({"name": "later", "currency": "CHF", "effective_from": "2100-01-01", "rates": rates});
    vec![
        own("PutFlavor", &[]).fresh("name").with(json!({"vcpus": 1, "memory_gb": 1})),
        own("PutImage", &[]).fresh("name").fresh("maas_image"),
        own("RegisterMachines", &[]).with(json!({"machines": [machine]})),
        own("ListMachines", &[]).shows(Machine),
        own("GetMachine", &[Machine]).shows(Node),
        // The machine is in use, not in quarantine.
        own("RestoreMachine", &[Machine]).ends_in(409),
        own("PutRateCard", &[]).with(card),
        own("ListRateCards", &[]),
        own("ListDeadLetters", &[Tenant]).shows(DeadLetter),
        own("ReplayDeadLetter", &[DeadLetter]).uses_up(DeadLetter),
        own("ReplayDeadLetters", &[Tenant]),
        own("RotateSigningKeys", &[]),
    ]
}

/// One shape of request to one RPC.
#[derive(Default)]
pub struct Case {
    pub rpc: &'static str,
    pub roles: &'static [Role],
    /// What the request names, outermost first.
    pub names: &'static [Kind],
    pub fixed: Fields,
    /// Fields that get a value which no other request has.
    pub fresh: Vec<&'static str>,
    /// What an allowed call destroys, and therefore gets a spare of.
    pub uses_up: Option<Kind>,
    /// What an allowed caller must find in the reply.
    pub shows: Option<Kind>,
    /// The ids only narrow a list, so a foreign one may give an empty list.
    pub filters: bool,
    /// The reply changes while nobody changes anything.
    pub drifts: bool,
    /// What the handler answers an allowed call, if not success.
    pub ends_in: Option<u16>,
}

fn case(rpc: &'static str, roles: &'static [Role], names: &'static [Kind]) -> Case {
    Case { rpc, roles, names, ..Case::default() }
}

impl Case {
    fn with(self, fixed: Value) -> Self {
        Self { fixed: fields(fixed), ..self }
    }

    fn fresh(mut self, field: &'static str) -> Self {
        self.fresh.push(field);
        self
    }

    fn uses_up(self, kind: Kind) -> Self {
        Self { uses_up: Some(kind), ..self }
    }

    fn shows(self, kind: Kind) -> Self {
        Self { shows: Some(kind), ..self }
    }

    fn filters(self) -> Self {
        Self { filters: true, ..self }
    }

    fn drifts(self) -> Self {
        Self { drifts: true, ..self }
    }

    fn ends_in(self, status: u16) -> Self {
        Self { ends_in: Some(status), ..self }
    }
}
