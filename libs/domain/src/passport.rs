//! What orbiter-auth vouches for.

use std::collections::{BTreeMap, BTreeSet};

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Grant, Owner, Permission, PrincipalId, ProjectId, Reach, Result, Role, Scope,
    SiteProvider, TenantId,
};

/// The claims of a passport.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Passport {
    pub actor: Actor,
    pub authority: Authority,
    pub restrictions: Restrictions,
    /// Present when the request names a tenant that exists and that the caller may see.
    pub named: Option<TenantFacts>,
    pub epochs: Epochs,
    /// Unix seconds.
    pub exp: i64,
}

/// The epoch that each tenant concerned was in, under an empty key for the platform. Whatever
/// changes a caller's access begins a new one, and so makes the passports from before it stale.
pub type Epochs = BTreeMap<String, i64>;

/// The caller, as the audit log records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Actor {
    pub id: PrincipalId,
    /// Personal, so it stays out of logs.
    pub name: String,
    pub emergency: bool,
}

/// The roles that a caller holds, and where.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    /// `None` for callers from the platform's realm.
    pub tenant_id: Option<TenantId>,
    /// A project role here has no project to act in, and grants nothing.
    pub roles: BTreeSet<Role>,
    pub projects: BTreeMap<ProjectId, BTreeSet<Role>>,
    /// Whose sites a Provider Admin looks after.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site_provider: Option<SiteProvider>,
}

/// What a caller may not do, whatever its roles.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Restrictions {
    /// A service account's allowlist, each as `METHOD /template`.
    pub routes: Option<BTreeSet<String>>,
    pub needs_mfa: BTreeSet<Permission>,
    /// The caller's tenant is suspended or being deleted.
    pub frozen: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TenantFacts {
    pub tenant_id: TenantId,
    /// Whether the tenant may order.
    pub active: bool,
    pub timezone: Tz,
    /// The project that the request names, if that exists too, or once did.
    pub project_id: Option<ProjectId>,
    pub project_deleted: bool,
}

impl Authority {
    /// Everywhere that some role grants the permission.
    pub(crate) fn scope_of(&self, permission: Permission) -> Option<Scope> {
        let granted = |roles: &BTreeSet<Role>, reach| {
            roles.iter().any(|role| role.reach() == reach && role.grants(permission))
        };
        let Some(tenant_id) = self.tenant_id.clone() else {
            return granted(&self.roles, Reach::Platform).then_some(Scope::Platform);
        };
        if granted(&self.roles, Reach::Tenant) {
            return Some(Scope::Tenant(tenant_id));
        }
        let projects = self.projects.iter().filter(|(_, roles)| granted(roles, Reach::Project));
        let mut project_ids: BTreeSet<_> = projects.map(|(id, _)| id.clone()).collect();
        if project_ids.len() > 1 {
            return Some(Scope::Projects(tenant_id, project_ids));
        }
        Some(Scope::Project(Owner { tenant_id, project_id: project_ids.pop_first()? }))
    }

    /// `None` means the sites of every provider.
    fn limit_on_sites(&self) -> Result<Option<SiteProvider>> {
        if !self.roles.contains(&Role::ProviderAdmin)
            || self.roles.contains(&Role::PlatformSuperAdmin)
        {
            return Ok(None);
        }
        let missing = || Error::forbidden("Provider Admin needs a token with a provider");
        self.site_provider.clone().map(Some).ok_or_else(missing)
    }

    fn refusal(&self, permission: Permission) -> Error {
        let homeless = |role: &Role| role.reach() == Reach::Project && role.grants(permission);
        Error::forbidden(if self.roles.iter().any(homeless) {
            format!("{permission} under a project role needs a token with a project_id")
        } else {
            format!("none of the caller's roles grants {permission}")
        })
    }
}

impl Passport {
    /// One without restrictions that has already expired, for calling a handler within the process.
    pub fn unsigned(authority: Authority, named: Option<TenantFacts>) -> Self {
        let actor = Actor { id: PrincipalId::generate(), name: String::new(), emergency: false };
        let (restrictions, epochs) = Default::default();
        Self { actor, authority, restrictions, named, epochs, exp: 0 }
    }

    pub fn grant(&self, permission: Permission) -> Result<Grant> {
        let Self { actor, authority, restrictions, named, .. } = self;
        let scope = authority.scope_of(permission).ok_or_else(|| authority.refusal(permission))?;
        check_mfa(&restrictions.needs_mfa, permission)?;
        let owner = authority.scope_of(Permission::OwnersManage).is_some()
            && !restrictions.needs_mfa.contains(&Permission::OwnersManage);
        let site_provider = authority.limit_on_sites()?;
        Ok(Grant {
            principal: actor.id.clone(),
            scope,
            owner,
            site_provider,
            is_machine: restrictions.routes.is_some(),
            is_frozen: restrictions.frozen,
            named: named.clone(),
            authority: authority.clone(),
            needs_mfa: restrictions.needs_mfa.clone(),
        })
    }
}

pub(crate) fn check_mfa(needs_mfa: &BTreeSet<Permission>, permission: Permission) -> Result<()> {
    if needs_mfa.contains(&permission) {
        let detail = format!("{permission} needs a recent login with a second factor (MFA)");
        return Err(Error::forbidden(detail));
    }
    Ok(())
}
