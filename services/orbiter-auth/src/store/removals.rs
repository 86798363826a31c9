//! The writes that begin and end a deletion. Those at the end commit with a step of the loop.

use domain::{Owner, ProjectId, Scope, TenantId};
use reconcile::{Record, Resource};
use store::{Result, postgres::Tx};

use super::{Store, Walled, walled::raise_wall};
use crate::model::{Project, ProjectState, Removal, RemovalPhase, SPARED};

impl Walled {
    /// A repeat can widen the deletion, and never narrows it.
    pub async fn delete_project(&mut self, id: &ProjectId, cascade: bool) -> Result<Project> {
        let project = self.project(id).await?;
        if project.state == ProjectState::Deleted {
            return Ok(project);
        }
        let owner = Owner { tenant_id: self.tenant_id()?, project_id: id.clone() };
        set_state(&mut self.tx, &owner, ProjectState::Deleting).await?;

        let (removals, wanted) = (&self.store.removals, Removal::new(owner, cascade));
        match removals.get_in(&mut self.tx, wanted.id()).await? {
            None => removals.insert(&mut self.tx, wanted).await?,
            Some(earlier) => {
                let renew = |removal: &mut Removal| match removal.phase {
                    RemovalPhase::Ended => *removal = wanted,
                    _ => removal.cascade |= cascade,
                };
                removals.update(&mut self.tx, &earlier, renew).await?
            }
        };
        Ok(Project { state: ProjectState::Deleting, ..project })
    }

    /// What the project's deletion waits for, or why that was called off.
    pub(crate) async fn removal_note(&mut self, project: &Project) -> Result<Option<String>> {
        let query = self
            .select::<Record<Removal>>("SELECT * FROM project_removals WHERE id = $1 || '/' || $3");
        let removal = query.bind(&project.project_id).fetch_optional(&mut *self.tx).await?;
        Ok(removal.and_then(|removal| match project.state {
            ProjectState::Active => Some(SPARED.to_owned()),
            ProjectState::Deleting => removal.progress.waiting_for,
            ProjectState::Deleted => None,
        }))
    }
}

impl Store {
    pub(crate) async fn spare_project(&self, tx: &mut Tx, project: &Owner) -> Result<()> {
        self.reopen(tx, &project.tenant_id).await?;
        set_state(tx, project, ProjectState::Active).await
    }

    /// Voids the passports which say that the tenant is being deleted.
    pub(crate) async fn reopen(&self, tx: &mut Tx, tenant_id: &TenantId) -> Result<()> {
        // The loop commits the steps of many tenants together.
        raise_wall(tx, &Scope::Platform).await?;
        self.begin_epoch(tx, Some(tenant_id)).await
    }

    /// Ends all access to a project or, without one, to the tenant. People stay on record, so that
    /// their details can still be erased.
    pub(crate) async fn purge(
        &self,
        tx: &mut Tx,
        tenant_id: &TenantId,
        project_id: Option<&ProjectId>,
    ) -> Result<()> {
        self.reopen(tx, tenant_id).await?;
        for sql in [
            "DELETE FROM principals WHERE principal_id IN (SELECT account_id FROM service_accounts
                 WHERE tenant_id = $1 AND project_id = coalesce($2, project_id))",
            "UPDATE memberships SET roles = '[]' WHERE tenant_id = $1 AND ($2 IS NULL OR project_id = $2)",
            "UPDATE projects SET state = 'DELETED'
             WHERE tenant_id = $1 AND project_id = coalesce($2, project_id)",
            "DELETE FROM logins WHERE tenant_id = $1 AND $2 IS NULL",
        ] {
            sqlx::query(sql).bind(tenant_id).bind(project_id).execute(&mut **tx).await?;
        }
        Ok(())
    }
}

async fn set_state(tx: &mut Tx, project: &Owner, state: ProjectState) -> Result<()> {
    let statement = sqlx::query(
        "UPDATE projects SET state = $3 WHERE tenant_id = $1 AND project_id = $2 AND state <> 'DELETED'",
    );
    statement
        .bind(&project.tenant_id)
        .bind(&project.project_id)
        .bind(state)
        .execute(&mut **tx)
        .await?;
    Ok(())
}
