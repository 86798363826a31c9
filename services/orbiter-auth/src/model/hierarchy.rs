//! A tenant holds organizations, and each of those holds projects.

use domain::{OrgId, ProjectId, TenantId, time::Time};
use proto::auth::v1 as api;

#[derive(Clone, Debug, PartialEq, Eq, sqlx::FromRow)]
pub struct Organization {
    pub tenant_id: TenantId,
    pub org_id: OrgId,
    pub name: String,
    pub deleted: bool,
    pub created_at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, sqlx::FromRow)]
pub struct Project {
    pub tenant_id: TenantId,
    pub project_id: ProjectId,
    pub org_id: OrgId,
    /// Whether anyone has said which organization it belongs to.
    pub placed: bool,
    pub name: String,
    pub state: ProjectState,
    pub created_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ProjectState {
    Active,
    Deleting,
    Deleted,
}

/// The organization that every tenant has.
#[expect(clippy::expect_used, reason = "the literal is a valid id")]
pub fn default_org() -> OrgId {
    "default".parse().expect("an id")
}

impl From<Organization> for api::Organization {
    fn from(organization: Organization) -> Self {
        Self {
            tenant_id: organization.tenant_id.into(),
            org_id: organization.org_id.into(),
            name: organization.name,
            created_at: Some(proto::time::encode(organization.created_at)),
        }
    }
}

impl From<Project> for api::Project {
    fn from(project: Project) -> Self {
        let state = match project.state {
            ProjectState::Active => api::ProjectState::Active,
            ProjectState::Deleting => api::ProjectState::Deleting,
            ProjectState::Deleted => api::ProjectState::Deleted,
        };
        Self {
            tenant_id: project.tenant_id.into(),
            project_id: project.project_id.into(),
            org_id: project.org_id.into(),
            name: project.name,
            state: state.into(),
            reason: String::new(),
            created_at: Some(proto::time::encode(project.created_at)),
        }
    }
}
