//! Whose a resource is, and whose resources a query may see.

use serde::{Deserialize, Serialize};

use crate::{ProjectId, TenantId};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub tenant_id: TenantId,
    pub project_id: ProjectId,
}

/// Every store function that reads tenant data takes one of these.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Platform,
    Tenant(TenantId),
    Project(Owner),
}

impl Scope {
    pub fn covers(&self, owner: &Owner) -> bool {
        match self {
            Self::Platform => true,
            Self::Tenant(tenant_id) => *tenant_id == owner.tenant_id,
            Self::Project(own) => own == owner,
        }
    }

    /// `None` means every tenant.
    pub fn tenant_id(&self) -> Option<&TenantId> {
        match self {
            Self::Platform => None,
            Self::Tenant(tenant_id) | Self::Project(Owner { tenant_id, .. }) => Some(tenant_id),
        }
    }

    /// `None` means every project.
    pub fn project_id(&self) -> Option<&ProjectId> {
        match self {
            Self::Platform | Self::Tenant(_) => None,
            Self::Project(owner) => Some(&owner.project_id),
        }
    }
}
