//! The portal's roles. [`Permission`] has the table of what each may do.

use crate::Permission;

/// A role, by the name that tokens give it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
pub enum Role {
    #[strum(serialize = "Platform Super Admin")]
    PlatformSuperAdmin,
    /// Looks after the sites of one provider, and nothing else.
    #[strum(serialize = "Provider Admin")]
    ProviderAdmin,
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
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn reach(self) -> Reach {
        use Role::*;
        match self {
            PlatformSuperAdmin | ProviderAdmin => Reach::Platform,
            TenantSuperAdministrator | TenantAdministrator | TenantBillingAdmin | TenantViewer => {
                Reach::Tenant
            }
            CellAdministrator | CellVmAdmin | CellContainerAdmin | CellViewer => Reach::Project,
        }
    }

    pub fn grants(self, permission: Permission) -> bool {
        let [super_admin, admin, billing, viewer, cell_admin, compute, kubernetes, cell_viewer] =
            permission.holders();
        match self {
            Self::PlatformSuperAdmin => true,
            Self::ProviderAdmin => matches!(
                permission,
                Permission::SelfRead | Permission::SitesRead | Permission::SitesManage
            ),
            Self::TenantSuperAdministrator => super_admin,
            Self::TenantAdministrator => admin,
            Self::TenantBillingAdmin => billing,
            Self::TenantViewer => viewer,
            Self::CellAdministrator => cell_admin,
            Self::CellVmAdmin => compute,
            Self::CellContainerAdmin => kubernetes,
            Self::CellViewer => cell_viewer,
        }
    }
}

crate::by_name!(Role, "a role");
