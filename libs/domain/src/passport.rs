//! What orbiter-auth vouches for, and the checks that every service makes on it.

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use crate::{Error, Owner, Permission, ProjectId, Reach, Result, Role, Scope, TenantId, parse};

/// The claims of a passport.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Passport {
    /// The caller, unique across realms.
    pub principal: String,
    pub authority: Authority,
    /// Present when the request names a tenant that exists and that the caller may see.
    pub named: Option<TenantFacts>,
    /// Unix seconds.
    pub exp: i64,
}

/// The roles that a caller holds, and where.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    pub roles: Vec<Role>,
    /// `None` for callers from the platform's realm.
    pub tenant_id: Option<TenantId>,
    pub project_id: Option<ProjectId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TenantFacts {
    pub tenant_id: TenantId,
    /// Whether the tenant may order.
    pub active: bool,
    pub timezone: Tz,
    /// The project that the request names, if that exists too.
    pub project_id: Option<ProjectId>,
}

impl Authority {
    /// The widest scope in which some role grants the permission.
    fn scope_of(&self, permission: Permission) -> Option<Scope> {
        let granting = self.roles.iter().filter(|role| role.grants(permission));
        let usable = granting.filter_map(|role| Some((role.reach(), self.scope(role.reach())?)));
        usable.max_by_key(|(reach, _)| *reach).map(|(_, scope)| scope)
    }

    fn scope(&self, reach: Reach) -> Option<Scope> {
        match (reach, self.tenant_id.clone(), self.project_id.clone()) {
            (Reach::Platform, None, _) => Some(Scope::Platform),
            (Reach::Tenant, Some(tenant_id), _) => Some(Scope::Tenant(tenant_id)),
            (Reach::Project, Some(tenant_id), Some(project_id)) => {
                Some(Scope::Project(Owner { tenant_id, project_id }))
            }
            _ => None,
        }
    }
}

impl Passport {
    pub fn grant(self, permission: Permission) -> Result<Grant> {
        let scope = self.authority.scope_of(permission).ok_or_else(|| {
            let lacks_project = self.authority.project_id.is_none()
                && self
                    .authority
                    .roles
                    .iter()
                    .any(|role| role.reach() == Reach::Project && role.grants(permission));
            Error::forbidden(if lacks_project {
                format!("{permission} under a project role needs a token with a project_id")
            } else {
                format!("none of the caller's roles grants {permission}")
            })
        })?;
        Ok(Grant { principal: self.principal, scope, named: self.named })
    }
}

/// A passport that has passed one RPC's permission check.
#[derive(Clone, Debug)]
pub struct Grant {
    pub principal: String,
    /// Where the permission holds. A lookup by id within it finds nothing of anyone else's.
    pub scope: Scope,
    named: Option<TenantFacts>,
}

impl Grant {
    /// The tenant that a request names: forbidden outside the scope, whether it exists or not.
    pub fn tenant(&self, tenant_id: &str) -> Result<&TenantFacts> {
        let tenant_id: TenantId = parse("tenant_id", tenant_id)?;
        if self.scope.tenant_id().is_some_and(|own| *own != tenant_id) {
            return Err(Error::forbidden(format!(
                "tenant {tenant_id} is outside the caller's scope"
            )));
        }
        let facts = self.named.as_ref().filter(|facts| facts.tenant_id == tenant_id);
        facts.ok_or_else(|| Error::not_found("tenant", tenant_id))
    }

    /// The project that a request names, checked like its tenant.
    pub fn project(&self, tenant_id: &str, project_id: &str) -> Result<Owner> {
        let project_id: ProjectId = parse("project_id", project_id)?;
        let tenant = self.tenant(tenant_id)?;
        if self.scope.project_id().is_some_and(|own| *own != project_id) {
            let detail = format!("project {project_id} is outside the caller's scope");
            return Err(Error::forbidden(detail));
        }
        if tenant.project_id.as_ref() != Some(&project_id) {
            return Err(Error::not_found("project", project_id));
        }
        Ok(Owner { tenant_id: tenant.tenant_id.clone(), project_id })
    }

    /// The scope, narrowed by a request's filters. An empty one leaves it as it is.
    pub fn within(&self, tenant_id: &str, project_id: &str) -> Result<Scope> {
        match (tenant_id, project_id) {
            ("", "") => Ok(self.scope.clone()),
            ("", _) => Err(Error::invalid("tenant_id", "is required with project_id")),
            (_, "") => {
                let tenant = self.tenant(tenant_id)?;
                Ok(match &self.scope {
                    Scope::Platform => Scope::Tenant(tenant.tenant_id.clone()),
                    narrower => narrower.clone(),
                })
            }
            _ => self.project(tenant_id, project_id).map(Scope::Project),
        }
    }
}
