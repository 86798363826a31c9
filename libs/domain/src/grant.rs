//! The checks that a handler makes on what a request names.

use std::collections::BTreeSet;

use crate::{
    Authority, Error, Owner, Permission, PrincipalId, ProjectId, Result, Scope, SiteProvider,
    TenantFacts, TenantId, parse, passport::check_mfa,
};

/// A passport that has passed one RPC's permission check.
#[derive(Clone, Debug)]
pub struct Grant {
    pub principal: PrincipalId,
    /// Where the permission holds. A lookup by id within it finds nothing of anyone else's.
    pub scope: Scope,
    /// Whether the caller may appoint and dismiss a tenant's super administrators.
    pub owner: bool,
    /// The one provider whose sites the caller may see. `None` means all.
    pub site_provider: Option<SiteProvider>,
    /// Whether the caller is a service account.
    pub is_machine: bool,
    /// Whether the caller's tenant is suspended or being deleted.
    pub is_frozen: bool,
    /// All of the caller's roles, whatever the permission at hand.
    pub authority: Authority,
    pub(crate) named: Option<TenantFacts>,
    pub(crate) needs_mfa: BTreeSet<Permission>,
}

impl Grant {
    /// For a further permission, which only the resource shows to be needed.
    pub fn require(&self, permission: Permission, owner: &Owner) -> Result<()> {
        if !self.authority.scope_of(permission).is_some_and(|scope| scope.covers(owner)) {
            return Err(Error::forbidden(format!(
                "none of the caller's roles grants {permission}"
            )));
        }
        check_mfa(&self.needs_mfa, permission)
    }

    /// The tenant that a request names: forbidden outside the scope, whether it exists or not.
    pub fn tenant(&self, tenant_id: &str) -> Result<&TenantFacts> {
        let tenant_id: TenantId = parse("tenant_id", tenant_id)?;
        if !self.scope.reaches_tenant(&tenant_id) {
            let detail = format!("tenant {tenant_id} is outside the caller's scope");
            return Err(Error::forbidden(detail));
        }
        let facts = self.named.as_ref().filter(|facts| facts.tenant_id == tenant_id);
        facts.ok_or_else(|| Error::not_found("tenant", tenant_id))
    }

    /// The project that a request names, checked like its tenant.
    pub fn project(&self, tenant_id: &str, project_id: &str) -> Result<Owner> {
        let owner = self.past_or_present_project(tenant_id, project_id)?;
        if self.tenant(tenant_id)?.project_deleted {
            return Err(Error::not_found("project", owner.project_id));
        }
        Ok(owner)
    }

    /// Like [`Self::project`], for what outlives a project.
    pub fn past_or_present_project(&self, tenant_id: &str, project_id: &str) -> Result<Owner> {
        let project_id: ProjectId = parse("project_id", project_id)?;
        let tenant = self.tenant(tenant_id)?;
        if !self.scope.reaches_project(&project_id) {
            let detail = format!("project {project_id} is outside the caller's scope");
            return Err(Error::forbidden(detail));
        }
        if tenant.project_id.as_ref() != Some(&project_id) {
            return Err(Error::not_found("project", project_id));
        }
        Ok(Owner { tenant_id: tenant.tenant_id.clone(), project_id })
    }

    /// As much of the scope as lies in the tenant that a request names.
    pub fn in_tenant(&self, tenant_id: &str) -> Result<Scope> {
        let tenant = self.tenant(tenant_id)?;
        Ok(match &self.scope {
            Scope::Platform => Scope::Tenant(tenant.tenant_id.clone()),
            narrower => narrower.clone(),
        })
    }

    /// The scope, narrowed by a request's filters. An empty one leaves it as it is.
    pub fn within(&self, tenant_id: &str, project_id: &str) -> Result<Scope> {
        match (tenant_id, project_id) {
            ("", "") => Ok(self.scope.clone()),
            ("", _) => Err(Error::invalid("tenant_id", "is required with project_id")),
            (_, "") => self.in_tenant(tenant_id),
            _ => self.past_or_present_project(tenant_id, project_id).map(Scope::Project),
        }
    }
}
