use std::collections::BTreeSet;

use domain::{Error, PrincipalId, ProjectId, page::Page, quoted};
use sqlx::types::Json;
use store::Result;

use super::Walled;
use crate::model::{Digest, PrincipalKind, Roles, ServiceAccount};

impl Walled {
    pub async fn create_account(
        &mut self,
        project_id: &ProjectId,
        name: &str,
        roles: &Roles,
        routes: &BTreeSet<String>,
    ) -> Result<ServiceAccount> {
        self.ensure_project_stays(project_id).await?;
        let id = PrincipalId::generate();
        let statement = self.statement(
            "WITH principal AS (
                 INSERT INTO principals (tenant_id, principal_id, subject, provider, kind, subject_digest)
                 VALUES ($1, $3, $4, '', $8, $9))
             INSERT INTO service_accounts (tenant_id, account_id, name, project_id, roles, routes)
             VALUES ($1, $3, $4, $5, $6, $7)",
        );
        let statement = (statement.bind(&id).bind(name).bind(project_id))
            .bind(Json(roles))
            .bind(Json(routes))
            .bind(PrincipalKind::ServiceAccount)
            .bind(Digest::of(id.as_str()));
        statement.execute(&mut *self.tx).await.map_err(|error| name_taken(error, name))?;
        self.account(&id).await
    }

    pub async fn account(&mut self, id: &PrincipalId) -> Result<ServiceAccount> {
        let query = self.select(
            "SELECT account.*, disabled FROM service_accounts account JOIN principals ON principal_id = account_id
             WHERE account.tenant_id = $1 AND ($2 IS NULL OR project_id = ANY($2)) AND account_id = $3",
        );
        let found = query.bind(id).fetch_optional(&mut *self.tx).await?;
        Ok(found.ok_or_else(|| Error::not_found("service account", id))?)
    }

    pub async fn accounts(&mut self, page: &Page) -> Result<Vec<ServiceAccount>> {
        let query = self.select(
            "SELECT account.*, disabled FROM service_accounts account JOIN principals ON principal_id = account_id
             WHERE account.tenant_id = $1 AND ($2 IS NULL OR project_id = ANY($2))
             AND account_id > $3 ORDER BY account_id LIMIT $4",
        );
        Ok(query.bind(&page.after).bind(page.fetch_limit()).fetch_all(&mut *self.tx).await?)
    }

    /// Stores its name, roles and routes.
    pub async fn update_account(&mut self, account: &ServiceAccount) -> Result<()> {
        let ServiceAccount { account_id, name, roles, routes, .. } = account;
        let statement = self.statement(
            "WITH principal AS (UPDATE principals SET subject = $4 WHERE tenant_id = $1 AND principal_id = $3)
             UPDATE service_accounts SET name = $4, roles = $5, routes = $6
             WHERE tenant_id = $1 AND account_id = $3",
        );
        let statement = statement.bind(account_id).bind(name).bind(Json(roles)).bind(Json(routes));
        statement.execute(&mut *self.tx).await.map_err(|error| name_taken(error, name))?;
        Ok(())
    }

    pub async fn delete_account(&mut self, account: &ServiceAccount) -> Result<()> {
        let statement =
            self.statement("DELETE FROM principals WHERE tenant_id = $1 AND principal_id = $3");
        statement.bind(&account.account_id).execute(&mut *self.tx).await?;
        Ok(())
    }
}

fn name_taken(error: sqlx::Error, name: &str) -> store::Error {
    match error.into() {
        store::Error::Duplicate => {
            Error::conflict(format!("the project already has a service account {}", quoted(name)))
                .into()
        }
        other => other,
    }
}
