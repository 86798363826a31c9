//! Which roles a caller holds, once memberships have had their say.

use domain::{Authority, Error, ProjectId, Reach, Restrictions, Result, Role};

use super::{
    Access, Named, mfa,
    standing::{Holder, Standing},
};
use crate::{
    model::{Assertion, Realm, Roles},
    store::{Holding, Walled},
};

/// A passport lists them all, and has to fit in a header.
const MAX_PROJECTS: usize = 1000;

impl Access {
    pub(super) async fn authority(
        &self,
        db: &mut Walled,
        realm: &Realm,
        standing: &Standing,
        named: &Named,
    ) -> Result<(Authority, Restrictions)> {
        let mut authority =
            Authority { tenant_id: realm.tenant_id.clone(), ..Authority::default() };
        let mut restrictions = Restrictions { frozen: standing.frozen, ..Restrictions::default() };
        match &standing.holder {
            Holder::Emergency => authority.roles = [Role::PlatformSuperAdmin].into(),
            Holder::Machine(account) => {
                authority.projects = [(account.project_id.clone(), account.roles.clone())].into();
                restrictions.routes = Some(account.routes.clone());
            }
            Holder::Person(assertion) => {
                authority.roles.clone_from(&assertion.roles);
                authority.site_provider.clone_from(&assertion.site_provider);
                if realm.tenant_id.is_some() {
                    check_organization(db, assertion).await?;
                    let holdings = db.holdings(&standing.principal.principal_id).await?;
                    overlay(&mut authority, assertion.project_id.as_ref(), holdings);
                }
                let rules = &self.identity.require_mfa;
                restrictions.needs_mfa = mfa::unmet(rules, &realm.name, &authority, assertion);
                narrow(&mut authority, named.project_id.as_ref())?;
            }
        }
        Ok((authority, restrictions))
    }
}

/// A token whose project lies in another organization than it says is at odds with the hierarchy.
async fn check_organization(db: &mut Walled, assertion: &Assertion) -> Result<()> {
    let Assertion {
        tenant_id: Some(tenant_id),
        org_id: Some(org_id),
        project_id: Some(project_id),
        ..
    } = assertion
    else {
        return Ok(());
    };
    match db.find_project(tenant_id, project_id).await? {
        Some(project) if project.placed && project.org_id != *org_id => Err(Error::forbidden(
            format!("the token's project {project_id} is not in its organization {org_id}"),
        )),
        _ => Ok(()),
    }
}

/// A membership replaces the token's roles in its own place. One of an organization adds to them.
fn overlay(
    authority: &mut Authority,
    token_project: Option<&ProjectId>,
    mut holdings: Vec<Holding>,
) {
    if let Some(project_id) = token_project {
        let in_project = authority.roles.extract_if(.., |role| role.reach() == Reach::Project);
        authority.projects.insert(project_id.clone(), in_project.collect());
    }
    holdings.sort_by_key(|holding| holding.inherited);
    for Holding { project_id, inherited, roles } in holdings {
        let held: &mut Roles = match project_id {
            Some(project_id) => authority.projects.entry(project_id).or_default(),
            None => &mut authority.roles,
        };
        if !inherited {
            held.clear();
        }
        held.extend(roles);
    }
    authority.projects.retain(|_, roles| !roles.is_empty());
}

/// A request that names one project needs the roles in that one only.
fn narrow(authority: &mut Authority, named: Option<&ProjectId>) -> Result<()> {
    match named {
        _ if authority.projects.len() <= MAX_PROJECTS => {}
        Some(named) => authority.projects.retain(|project_id, _| project_id == named),
        None => {
            return Err(Error::forbidden(format!(
                "a member of more than {MAX_PROJECTS} projects must name one in each request"
            )));
        }
    }
    Ok(())
}
