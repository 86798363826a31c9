use domain::{
    OrgId, ProjectId, ProviderName, RealmName, Scope, SiteProvider, TenantId, time::Time,
};
use serde::{Deserialize, Serialize};

use super::Roles;

/// A realm whose tokens we trust.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Realm {
    pub name: RealmName,
    /// `None` for the platform's realm.
    pub tenant_id: Option<TenantId>,
}

impl Realm {
    /// Where its principals are kept.
    pub fn scope(&self) -> Scope {
        self.tenant_id.clone().map_or(Scope::Platform, Scope::Tenant)
    }
}

/// What an identity provider says of a person, apart from who they are. A token exchange stores it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assertion {
    pub provider: ProviderName,
    /// Only those that count in the token's realm.
    pub roles: Roles,
    pub tenant_id: Option<TenantId>,
    pub org_id: Option<OrgId>,
    pub project_id: Option<ProjectId>,
    pub site_provider: Option<SiteProvider>,
    pub session_id: Option<String>,
    /// When the person logged in, if the token says so at all.
    pub logged_in_at: Option<Time>,
    /// Until when that login counts as one with a second factor.
    pub mfa_until: Option<Time>,
}
