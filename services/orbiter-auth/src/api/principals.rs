use std::{collections::BTreeSet, sync::Arc};

use domain::{
    Authority, Error, Permission, PrincipalId, Reach, Result, Role, Scope, page::Page, parse,
    parse_optional, time,
};
use mesh::{Reply, UserCall};
use proto::auth::v1::{principal_service_server::PrincipalService, *};
use tonic::{Request, Response};

use super::{check_owner, listed};
use crate::{
    audit::Log,
    config::Identity,
    federation::Federation,
    model::{self, Subject},
    store::{Store, Walled},
};

pub(crate) struct PrincipalApi {
    pub(crate) store: Store,
    pub(crate) federation: Arc<Federation>,
    pub(crate) log: Log,
}

#[derive(Clone, Copy)]
enum Change {
    Disable,
    Enable,
    LogOut,
    Erase,
}

#[tonic::async_trait]
impl PrincipalService for PrincipalApi {
    async fn get_caller(&self, request: Request<GetCallerRequest>) -> Reply<Caller> {
        let (UserCall { grant, .. }, _) = UserCall::split(request)?;
        let Authority { tenant_id, roles, projects, .. } = &grant.authority;
        let own = tenant_id.clone().map_or(Scope::Platform, Scope::Tenant);
        let principal = self.store.within(&own).await?.principal(&grant.principal).await?;
        // A project role without a project grants nothing.
        let wide = roles.iter().copied().filter(|role| role.reach() != Reach::Project).collect();
        let (roles, permissions) = describe(&wide);
        let projects = projects.iter().map(|(project_id, roles)| {
            let (roles, permissions) = describe(roles);
            ProjectAccess { project_id: project_id.to_string(), roles, permissions }
        });
        let Principal { principal_id, tenant_id, subject: name, .. } = principal.into();
        let projects = projects.collect();
        Ok(Response::new(Caller { principal_id, name, tenant_id, roles, permissions, projects }))
    }

    async fn create_principal(&self, request: Request<CreatePrincipalRequest>) -> Reply<Principal> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let scope = grant.within(&request.tenant_id, "")?;
        let provider =
            parse_optional("provider", &request.provider)?.unwrap_or_else(Identity::portal);
        if !self.federation.knows(&provider) {
            return Err(
                Error::invalid("provider", format!("{provider} is not in the settings")).into()
            );
        }
        let subject = Subject::person(&provider, &request.subject)?;
        let create = |mut db: Walled| async move {
            db.create_principal(subject).await.map(|it| (db, it.into()))
        };
        Ok(self.store.change(&scope, repeat_key.as_ref(), create).await?)
    }

    async fn list_principals(
        &self,
        request: Request<ListPrincipalsRequest>,
    ) -> Reply<ListPrincipalsResponse> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let scope = grant.within(&request.tenant_id, "")?;
        let subject = Some(request.subject.as_str()).filter(|subject| !subject.is_empty());
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = self.store.within(&scope).await?.principals(subject, &page).await?;
        let (items, next_page_token) = listed(&page, found, |it| &it.principal_id);
        Ok(Response::new(ListPrincipalsResponse { items, next_page_token }))
    }

    async fn get_principal(&self, request: Request<GetPrincipalRequest>) -> Reply<Principal> {
        let (call, request) = UserCall::split(request)?;
        Ok(Response::new(self.find(&call, &request.principal_id).await?.into()))
    }

    async fn disable_principal(
        &self,
        request: Request<DisablePrincipalRequest>,
    ) -> Reply<Principal> {
        let (call, request) = UserCall::split(request)?;
        self.change(&call, &request.principal_id, Change::Disable).await
    }

    async fn enable_principal(&self, request: Request<EnablePrincipalRequest>) -> Reply<Principal> {
        let (call, request) = UserCall::split(request)?;
        self.change(&call, &request.principal_id, Change::Enable).await
    }

    async fn log_out_principal(
        &self,
        request: Request<LogOutPrincipalRequest>,
    ) -> Reply<Principal> {
        let (call, request) = UserCall::split(request)?;
        self.change(&call, &request.principal_id, Change::LogOut).await
    }

    async fn erase_principal(&self, request: Request<ErasePrincipalRequest>) -> Reply<Principal> {
        let (call, request) = UserCall::split(request)?;
        self.change(&call, &request.principal_id, Change::Erase).await
    }
}

/// The names of the roles, and of all that they grant.
fn describe(roles: &BTreeSet<Role>) -> (Vec<String>, Vec<String>) {
    let granted = Permission::ALL.iter().filter(|&&it| roles.iter().any(|role| role.grants(it)));
    (roles.iter().map(Role::to_string).collect(), granted.map(Permission::to_string).collect())
}

impl PrincipalApi {
    async fn find(&self, call: &UserCall, id: &str) -> Result<model::Principal> {
        let id: PrincipalId = parse("principal_id", id)?;
        Ok(self.store.within(&call.grant.scope).await?.principal(&id).await?)
    }

    async fn change(&self, call: &UserCall, id: &str, change: Change) -> Reply<Principal> {
        let model::Principal { principal_id: id, tenant_id, kind, .. } =
            &self.find(call, id).await?;
        if matches!(change, Change::Disable | Change::Erase) && *id == call.grant.principal {
            return Err(Error::conflict("a caller cannot lock itself out; ask another").into());
        }
        if matches!(change, Change::Erase) && *kind == model::PrincipalKind::ServiceAccount {
            return Err(Error::conflict("a service account is no person; delete it instead").into());
        }
        let apply = |mut db: Walled| async move {
            check_owner(&call.grant, db.is_owner(id).await?)?;
            let by_platform = call.grant.scope == Scope::Platform;
            let changed = match change {
                Change::Disable => db.disable(id, by_platform).await?,
                Change::Enable if db.principal(id).await?.locked && !by_platform => {
                    return Err(Error::forbidden(
                        "the platform disabled it, and alone can enable it",
                    )
                    .into());
                }
                Change::Enable => db.enable(id).await?,
                Change::LogOut => db.log_out(id, time::now()).await?,
                Change::Erase => {
                    self.log.erase(db.tx(), tenant_id.as_ref(), id).await?;
                    db.erase_principal(id).await?
                }
            };
            Ok((db, changed.into()))
        };
        // It is the passports of the principal's own tenant that must go stale.
        let home = tenant_id.clone().map_or(Scope::Platform, Scope::Tenant);
        Ok(self.store.change(&home, call.repeat_key.as_ref(), apply).await?)
    }
}
