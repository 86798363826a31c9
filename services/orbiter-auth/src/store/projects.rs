use std::collections::BTreeMap;

use domain::{Error, OrgId, ProjectId, TenantId, page::Page};
use sqlx::types::Json;
use store::Result;

use super::Walled;
use crate::model::{Project, ProjectState, default_org};

impl Walled {
    /// The same request again returns the project.
    pub async fn create_project(
        &mut self,
        id: &ProjectId,
        name: &str,
        org_id: Option<&OrgId>,
    ) -> Result<Project> {
        self.ensure_tenant_stays().await?;
        if let Some(org_id) = org_id {
            self.organization(org_id).await?;
        }
        self.insert_projects(&BTreeMap::from([(id.clone(), name.to_owned())]), org_id).await?;
        let project = self.project(id).await?;
        let obstacle = if project.state != ProjectState::Active {
            "was deleted, and its id cannot be used again"
        } else if project.name != name {
            "already exists, and differs in name"
        } else if org_id.is_some_and(|org_id| *org_id != project.org_id) {
            "already exists, and differs in org_id"
        } else {
            return Ok(project);
        };
        Err(Error::conflict(format!("project {id} {obstacle}")).into())
    }

    /// Takes each project's name. Skips the ids that are taken.
    pub(crate) async fn insert_projects(
        &mut self,
        projects: &BTreeMap<ProjectId, String>,
        org_id: Option<&OrgId>,
    ) -> Result<()> {
        let statement = self.statement(
            "INSERT INTO projects (tenant_id, project_id, name, org_id, placed)
             SELECT $1, key, value, coalesce($4, $5), $4 IS NOT NULL FROM jsonb_each_text($3)
             ON CONFLICT DO NOTHING",
        );
        let statement = statement.bind(Json(projects)).bind(org_id).bind(default_org());
        statement.execute(&mut *self.tx).await?;
        Ok(())
    }

    /// In any state.
    pub async fn project(&mut self, id: &ProjectId) -> Result<Project> {
        let tenant_id = self.tenant_id()?;
        let found = self.find_project(&tenant_id, id).await?;
        Ok(found.ok_or_else(|| Error::not_found("project", id))?)
    }

    pub(crate) async fn find_project(
        &mut self,
        tenant_id: &TenantId,
        id: &ProjectId,
    ) -> Result<Option<Project>> {
        let query = self.select(
            "SELECT * FROM projects WHERE tenant_id = $3 AND project_id = $4
             AND tenant_id = coalesce($1, tenant_id) AND ($2 IS NULL OR project_id = ANY($2))",
        );
        Ok(query.bind(tenant_id).bind(id).fetch_optional(&mut *self.tx).await?)
    }

    pub(super) async fn ensure_project_stays(&mut self, id: &ProjectId) -> Result<Project> {
        self.ensure_tenant_stays().await?;
        let project = Some(self.project(id).await?).filter(|it| it.state == ProjectState::Active);
        Ok(project.ok_or_else(|| Error::not_found("project", id))?)
    }

    pub async fn projects(&mut self, org_id: Option<&OrgId>, page: &Page) -> Result<Vec<Project>> {
        let query = self.select(
            "SELECT * FROM projects WHERE tenant_id = $1 AND ($2 IS NULL OR project_id = ANY($2))
             AND state <> 'DELETED' AND org_id = coalesce($3, org_id)
             AND project_id > $4 ORDER BY project_id LIMIT $5",
        );
        let query = query.bind(org_id).bind(&page.after).bind(page.fetch_limit());
        Ok(query.fetch_all(&mut *self.tx).await?)
    }

    /// `None` leaves a field as it is.
    pub async fn update_project(
        &mut self,
        id: &ProjectId,
        name: Option<&str>,
        org_id: Option<&OrgId>,
    ) -> Result<Project> {
        self.ensure_project_stays(id).await?;
        if let Some(org_id) = org_id {
            self.organization(org_id).await?;
        }
        let query = self.select(
            "UPDATE projects SET name = coalesce($4, name), org_id = coalesce($5, org_id),
                                 placed = placed OR $5 IS NOT NULL
             WHERE tenant_id = $1 AND project_id = $3 RETURNING *",
        );
        Ok(query.bind(id).bind(name).bind(org_id).fetch_one(&mut *self.tx).await?)
    }
}
