use std::collections::BTreeSet;

use domain::{
    Error, MembershipId, OrgId, PrincipalId, ProjectId, Reach, Result, Role, TenantId, quoted,
    time::Time,
};
use proto::auth::v1 as api;

pub type Roles = BTreeSet<Role>;

/// A person's roles in one place. There it overrides their token, even once it has no roles left.
#[derive(Clone, Debug, PartialEq, Eq, sqlx::FromRow)]
pub struct Membership {
    pub membership_id: MembershipId,
    pub tenant_id: TenantId,
    pub principal_id: PrincipalId,
    pub subject: Option<String>,
    #[sqlx(flatten)]
    pub place: Place,
    #[sqlx(json)]
    pub roles: Roles,
    pub created_at: Time,
}

/// At most one is set. With neither, the place is the whole tenant.
#[derive(Clone, Debug, PartialEq, Eq, sqlx::FromRow)]
pub struct Place {
    pub org_id: Option<OrgId>,
    pub project_id: Option<ProjectId>,
}

impl Place {
    /// The kind of role that can be held here.
    pub fn reach(&self) -> Reach {
        if self.org_id.is_none() && self.project_id.is_none() {
            Reach::Tenant
        } else {
            Reach::Project
        }
    }
}

/// Reads the `roles` of a request, in any letter case. All must be of that reach.
pub fn parse_roles(names: &[String], reach: Reach) -> Result<Roles> {
    let allowed = || Role::ALL.iter().copied().filter(|role| role.reach() == reach);
    let parse = |name: &String| {
        allowed().find(|role| role.to_string().eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let choices = allowed().map(|role| role.to_string()).collect::<Vec<_>>().join(", ");
            let problem =
                format!("{} cannot be held here; the choices are [{choices}]", quoted(name));
            Error::invalid("roles", problem)
        })
    };
    if names.is_empty() {
        return Err(Error::invalid("roles", "must not be empty"));
    }
    names.iter().map(parse).collect()
}

impl From<Membership> for api::Membership {
    fn from(membership: Membership) -> Self {
        let state = if membership.roles.is_empty() {
            api::MembershipState::Removed
        } else {
            api::MembershipState::Active
        };
        Self {
            membership_id: membership.membership_id.into(),
            tenant_id: membership.tenant_id.into(),
            org_id: membership.place.org_id.map(String::from).unwrap_or_default(),
            project_id: membership.place.project_id.map(String::from).unwrap_or_default(),
            principal_id: membership.principal_id.into(),
            subject: membership.subject.unwrap_or_default(),
            roles: membership.roles.iter().map(Role::to_string).collect(),
            state: state.into(),
            created_at: Some(proto::time::encode(membership.created_at)),
        }
    }
}
