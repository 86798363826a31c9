//! The portal's roles, and what each may do.

use serde::{Deserialize, Serialize};

/// An action, by the name that an RPC's rule gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Permission {
    #[strum(serialize = "catalog.read")]
    CatalogRead,
    #[strum(serialize = "deliveries.manage")]
    DeliveriesManage,
    #[strum(serialize = "fleet.manage")]
    FleetManage,
    #[strum(serialize = "fleet.read")]
    FleetRead,
    #[strum(serialize = "networks.read")]
    NetworksRead,
    #[strum(serialize = "nodes.order")]
    NodesOrder,
    #[strum(serialize = "nodes.read")]
    NodesRead,
    #[strum(serialize = "nodes.release")]
    NodesRelease,
    #[strum(serialize = "projects.create")]
    ProjectsCreate,
    #[strum(serialize = "quota.read")]
    QuotaRead,
    #[strum(serialize = "quota.set")]
    QuotaSet,
    #[strum(serialize = "rates.manage")]
    RatesManage,
    #[strum(serialize = "storage.read")]
    StorageRead,
    #[strum(serialize = "tenants.create")]
    TenantsCreate,
    #[strum(serialize = "tenants.read")]
    TenantsRead,
    #[strum(serialize = "usage.read")]
    UsageRead,
}

/// A role, by the name that tokens give it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
pub enum Role {
    #[strum(serialize = "Platform Super Admin")]
    PlatformSuperAdmin,
    #[strum(serialize = "Tenant Super Administrator")]
    TenantSuperAdministrator,
    #[strum(serialize = "Tenant Administrator")]
    TenantAdministrator,
    #[strum(serialize = "Tenant Billing Admin")]
    TenantBillingAdmin,
    #[strum(serialize = "Tenant Viewer")]
    TenantViewer,
    #[strum(serialize = "Cell Administrator")]
    CellAdministrator,
    #[strum(serialize = "Cell VM Admin")]
    CellVmAdmin,
    #[strum(serialize = "Cell Container Admin")]
    CellContainerAdmin,
    #[strum(serialize = "Cell Viewer")]
    CellViewer,
}

/// How far a role's permissions extend, narrowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Project,
    Tenant,
    Platform,
}

impl Role {
    pub fn reach(self) -> Reach {
        use Role::*;
        match self {
            PlatformSuperAdmin => Reach::Platform,
            TenantSuperAdministrator | TenantAdministrator | TenantBillingAdmin | TenantViewer => {
                Reach::Tenant
            }
            CellAdministrator | CellVmAdmin | CellContainerAdmin | CellViewer => Reach::Project,
        }
    }

    /// The role map.
    pub fn grants(self, permission: Permission) -> bool {
        use {Permission::*, Role::*};
        let tenant_admin = matches!(self, TenantSuperAdministrator | TenantAdministrator);
        self == PlatformSuperAdmin
            || match permission {
                CatalogRead | QuotaRead | TenantsRead => true,
                NetworksRead | NodesRead | StorageRead => self != TenantBillingAdmin,
                UsageRead => !matches!(self, CellVmAdmin | CellContainerAdmin),
                NodesOrder | NodesRelease => {
                    tenant_admin || matches!(self, CellAdministrator | CellVmAdmin)
                }
                ProjectsCreate => tenant_admin,
                DeliveriesManage | FleetManage | FleetRead | QuotaSet | RatesManage
                | TenantsCreate => false,
            }
    }
}
