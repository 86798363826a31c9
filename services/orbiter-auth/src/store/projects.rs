use std::collections::BTreeMap;

use domain::{Error, Owner, ProjectId, Scope, TenantId, page::Page, time};
use sqlx::PgExecutor;
use store::{Result, postgres::Tx};

use super::Store;
use crate::model::Project;

impl Store {
    /// Adds a project. The same request again returns it.
    pub async fn create_project(
        &self,
        tx: &mut Tx,
        scope: &Scope,
        owner: &Owner,
        name: &str,
    ) -> Result<Project> {
        let Owner { tenant_id, project_id } = owner;
        if !covers(scope, owner) {
            return Err(Error::not_found("tenant", tenant_id).into());
        }
        let project = BTreeMap::from([(project_id.clone(), name.to_owned())]);
        insert_missing(&mut **tx, tenant_id, &project).await?;
        let obstacle = match find(&mut **tx, owner).await? {
            Some(project) if project.name == name => return Ok(project),
            Some(_) => "already exists, and differs in name",
            None => "was deleted, and its id cannot be used again",
        };
        Err(Error::conflict(format!("project {project_id} {obstacle}")).into())
    }

    /// Creates the project that a token names, unless it exists, was deleted or has no tenant.
    pub async fn adopt_project(&self, scope: &Scope, owner: &Owner) -> Result<()> {
        if !covers(scope, owner) {
            return Ok(());
        }
        let project = BTreeMap::from([(owner.project_id.clone(), owner.project_id.to_string())]);
        insert_missing(self.db().pool(), &owner.tenant_id, &project).await
    }

    pub async fn project(&self, scope: &Scope, owner: &Owner) -> Result<Option<Project>> {
        if covers(scope, owner) { find(self.db().pool(), owner).await } else { Ok(None) }
    }

    pub async fn list_projects(
        &self,
        scope: &Scope,
        tenant_id: &TenantId,
        page: &Page,
    ) -> Result<Vec<Project>> {
        let query = sqlx::query_as(
            "SELECT * FROM projects
             WHERE tenant_id = $1 AND deleted_at IS NULL
               AND tenant_id = coalesce($2, tenant_id) AND project_id = coalesce($3, project_id)
               AND project_id > $4
             ORDER BY project_id LIMIT $5",
        )
        .bind(tenant_id.as_str())
        .bind(scope.tenant_id().map(TenantId::as_str))
        .bind(scope.project_id().map(ProjectId::as_str))
        .bind(&page.after)
        .bind(page.fetch_limit());
        Ok(query.fetch_all(self.db().pool()).await?)
    }
}

/// Skips the ids that are taken, and all of them if there is no such tenant.
pub(super) async fn insert_missing(
    db: impl PgExecutor<'_>,
    tenant_id: &TenantId,
    projects: &BTreeMap<ProjectId, String>,
) -> Result<()> {
    sqlx::query(
        "INSERT INTO projects (tenant_id, project_id, name, created_at)
         SELECT tenants.id, project.key, project.value, $3
         FROM tenants, jsonb_each_text($2) AS project WHERE tenants.id = $1
         ON CONFLICT DO NOTHING",
    )
    .bind(tenant_id.as_str())
    .bind(sqlx::types::Json(projects))
    .bind(time::now())
    .execute(db)
    .await?;
    Ok(())
}

async fn find(db: impl PgExecutor<'_>, owner: &Owner) -> Result<Option<Project>> {
    let query = sqlx::query_as(
        "SELECT * FROM projects WHERE tenant_id = $1 AND project_id = $2 AND deleted_at IS NULL",
    )
    .bind(owner.tenant_id.as_str())
    .bind(owner.project_id.as_str());
    Ok(query.fetch_optional(db).await?)
}

fn covers(scope: &Scope, owner: &Owner) -> bool {
    scope.tenant_id().is_none_or(|own| *own == owner.tenant_id)
        && scope.project_id().is_none_or(|own| *own == owner.project_id)
}
