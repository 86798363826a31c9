//! The role map: every action, and who may take it.

macro_rules! role_map {
    ($($permission:ident $name:literal [$($cell:tt)*] $($sensitive:ident)?;)*) => {
        /// An action, by the name that an RPC's rule gives it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
        pub enum Permission {
            $(#[strum(serialize = $name)] $permission,)*
        }

        impl Permission {
            pub const ALL: &[Self] = &[$(Self::$permission),*];

            /// Whether it changes who may do what, or the platform itself. No service account holds
            /// such a permission, and the settings can ask for MFA on all of them at once.
            pub fn is_sensitive(self) -> bool {
                match self {
                    $(Self::$permission => role_map!(@flag $($sensitive)?),)*
                }
            }

            pub(crate) fn holders(self) -> [bool; 8] {
                match self {
                    $(Self::$permission => [$(role_map!(@cell $cell)),*],)*
                }
            }
        }
    };
    (@cell x) => { true };
    (@cell -) => { false };
    (@flag sensitive) => { true };
    (@flag) => { false };
}

// Platform Super Admin holds every permission, and Provider Admin the two on sites and the first.
role_map! {
    //                                     Tenant ...............  Cell ..................
    //                                     Super Admin Bill. View  Admin VM    Cont. View
    SelfRead         "self.read"          [x     x     x     x     x     x     x     x];
    CatalogRead      "catalog.read"       [x     x     x     x     x     x     x     x];
    TenantsRead      "tenants.read"       [x     x     x     x     x     x     x     x];
    QuotaRead        "quota.read"         [x     x     x     x     x     x     x     x];
    PricesRead       "prices.read"        [x     x     x     x     x     x     x     x];
    BillingRead      "billing.read"       [x     x     x     x     -     -     -     -];
    BudgetsManage    "budgets.manage"     [x     x     x     -     -     -     -     -];
    QuotaDivide      "quota.divide"       [x     x     -     -     -     -     -     -];
    UsageRead        "usage.read"         [x     x     x     x     x     -     -     x];
    NodesRead        "nodes.read"         [x     x     -     x     x     x     x     x];
    NetworksRead     "networks.read"      [x     x     -     x     x     x     x     x];
    StorageRead      "storage.read"       [x     x     -     x     x     x     x     x];
    ClustersRead     "clusters.read"      [x     x     -     x     x     x     x     x];

    AppsRead         "apps.read"          [x     x     -     x     x     x     x     x];
    AlertsRead       "alerts.read"        [x     x     -     x     x     x     x     x];
    AlertsAcknowledge "alerts.acknowledge" [x    x     -     -     x     x     x     -];
    NodesOrder       "nodes.order"        [x     x     -     -     x     x     -     -];
    NodesRelease     "nodes.release"      [x     x     -     -     x     x     -     -];
    NodesOperate     "nodes.operate"      [x     x     -     -     x     x     -     -];
    NodesLogin       "nodes.login"        [x     x     -     -     x     x     -     -];
    SlurmManage      "slurm.manage"       [x     x     -     -     x     x     -     -];
    KubernetesManage "kubernetes.manage"  [x     x     -     -     x     x     x     -];
    WorkloadsDeploy  "workloads.deploy"   [x     x     -     -     x     -     x     -];
    AppsUse          "apps.use"           [x     x     -     -     x     x     x     -];
    AppsControl      "apps.control"       [x     x     -     -     x     x     x     -];
    AppsPublish      "apps.publish"       [x     x     -     -     x     -     x     -];
    AppsShare        "apps.share"         [x     x     -     -     -     -     -     -];
    SecretsManage    "secrets.manage"     [x     x     -     -     x     -     x     -];
    NetworksManage   "networks.manage"    [x     x     -     -     x     -     -     -];
    StorageManage    "storage.manage"     [x     x     -     -     x     -     -     -];

    DeliveriesManage "deliveries.manage"  [x     x     -     -     x     -     -     -];
    MembersRead      "members.read"       [x     x     -     x     x     -     -     x];
    AccountsRead     "accounts.read"      [x     x     -     x     x     -     -     x];
    PrincipalsRead   "principals.read"    [x     x     -     x     -     -     -     -];
    AuditRead        "audit.read"         [x     x     -     -     -     -     -     -];
    HierarchyManage  "hierarchy.manage"   [x     x     -     -     -     -     -     -]  sensitive;
    MembersManage    "members.manage"     [x     x     -     -     x     -     -     -]  sensitive;
    OwnersManage     "owners.manage"      [x     -     -     -     -     -     -     -]  sensitive;
    AccountsManage   "accounts.manage"    [x     x     -     -     x     -     -     -]  sensitive;
    AccountsRevoke   "accounts.revoke"    [x     x     -     -     x     -     -     -]  sensitive;
    ClustersUnseal   "clusters.unseal"    [x     x     -     -     x     -     -     -]  sensitive;
    PrincipalsManage "principals.manage"  [x     x     -     -     -     -     -     -]  sensitive;
    PrincipalsRevoke "principals.revoke"  [x     x     -     -     -     -     -     -]  sensitive;

    FleetRead        "fleet.read"         [-     -     -     -     -     -     -     -];
    SitesRead        "sites.read"         [-     -     -     -     -     -     -     -];
    PkiRead          "pki.read"           [-     -     -     -     -     -     -     -];
    SitesManage      "sites.manage"       [-     -     -     -     -     -     -     -]  sensitive;
    PkiManage        "pki.manage"         [-     -     -     -     -     -     -     -]  sensitive;
    FleetManage      "fleet.manage"       [-     -     -     -     -     -     -     -]  sensitive;
    QuotaSet         "quota.set"          [-     -     -     -     -     -     -     -]  sensitive;
    RatesManage      "rates.manage"       [-     -     -     -     -     -     -     -]  sensitive;
    BillingManage    "billing.manage"     [-     -     -     -     -     -     -     -]  sensitive;
    TenantsCreate    "tenants.create"     [-     -     -     -     -     -     -     -]  sensitive;
    TenantsManage    "tenants.manage"     [-     -     -     -     -     -     -     -]  sensitive;
    PrincipalsErase  "principals.erase"   [-     -     -     -     -     -     -     -]  sensitive;
    KeysRotate       "keys.rotate"        [-     -     -     -     -     -     -     -]  sensitive;
}

impl Permission {
    /// Whether it only takes access away, which a suspended tenant may still do.
    pub fn only_revokes(self) -> bool {
        matches!(self, Self::AccountsRevoke | Self::PrincipalsRevoke)
    }
}

crate::by_name!(Permission, "a permission");
