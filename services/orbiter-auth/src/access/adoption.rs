//! The portal owns the hierarchy, and tells us of it through tokens: an organization or a project
//! that one names is created at its first use.

use std::collections::BTreeMap;

use domain::{OrgId, ProjectId, Result, Scope, TenantId};
use proto::auth::v1::AuditKind;

use super::{Access, Basis, Credential, standing::unless_refused};
use crate::{
    model::{Assertion, ProjectState},
    refusal::Attempt,
    store::Walled,
};

enum Need<'a> {
    Organization(&'a OrgId),
    Project(&'a ProjectId),
    /// The project lies in the default organization only because nobody had named another.
    Placement(&'a ProjectId),
}

impl Access {
    pub(super) async fn adopt(&self, credential: &Credential, attempt: &mut Attempt) -> Result<()> {
        let Basis::Assertion { assertion, .. } = &credential.basis else { return Ok(()) };
        let Assertion { tenant_id: Some(tenant_id), org_id, project_id, roles, .. } = assertion
        else {
            return Ok(());
        };
        let is_outsider = credential.realm.tenant_id.is_none() && roles.is_empty();
        if is_outsider || (org_id.is_none() && project_id.is_none()) {
            return Ok(());
        }
        let scope = Scope::Tenant(tenant_id.clone());
        if needs(&mut self.store.within(&scope).await?, tenant_id, assertion).await?.is_empty() {
            return Ok(());
        }

        // Someone who may no longer call may not add to the hierarchy either.
        let mut home = self.store.within(&credential.realm.scope()).await?;
        let standing = self.standing(&mut home, credential, attempt).await;
        unless_refused(home, standing).await?.0.commit().await?;

        let mut db = self.store.within(&scope).await?;
        db.begin_epoch().await?;
        // Looked at again, now that changes take turns.
        let needs = needs(&mut db, tenant_id, assertion).await?;
        for need in &needs {
            let action = supply(&mut db, need, org_id.as_ref()).await?;
            let mut entry = attempt.entry(AuditKind::Change, action);
            entry.tenant_id = tenant_id.to_string();
            entry.target.extend(org_id.iter().map(|id| ("org_id".to_owned(), id.to_string())));
            if let Need::Project(id) | Need::Placement(id) = need {
                entry.target.insert("project_id".to_owned(), id.to_string());
            }
            db.audit(&entry).await?;
        }
        if needs.is_empty() { Ok(()) } else { Ok(db.commit().await?) }
    }
}

async fn needs<'a>(
    db: &mut Walled,
    tenant_id: &TenantId,
    assertion: &'a Assertion,
) -> Result<Vec<Need<'a>>> {
    let mut needs = Vec::new();
    if db.tenant(tenant_id).await?.is_none_or(|tenant| tenant.resource.is_frozen()) {
        return Ok(needs);
    }
    if let Some(org_id) = &assertion.org_id {
        match db.find_organization(org_id).await? {
            Some(organization) if organization.deleted => return Ok(needs),
            Some(_) => {}
            None => needs.push(Need::Organization(org_id)),
        }
    }
    let Some(project_id) = &assertion.project_id else { return Ok(needs) };
    match (db.find_project(tenant_id, project_id).await?, &assertion.org_id) {
        (None, _) => needs.push(Need::Project(project_id)),
        (Some(project), Some(_)) if !project.placed => {
            // A move binds everyone else's tokens, so it takes someone with a role.
            if project.state == ProjectState::Active && !assertion.roles.is_empty() {
                needs.push(Need::Placement(project_id));
            }
        }
        // The token is about to be refused, and must leave nothing behind.
        (Some(project), Some(org_id)) if project.org_id != *org_id => needs.clear(),
        (Some(_), _) => {}
    }
    Ok(needs)
}

/// Returns what the audit log calls it.
async fn supply(
    db: &mut Walled,
    need: &Need<'_>,
    org_id: Option<&OrgId>,
) -> store::Result<&'static str> {
    match *need {
        Need::Organization(id) => {
            db.insert_organization(id, id.as_str()).await.map(|()| "AdoptOrganization")
        }
        Need::Project(id) => {
            let project = BTreeMap::from([(id.clone(), id.to_string())]);
            db.insert_projects(&project, org_id).await.map(|()| "AdoptProject")
        }
        Need::Placement(id) => db.update_project(id, None, org_id).await.map(|_| "PlaceProject"),
    }
}
