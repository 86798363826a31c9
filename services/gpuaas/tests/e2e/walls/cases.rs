//! Who may make each call that has a user, and what the call names.

mod apps;

use serde_json::{Value, json};

use self::apps::{catalog, instances, members, secrets};
use super::{
    callers::Role::{self, *},
    things::{Fields, Kind, Kind::*, fields},
};

/// The platform may do everything, and is in no list.
const PLATFORM_ALONE: &[Role] = &[];
const TENANT_ADMINS: &[Role] = &[TenantSuperAdmin, TenantAdmin];
const TENANT_READERS: &[Role] = &[TenantSuperAdmin, TenantAdmin, TenantViewer];
const TREASURERS: &[Role] = &[TenantSuperAdmin, TenantAdmin, TenantBilling];
const BOOKS: &[Role] = &[TenantSuperAdmin, TenantAdmin, TenantBilling, TenantViewer];
const ADMINS: &[Role] = &[TenantSuperAdmin, TenantAdmin, CellAdmin];
const READERS: &[Role] = &[TenantSuperAdmin, TenantAdmin, TenantViewer, CellAdmin, CellViewer];
const COMPUTE: &[Role] = &[TenantSuperAdmin, TenantAdmin, CellAdmin, CellVmAdmin];
const CLUSTER_ADMINS: &[Role] =
    &[TenantSuperAdmin, TenantAdmin, CellAdmin, CellVmAdmin, CellContainerAdmin];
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
    let areas = [
        tenants,
        hierarchy,
        memberships,
        principals,
        accounts,
        nodes,
        networks,
        storage,
        clusters,
        catalog,
        instances,
        members,
        secrets,
        actions,
        fleet,
        quota,
        usage,
        prices,
        ledger,
        budgets,
        alerts,
        platform,
        sites,
        pki,
    ];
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
        Case { admits_providers: true, ..case("GetCaller", EVERY_ROLE, &[]) },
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
    ]
}

/// The one that the victim's project has linked.
pub fn vpc() -> Value {
    json!({"vpc_id": "portal-vpc", "cidr": "172.20.0.0/16"})
}

fn networks() -> Vec<Case> {
    let read = |rpc, names| case(rpc, ALL_BUT_BILLING, names);
    vec![
        read("GetNetwork", &[Network]).shows(Network),
        read("ListNetworks", &[]).shows(Network),
        read("ListNetworks", &[Tenant]).shows(Network),
        case("CreateVpc", ADMINS, &[Tenant]).with(vpc()),
        case("CreateVpc", ADMINS, &[Tenant, Project])
            .with(json!({"vpc_id": "own", "cidr": "172.21.0.0/16"})),
        case("SetFirewall", ADMINS, &[Network]).with(json!({"egress_nat": true})),
        // It has nodes.
        case("DeleteNetwork", ADMINS, &[Network]).ends_in(409),
        case("ListPools", PLATFORM_ALONE, &[]),
        read("GetIsolationReport", &[Tenant]).shows(Node).drifts(),
        case("CheckSite", PLATFORM_ALONE, &[]).drifts(),
    ]
}

fn storage() -> Vec<Case> {
    let (read, change) =
        (|rpc, names| case(rpc, ALL_BUT_BILLING, names), |rpc| case(rpc, ADMINS, &[Volume]));
    let size = || json!({"quota_gb": 2});
    vec![
        read("GetDirectory", &[Tenant]).shows(Directory),
        case("OrderDirectory", TENANT_ADMINS, &[Tenant]).with(size()),
        case("ListTiers", EVERY_ROLE, &[]),
        case("CreateVolume", ADMINS, &[Tenant, Project]).fresh("name").with(size()),
        read("ListVolumes", &[]).shows(Volume),
        read("ListVolumes", &[Tenant]).shows(Volume),
        read("ListVolumes", &[Tenant, Project]).shows(Volume),
        read("GetVolume", &[Volume]).shows(Volume),
        change("ResizeVolume").with(size()),
        change("DeleteVolume").uses_up(Volume),
        change("RestoreVolume"),
        change("CreateGrant").with(json!({"grantee_project_id": "lodger", "access": "READ_ONLY"})),
        read("ListGrants", &[Volume]),
        change("RevokeGrant").with(json!({"grantee_project_id": "lodger"})),
        read("ListNodeMounts", &[Node]).shows(Volume).drifts(),
    ]
}

pub fn kubeconfig() -> Value {
    json!({"kubeconfig_secret": "clusters: [{cluster: {server: 'https://192.0.2.10'}}]"})
}

fn clusters() -> Vec<Case> {
    let (read, change) = (
        |rpc, names| case(rpc, ALL_BUT_BILLING, names),
        |rpc| case(rpc, CLUSTER_ADMINS, &[Cluster]),
    );
    let found = |rpc, names| case(rpc, CLUSTER_ADMINS, names).fresh("cluster_name");
    vec![
        case("GetClusterOffer", EVERY_ROLE, &[]),
        read("GetCluster", &[Cluster]).shows(Member),
        read("ListClusters", &[]).shows(Cluster),
        read("ListClusters", &[Tenant]).shows(Cluster),
        read("ListClusters", &[Tenant, Project]).shows(Cluster),
        read("ListSnapshots", &[Cluster]).shows(Snapshot),
        read("CreateKubeconfig", &[Cluster]),
        case("UnsealKubeconfig", ADMINS, &[Cluster]),
        case("DownloadSnapshot", ADMINS, &[Cluster, Snapshot]),
        // A spare one is adopted, and so has none.
        change("TakeSnapshot").uses_up(Cluster).ends_in(409),
        change("RenewAgentManifest").uses_up(Cluster),
        change("UpgradeCluster").with(json!({"kubernetes_version": "1.34"})),
        change("SetClusterAutoReplace").with(json!({"auto_replace": false})),
        change("ScaleCluster").with(json!({"worker_count": 1})),
        // The cluster cannot do without either.
        case("ReplaceMember", CLUSTER_ADMINS, &[Cluster, Member]).ends_in(409),
        change("RemovePool").with(json!({"name": "workers"})).ends_in(409),
        change("AddPool").with(json!({"name": "spare", "flavor": "h100-8"})),
        change("DeleteCluster").uses_up(Cluster),
        found("RegisterCluster", &[Tenant, Project]).with(kubeconfig()),
        found("CreateCluster", &[Tenant, Project, Network])
            .with(json!({"flavor": "h100-8", "worker_count": 1})),
    ]
}

fn actions() -> Vec<Case> {
    let (act, reason) = (|rpc| case(rpc, COMPUTE, &[Node]), || json!({"reason": "walls"}));
    // The handler looks at these after the node, so a refusal for them shows that it was reached.
    let halfway = |rpc, bad| act(rpc).with(bad).ends_in(400);
    vec![
        act("PowerOffNode").awaits_rest(),
        act("PowerOnNode").awaits_rest(),
        act("RebootNode").awaits_rest(),
        halfway("ReinstallNode", json!({"os_image": "no-such-image"})),
        act("ProtectNode").with(json!({"protected": false})),
        act("SetAutoReplace").with(json!({"auto_replace": false})),
        act("GetBootLog").drifts(),
        halfway("ReportNode", json!({"reason": " "})),
        case("ListErasures", ALL_BUT_BILLING, &[Node]),
        case("GetAgent", ALL_BUT_BILLING, &[Node]).shows(Node),
        act("SetSshKeys").awaits_rest(),
        act("CreateTerminalTicket").awaits_rest(),
        halfway("OpenTerminal", json!({"columns": 70_000})),
        case("ForceEndNode", PLATFORM_ALONE, &[Node]).with(reason()).uses_up(Node),
    ]
}

fn fleet() -> Vec<Case> {
    let (own, reason) =
        (|rpc, names| case(rpc, PLATFORM_ALONE, names), || json!({"reason": "walls"}));
    let window = json!({"starts_at": "2100-01-01", "ends_at": "2100-01-02", "reason": "walls"});
    vec![
        own("DeleteFlavor", &[]).with(json!({"name": "h100-8"})).ends_in(409),
        own("DeleteImage", &[]).with(json!({"name": "ubuntu-24.04", "version": 1})).ends_in(409),
        // It has no sheet.
        own("ImportMachines", &[]).ends_in(400),
        own("ListMachineHistory", &[Machine]).shows(Node),
        own("ApproveMachine", &[Machine]),
        own("CordonMachine", &[Machine]).with(reason()),
        own("UncordonMachine", &[Machine]),
        Case { comes_last: true, ..own("QuarantineMachine", &[Machine]).with(reason()) },
        // The machine is in use.
        own("RetireMachine", &[Machine]).with(reason()).ends_in(409),
        own("ScheduleMaintenance", &[Machine]).with(window),
        own("EndMaintenance", &[Machine]),
        own("CountFleet", &[]).shows(Tenant),
        own("MapFleet", &[]).shows(Machine).drifts(),
        own("ListOverdueFleetWork", &[]).drifts(),
        own("ListOverdueNetworkWork", &[]).drifts(),
        own("ListOverdueStorageWork", &[]).drifts(),
        own("ListOverdueClusterWork", &[]).drifts(),
        own("ListOverdueTenantWork", &[]).drifts(),
        own("GetSurvey", &[]),
        own("StartSurvey", &[]),
        own("ListDiscovered", &[]),
        own("PutReservation", &[Tenant]).with(json!({"flavor": "cpu-32", "count": 1})),
        own("DeleteReservation", &[Tenant]).with(json!({"flavor": "h100-8"})).ends_in(404),
        case("ListReservations", EVERY_ROLE, &[]).shows(Tenant),
        case("ListReservations", EVERY_ROLE, &[Tenant]).shows(Tenant),
        own("StartRollout", &[])
            .with(json!({"version": "unpublished", "sha256": "0"}))
            .ends_in(400),
        own("GetRollout", &[Rollout]).shows(Rollout),
        own("ListRollouts", &[]).shows(Rollout),
        own("ListRolloutNodes", &[Rollout]).shows(Node),
        // It is complete.
        own("CancelRollout", &[Rollout]).ends_in(409),
    ]
}

fn quota() -> Vec<Case> {
    vec![
        case("GetQuota", EVERY_ROLE, &[Tenant]).shows(Tenant),
        case("SetQuota", PLATFORM_ALONE, &[Tenant]).with(json!({"nodes": 1000})),
        case("SetProjectQuota", TENANT_ADMINS, &[Tenant, Project]).with(json!({"clusters": 1000})),
    ]
}

fn usage() -> Vec<Case> {
    let read = |rpc, names| case(rpc, MONEY, names).drifts();
    let mut cases = vec![case("ListUnattributed", PLATFORM_ALONE, &[]).drifts()];
    for names in [&[Tenant][..], &[Tenant, Project]] {
        cases.push(read("GetUsage", names).shows(Project));
        cases.push(read("GetSpend", names).shows(Project).drifts());
        cases.extend(
            ["ExportCsv", "ExportJson", "ExportFocus"].map(|rpc| read(rpc, names).shows(Node)),
        );
        cases.push(read("ListDiscrepancies", names));
    }
    for rpc in ["ListMeasuredUse", "GetGpuMetrics"] {
        // A fixed window, so that two replies can be compared.
        let ever = json!({"from": "2020-01-01", "to": "2020-01-02"});
        cases.push(read(rpc, &[Tenant]).shows(Node));
        cases.push(read(rpc, &[Tenant, Project, Node]).with(ever).filters());
    }
    cases
}

fn prices() -> Vec<Case> {
    let own = |rpc, names| case(rpc, PLATFORM_ALONE, names);
    let card = |name: &str| {
        let rates = [json!({"flavor": "h100-8", "meter": "GPU_HOURS", "price": "1"})];
        json!({"name": name, "currency": "USD", "effective_from": "2100-01-01", "rates": rates})
    };
    vec![
        own("PutRateCard", &[]).with(card("later")),
        own("PutRateCard", &[Tenant]).with(card("deal")),
        own("ListRateCards", &[]),
        own("ListRateCards", &[Tenant]),
        own("DeleteRateCard", &[]).with(json!({"name": "absent"})).ends_in(404),
        case("GetPrices", EVERY_ROLE, &[Tenant]).shows(Tenant).drifts(),
        case("EstimateOrder", EVERY_ROLE, &[Tenant]).with(json!({"flavor": "h100-8"})).drifts(),
    ]
}

fn ledger() -> Vec<Case> {
    let (own, read) =
        (|rpc, names| case(rpc, PLATFORM_ALONE, names), |rpc, names| case(rpc, BOOKS, names));
    let (sum, period) = (|| json!({"amount": "1"}), |month: &str| json!({"period": month}));
    let outage = json!({"from": "2020-01-01", "to": "2020-01-02", "reason": "walls"});
    vec![
        read("GetBalance", &[Tenant]).shows(Tenant).drifts(),
        read("ListEntries", &[Tenant]).shows(Entry),
        read("ListCharges", &[Tenant, Entry]).shows(Entry),
        read("ListOutages", &[Tenant]),
        read("ListStatements", &[Tenant]),
        read("GetStatement", &[Tenant]).with(period("2020-01")).shows(Tenant),
        own("TopUp", &[Tenant]).with(sum()).fresh("reference"),
        own("Correct", &[Tenant, AmendedEntry]).with(sum()).fresh("reference").fresh("reason"),
        own("Correct", &[Tenant, Project]).with(sum()).fresh("reference").fresh("reason"),
        // The node was not held then, and the month is not over.
        own("CreditOutage", &[Tenant, Node]).with(outage).ends_in(400),
        own("CloseMonth", &[Tenant]).with(period("2100-01")).ends_in(409),
        own("CloseMonthForAll", &[]).with(period("2020-01")),
    ]
}

fn budgets() -> Vec<Case> {
    let put = |names| {
        case("PutBudget", TREASURERS, names).with(json!({"name": "monthly", "amount": "9999"}))
    };
    vec![
        put(&[Tenant]),
        put(&[Tenant, Project]),
        case("ListBudgets", BOOKS, &[Tenant]),
        case("DeleteBudget", TREASURERS, &[Tenant]).with(json!({"name": "none"})).ends_in(404),
        case("PutPrepaid", PLATFORM_ALONE, &[Tenant]).with(json!({"action": "NOTIFY"})),
        case("DeletePrepaid", PLATFORM_ALONE, &[Tenant]),
    ]
}

fn alerts() -> Vec<Case> {
    let (read, managed) =
        (|rpc, names| case(rpc, ALL_BUT_BILLING, names), |rpc, names| case(rpc, ADMINS, names));
    // No volume fails, so it is never called.
    let hook = || json!({"url": "https://127.0.0.1/never", "event_types": ["volume.failed"]});
    let mut cases = vec![
        read("ListAlerts", &[Tenant, Project, Node])
            .with(json!({"name": "Walls"}))
            .filters()
            .shows(Alert),
        case("AcknowledgeAlert", CLUSTER_ADMINS, &[Alert]),
        managed("TestSubscription", &[Subscription]),
        managed("RotateSubscriptionSecret", &[Subscription]),
        managed("DeleteSubscription", &[Subscription]).uses_up(Subscription),
        managed("ListDeadLetters", &[]).shows(OwnLetter),
        managed("ListDeadLetters", &[Tenant, Subscription]).filters().shows(OwnLetter),
        managed("ReplayDeadLetter", &[DeadLetter]).uses_up(DeadLetter),
        managed("ReplayDeadLetter", &[OwnLetter]).uses_up(OwnLetter),
        managed("ReplayDeadLetters", &[Tenant]),
        managed("ReplayDeadLetters", &[Tenant, Subscription]).filters(),
        case("QueryMetrics", MONEY, &[Tenant])
            .with(json!({"endpoint": "query", "query": "up"}))
            .shows(Node)
            .drifts(),
        case("ListLabelValues", MONEY, &[Tenant])
            .with(json!({"label": "node_id"}))
            .shows(Node)
            .drifts(),
    ];
    for names in [&[][..], &[Tenant], &[Tenant, Project]] {
        cases.extend([
            read("ListAlerts", names).shows(Alert).drifts(),
            read("ListEvents", names).with(json!({"page_size": 1000})).shows(Node).drifts(),
            read("StreamEvents", names)
                .with(json!({"after": "start", "seconds": 0}))
                .shows(Node)
                .drifts(),
            managed("ListSubscriptions", names).shows(Subscription),
            managed("Subscribe", names).with(hook()),
        ]);
    }
    cases
}

fn platform() -> Vec<Case> {
    let own = |rpc, names| case(rpc, PLATFORM_ALONE, names);
    let ports = [json!({"switch": "spare-leaf", "port": "Ethernet1/1"})];
    let machine = json!({"machine_id": "spare1", "flavor": "cpu-32", "ports": ports});
    vec![
        own("PutFlavor", &[]).fresh("name").with(json!({"vcpus": 1, "memory_gb": 1})),
        own("PutImage", &[]).fresh("name").fresh("maas_image"),
        own("RegisterMachines", &[]).with(json!({"machines": [machine]})),
        own("ListMachines", &[]).shows(Machine),
        own("GetMachine", &[Machine]).shows(Node),
        // The machine is in use, not in quarantine.
        own("RestoreMachine", &[Machine]).ends_in(409),
        own("RotateSigningKeys", &[]),
    ]
}

fn sites() -> Vec<Case> {
    let managed = |rpc, names| Case { admits_providers: true, ..case(rpc, PLATFORM_ALONE, names) };
    vec![
        managed("CreateSite", &[Provider]).fresh("site_id"),
        managed("GetSite", &[Site]).shows(Site),
        managed("ListSites", &[]).shows(Site),
        managed("ListSites", &[Provider]).shows(Site),
        managed("RollSite", &[Site]),
        managed("DeleteSite", &[Site]).uses_up(Site),
    ]
}

fn pki() -> Vec<Case> {
    let own = |rpc, names| case(rpc, PLATFORM_ALONE, names);
    let foreign = rcgen::generate_simple_self_signed(["elsewhere.example".to_owned()]).unwrap();
    vec![
        // Its signing request is signed anew each time.
        own("GetAuthority", &[]).shows(Root).drifts(),
        own("ListCertificates", &[]).shows(Certificate),
        own("ListCertificates", &[Root]).shows(Certificate),
        own("AdoptCertificate", &[]).with(json!({"certificate": foreign.cert.pem()})),
        own("RevokeCertificate", &[Certificate]).uses_up(Certificate),
        // It is the present root.
        own("RetireRoot", &[Root]).ends_in(409),
        own("RotateIssuer", &[]),
        // A second rotation must wait for the holders of the first root.
        Case { comes_last: true, again_ends_in: Some(409), ..own("RotateRoot", &[]) },
    ]
}

/// One shape of request to one RPC.
#[derive(Default)]
pub struct Case {
    pub rpc: &'static str,
    pub roles: &'static [Role],
    /// A Provider Admin may make it too.
    pub admits_providers: bool,
    /// Not even an operator may make it.
    pub is_for_machines: bool,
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
    /// The same, for the second of the two allowed calls.
    pub again_ends_in: Option<u16>,
    /// An allowed call waits until all others are made.
    pub comes_last: bool,
    /// An allowed call waits until the node has ended its operation, and has its agent if it is on.
    pub awaits_rest: bool,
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

    fn awaits_rest(self) -> Self {
        Self { awaits_rest: true, ..self }
    }

    fn drifts(self) -> Self {
        Self { drifts: true, ..self }
    }

    fn ends_in(self, status: u16) -> Self {
        Self { ends_in: Some(status), ..self }
    }
}
