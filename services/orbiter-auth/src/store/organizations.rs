use domain::{Error, OrgId, page::Page};
use store::Result;

use super::Walled;
use crate::model::{Organization, default_org};

impl Walled {
    /// The same request again returns the organization.
    pub async fn create_organization(&mut self, id: &OrgId, name: &str) -> Result<Organization> {
        self.ensure_tenant_stays().await?;
        self.insert_organization(id, name).await?;
        let obstacle = match self.find_organization(id).await? {
            Some(found) if !found.deleted && found.name == name => return Ok(found),
            Some(found) if !found.deleted => "already exists, and differs in name",
            _ => "was deleted, and its id cannot be used again",
        };
        Err(Error::conflict(format!("organization {id} {obstacle}")).into())
    }

    /// Does nothing if the id is taken.
    pub(crate) async fn insert_organization(&mut self, id: &OrgId, name: &str) -> Result<()> {
        let statement = self.statement(
            "INSERT INTO organizations (tenant_id, org_id, name) VALUES ($1, $3, $4)
             ON CONFLICT DO NOTHING",
        );
        statement.bind(id).bind(name).execute(&mut *self.tx).await?;
        Ok(())
    }

    /// A scope of some projects reaches their organizations. Another is forbidden, be it there or not.
    pub async fn organization(&mut self, id: &OrgId) -> Result<Organization> {
        let found = self.find_organization(id).await?.filter(|found| !found.deleted);
        let absent = || match self.scope.project_ids() {
            Some(_) => Error::forbidden(format!("organization {id} is outside the caller's scope")),
            None => Error::not_found("organization", id),
        };
        Ok(found.ok_or_else(absent)?)
    }

    pub(crate) async fn find_organization(&mut self, id: &OrgId) -> Result<Option<Organization>> {
        let query = self.select(
            "SELECT * FROM organizations WHERE tenant_id = $1 AND org_id = $3 AND ($2 IS NULL
                 OR org_id IN (SELECT org_id FROM projects WHERE tenant_id = $1 AND project_id = ANY($2)))",
        );
        Ok(query.bind(id).fetch_optional(&mut *self.tx).await?)
    }

    pub async fn organizations(&mut self, page: &Page) -> Result<Vec<Organization>> {
        let query = self.select(
            "SELECT * FROM organizations WHERE tenant_id = $1 AND NOT deleted AND ($2 IS NULL
                 OR org_id IN (SELECT org_id FROM projects WHERE tenant_id = $1 AND project_id = ANY($2)))
             AND org_id > $3 ORDER BY org_id LIMIT $4",
        );
        Ok(query.bind(&page.after).bind(page.fetch_limit()).fetch_all(&mut *self.tx).await?)
    }

    pub async fn rename_organization(&mut self, id: &OrgId, name: &str) -> Result<Organization> {
        let statement = self
            .statement("UPDATE organizations SET name = $4 WHERE tenant_id = $1 AND org_id = $3");
        statement.bind(id).bind(name).execute(&mut *self.tx).await?;
        self.organization(id).await
    }

    pub async fn delete_organization(&mut self, id: &OrgId) -> Result<Organization> {
        let organization = self.organization(id).await?;
        if *id == default_org() {
            return Err(Error::conflict("the default organization cannot be deleted").into());
        }
        if let Some(project) = self.projects(Some(id), &Page::parse(1, "")?).await?.first() {
            let project_id = &project.project_id;
            let detail = format!("organization {id} still has projects, such as {project_id}");
            return Err(Error::conflict(detail).into());
        }
        for sql in [
            "DELETE FROM memberships WHERE tenant_id = $1 AND org_id = $3",
            "UPDATE organizations SET deleted = true WHERE tenant_id = $1 AND org_id = $3",
        ] {
            self.statement(sql).bind(id).execute(&mut *self.tx).await?;
        }
        Ok(organization)
    }
}
