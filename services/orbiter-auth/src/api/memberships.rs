use domain::{
    Error, Grant, MembershipId, PrincipalId, Reach, Result, Role, page::Page, parse, parse_optional,
};
use mesh::{Reply, UserCall};
use proto::auth::v1::{membership_service_server::MembershipService, *};
use tonic::{Request, Response};

use super::{check_owner, listed};
use crate::{
    config::Identity,
    model::{Place, PrincipalKind, Roles, Subject, parse_roles},
    store::{Store, Walled},
};

pub(crate) struct MembershipApi {
    pub(crate) store: Store,
}

#[tonic::async_trait]
impl MembershipService for MembershipApi {
    async fn create_membership(
        &self,
        request: Request<CreateMembershipRequest>,
    ) -> Reply<Membership> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let (scope, request) = (grant.in_tenant(&request.tenant_id)?, &request);
        let place = &place(&grant, request)?;
        let roles = &parse_roles(&request.roles, place.reach())?;
        let grant = &grant;
        let create = |mut db: Walled| async move {
            let member = member(&mut db, request).await?;
            check_owners(&mut db, grant, &member, place, roles).await?;
            db.create_membership(&member, place, roles).await.map(|it| (db, it.into()))
        };
        Ok(self.store.change(&scope, repeat_key.as_ref(), create).await?)
    }

    async fn list_memberships(
        &self,
        request: Request<ListMembershipsRequest>,
    ) -> Reply<ListMembershipsResponse> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        grant.tenant(&request.tenant_id)?;
        let scope = grant.within(&request.tenant_id, &request.project_id)?;
        let principal_id = parse_optional("principal_id", &request.principal_id)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found =
            self.store.within(&scope).await?.memberships(principal_id.as_ref(), &page).await?;
        let (items, next_page_token) = listed(&page, found, |it| &it.membership_id);
        Ok(Response::new(ListMembershipsResponse { items, next_page_token }))
    }

    async fn get_membership(&self, request: Request<GetMembershipRequest>) -> Reply<Membership> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let scope = grant.in_tenant(&request.tenant_id)?;
        let id = parse("membership_id", &request.membership_id)?;
        Ok(Response::new(self.store.within(&scope).await?.membership(&id).await?.into()))
    }

    async fn update_membership(
        &self,
        request: Request<UpdateMembershipRequest>,
    ) -> Reply<Membership> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let (scope, grant, names) = (grant.in_tenant(&request.tenant_id)?, &grant, &request.roles);
        let id: &MembershipId = &parse("membership_id", &request.membership_id)?;
        let update = |mut db: Walled| async move {
            let membership = db.membership(id).await?;
            let roles = parse_roles(names, membership.place.reach())?;
            check_owners(&mut db, grant, &membership.principal_id, &membership.place, &roles)
                .await?;
            db.set_roles(membership, roles).await.map(|it| (db, it.into()))
        };
        Ok(self.store.change(&scope, None, update).await?)
    }

    async fn delete_membership(
        &self,
        request: Request<DeleteMembershipRequest>,
    ) -> Reply<Membership> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let (scope, grant, forget) = (grant.in_tenant(&request.tenant_id)?, &grant, request.forget);
        let id: &MembershipId = &parse("membership_id", &request.membership_id)?;
        let remove = |mut db: Walled| async move {
            let membership = db.membership(id).await?;
            check_owners(
                &mut db,
                grant,
                &membership.principal_id,
                &membership.place,
                &Roles::new(),
            )
            .await?;
            let removed = db.set_roles(membership, Roles::new()).await?;
            if forget {
                db.forget_membership(&removed).await?;
            }
            Ok((db, removed.into()))
        };
        Ok(self.store.change(&scope, None, remove).await?)
    }
}

fn place(grant: &Grant, request: &CreateMembershipRequest) -> Result<Place> {
    let org_id = parse_optional("org_id", &request.org_id)?;
    if request.project_id.is_empty() {
        if grant.scope.project_ids().is_some() {
            return Err(Error::forbidden(
                "a project's administrator gives roles in that project only",
            ));
        }
        return Ok(Place { org_id, project_id: None });
    }
    let project_id = Some(grant.project(&request.tenant_id, &request.project_id)?.project_id);
    match org_id {
        Some(_) => Err(Error::invalid("org_id", "cannot be given together with project_id")),
        None => Ok(Place { org_id, project_id }),
    }
}

async fn member(db: &mut Walled, request: &CreateMembershipRequest) -> Result<PrincipalId> {
    let principal = match (request.subject.as_str(), request.principal_id.as_str()) {
        ("", "") => {
            return Err(Error::invalid("subject", "is required, unless principal_id is given"));
        }
        (subject, "") => {
            db.create_principal(Subject::person(&Identity::portal(), subject)?).await?
        }
        ("", id) => db.principal(&parse("principal_id", id)?).await?,
        _ => return Err(Error::invalid("subject", "cannot be given together with principal_id")),
    };
    if principal.kind != PrincipalKind::Person {
        return Err(Error::invalid(
            "principal_id",
            "must be a person; a service account has its own roles",
        ));
    }
    Ok(principal.principal_id)
}

/// A membership of the tenant overrides its holder's token, so it matters who that is.
async fn check_owners(
    db: &mut Walled,
    grant: &Grant,
    member: &PrincipalId,
    place: &Place,
    roles: &Roles,
) -> Result<()> {
    let appoints = roles.contains(&Role::TenantSuperAdministrator);
    check_owner(grant, appoints || (place.reach() == Reach::Tenant && db.is_owner(member).await?))
}
