use domain::{ProjectId, TenantId, time::Time};
use proto::auth::v1 as api;

#[derive(Clone, Debug, PartialEq, Eq, sqlx::FromRow)]
pub struct Project {
    #[sqlx(try_from = "String")]
    pub tenant_id: TenantId,
    #[sqlx(try_from = "String")]
    pub project_id: ProjectId,
    pub name: String,
    pub created_at: Time,
}

impl From<Project> for api::Project {
    fn from(project: Project) -> Self {
        Self {
            tenant_id: project.tenant_id.into(),
            project_id: project.project_id.into(),
            name: project.name,
            created_at: Some(proto::time::encode(project.created_at)),
        }
    }
}
