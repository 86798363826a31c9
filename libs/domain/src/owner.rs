//! Whose a resource is, and whose resources a query may see.

use std::collections::BTreeSet;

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
    /// What memberships of several projects, or of an organization, add up to.
    Projects(TenantId, BTreeSet<ProjectId>),
    Project(Owner),
}

impl Scope {
    /// A whole tenant, or the one project that `project_id` names. For calls that no user makes.
    pub fn named(tenant_id: TenantId, project_id: &str) -> crate::Result<Self> {
        Ok(match crate::parse_optional("project_id", project_id)? {
            Some(project_id) => Self::Project(Owner { tenant_id, project_id }),
            None => Self::Tenant(tenant_id),
        })
    }

    pub fn covers(&self, owner: &Owner) -> bool {
        self.reaches_tenant(&owner.tenant_id) && self.reaches_project(&owner.project_id)
    }

    /// Whether any of the tenant lies within it.
    pub fn reaches_tenant(&self, tenant_id: &TenantId) -> bool {
        self.tenant_id().is_none_or(|own| own == tenant_id)
    }

    pub fn reaches_project(&self, project_id: &ProjectId) -> bool {
        match self {
            Self::Platform | Self::Tenant(_) => true,
            Self::Projects(_, own) => own.contains(project_id),
            Self::Project(own) => own.project_id == *project_id,
        }
    }

    /// `None` means every tenant.
    pub fn tenant_id(&self) -> Option<&TenantId> {
        match self {
            Self::Platform => None,
            Self::Tenant(tenant_id)
            | Self::Projects(tenant_id, _)
            | Self::Project(Owner { tenant_id, .. }) => Some(tenant_id),
        }
    }

    /// For a query's filter. `None` means every project.
    pub fn project_ids(&self) -> Option<Vec<&str>> {
        match self {
            Self::Platform | Self::Tenant(_) => None,
            Self::Projects(_, project_ids) => Some(project_ids.iter().map(AsRef::as_ref).collect()),
            Self::Project(owner) => Some(vec![owner.project_id.as_str()]),
        }
    }
}
