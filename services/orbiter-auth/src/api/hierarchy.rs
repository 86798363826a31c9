use domain::{OrgId, ProjectId, Scope, page::Page, parse, parse_optional};
use mesh::{Reply, UserCall};
use proto::auth::v1::{hierarchy_service_server::HierarchyService, *};
use tonic::{Request, Response};

use super::listed;
use crate::{
    model::text,
    reconcile::Belongings,
    store::{Store, Walled},
};

pub(crate) struct HierarchyApi {
    pub(crate) store: Store,
    pub(crate) belongings: Belongings,
}

#[tonic::async_trait]
impl HierarchyService for HierarchyApi {
    async fn create_organization(
        &self,
        request: Request<CreateOrganizationRequest>,
    ) -> Reply<Organization> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let scope = grant.in_tenant(&request.tenant_id)?;
        let id: &OrgId = &parse("org_id", &request.org_id)?;
        let name = &text::name("name", text::or(&request.name, id.as_str()))?;
        let create = |mut db: Walled| async move {
            db.create_organization(id, name).await.map(|it| (db, it.into()))
        };
        Ok(self.store.change(&scope, repeat_key.as_ref(), create).await?)
    }

    async fn list_organizations(
        &self,
        request: Request<ListOrganizationsRequest>,
    ) -> Reply<ListOrganizationsResponse> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let scope = grant.in_tenant(&request.tenant_id)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = self.store.within(&scope).await?.organizations(&page).await?;
        let (items, next_page_token) = listed(&page, found, |it| &it.org_id);
        Ok(Response::new(ListOrganizationsResponse { items, next_page_token }))
    }

    async fn get_organization(
        &self,
        request: Request<GetOrganizationRequest>,
    ) -> Reply<Organization> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let (scope, id) = (grant.in_tenant(&request.tenant_id)?, parse("org_id", &request.org_id)?);
        Ok(Response::new(self.store.within(&scope).await?.organization(&id).await?.into()))
    }

    async fn update_organization(
        &self,
        request: Request<UpdateOrganizationRequest>,
    ) -> Reply<Organization> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let (scope, id) =
            (grant.in_tenant(&request.tenant_id)?, &parse("org_id", &request.org_id)?);
        let name = &text::name("name", &request.name)?;
        let rename = |mut db: Walled| async move {
            db.rename_organization(id, name).await.map(|it| (db, it.into()))
        };
        Ok(self.store.change(&scope, None, rename).await?)
    }

    async fn delete_organization(
        &self,
        request: Request<DeleteOrganizationRequest>,
    ) -> Reply<Organization> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let (scope, id) =
            (grant.in_tenant(&request.tenant_id)?, &parse("org_id", &request.org_id)?);
        let delete = |mut db: Walled| async move {
            db.delete_organization(id).await.map(|it| (db, it.into()))
        };
        Ok(self.store.change(&scope, None, delete).await?)
    }

    async fn create_project(&self, request: Request<CreateProjectRequest>) -> Reply<Project> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let scope = grant.in_tenant(&request.tenant_id)?;
        let id: &ProjectId = &parse("project_id", &request.project_id)?;
        let name = &text::name("name", text::or(&request.name, id.as_str()))?;
        let org_id = &parse_optional("org_id", &request.org_id)?;
        let create = |mut db: Walled| async move {
            db.create_project(id, name, org_id.as_ref()).await.map(|it| (db, it.into()))
        };
        Ok(self.store.change(&scope, repeat_key.as_ref(), create).await?)
    }

    async fn list_projects(
        &self,
        request: Request<ListProjectsRequest>,
    ) -> Reply<ListProjectsResponse> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let scope = grant.in_tenant(&request.tenant_id)?;
        let org_id = parse_optional("org_id", &request.org_id)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let mut db = self.store.within(&scope).await?;
        if let Some(org_id) = &org_id {
            db.organization(org_id).await?;
        }
        let found = db.projects(org_id.as_ref(), &page).await?;
        let (items, next_page_token) = listed(&page, found, |it| &it.project_id);
        Ok(Response::new(ListProjectsResponse { items, next_page_token }))
    }

    async fn get_project(&self, request: Request<GetProjectRequest>) -> Reply<Project> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let owner = grant.past_or_present_project(&request.tenant_id, &request.project_id)?;
        let mut db = self.store.within(&Scope::Project(owner.clone())).await?;
        let project = db.project(&owner.project_id).await?;
        let reason = db.removal_note(&project).await?.unwrap_or_default();
        Ok(Response::new(Project { reason, ..project.into() }))
    }

    async fn update_project(&self, request: Request<UpdateProjectRequest>) -> Reply<Project> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let id = &grant.project(&request.tenant_id, &request.project_id)?.project_id;
        let name = &request.name.map(|name| text::name("name", &name)).transpose()?;
        let org_id = &request.org_id.map(|id| parse("org_id", &id)).transpose()?;
        let update = |mut db: Walled| async move {
            db.update_project(id, name.as_deref(), org_id.as_ref()).await.map(|it| (db, it.into()))
        };
        Ok(self.store.change(&grant.in_tenant(&request.tenant_id)?, None, update).await?)
    }

    async fn delete_project(&self, request: Request<DeleteProjectRequest>) -> Reply<Project> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let owner = grant.past_or_present_project(&request.tenant_id, &request.project_id)?;
        let (scope, id, cascade) =
            (Scope::Project(owner.clone()), &owner.project_id, request.cascade);
        if !cascade {
            self.belongings.ensure_none(&scope).await?;
        }
        let delete = |mut db: Walled| async move {
            db.delete_project(id, cascade).await.map(|it| (db, it.into()))
        };
        Ok(self.store.change(&scope, None, delete).await?)
    }
}
