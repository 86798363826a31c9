use domain::{Error, Owner, page::Page, parse};
use mesh::{Reply, UserCall};
use proto::auth::v1::{
    CreateProjectRequest, CreateTenantRequest, GetTenantRequest, ListProjectsRequest,
    ListProjectsResponse, ListTenantsRequest, ListTenantsResponse, Project, Tenant,
    tenant_service_server::TenantService,
};
use store::idempotency::once;
use tonic::{Request, Response};

use crate::{
    model::{Rules, Spec, project_name, view},
    store::Store,
};

pub struct TenantApi {
    store: Store,
    rules: Rules,
}

impl TenantApi {
    pub fn new(store: Store, rules: Rules) -> Self {
        Self { store, rules }
    }
}

#[tonic::async_trait]
impl TenantService for TenantApi {
    async fn create_tenant(&self, request: Request<CreateTenantRequest>) -> Reply<Tenant> {
        // Only the platform's role has this permission, so there is no owner to check.
        let (call, request) = UserCall::split(request)?;
        let spec = &Spec::parse(&request, &self.rules)?;
        let onboard = |mut tx| async move {
            let tenant = self.store.onboard(&mut tx, spec).await?;
            Ok((tx, view(&tenant)))
        };
        Ok(once(self.store.db(), call.repeat_key.as_ref(), onboard).await?)
    }

    async fn get_tenant(&self, request: Request<GetTenantRequest>) -> Reply<Tenant> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let id = &grant.tenant(&request.tenant_id)?.tenant_id;
        let tenant = self.store.tenant(&grant.scope, id).await?;
        Ok(Response::new(view(&tenant.ok_or_else(|| Error::not_found("tenant", id))?)))
    }

    async fn list_tenants(
        &self,
        request: Request<ListTenantsRequest>,
    ) -> Reply<ListTenantsResponse> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let tenants = self.store.list_tenants(&grant.scope, &page).await?;
        let (tenants, next_page_token) = page.finish(tenants, |tenant| tenant.id().to_owned());
        let items = tenants.iter().map(view).collect();
        Ok(Response::new(ListTenantsResponse { items, next_page_token }))
    }

    async fn create_project(&self, request: Request<CreateProjectRequest>) -> Reply<Project> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let owner = &Owner {
            tenant_id: grant.tenant(&request.tenant_id)?.tenant_id.clone(),
            project_id: parse("project_id", &request.project_id)?,
        };
        let name = &project_name("name", &request.name, &owner.project_id)?;
        let scope = &grant.scope;
        let create = |mut tx| async move {
            let project = self.store.create_project(&mut tx, scope, owner, name).await?;
            Ok((tx, Project::from(project)))
        };
        Ok(once(self.store.db(), repeat_key.as_ref(), create).await?)
    }

    async fn list_projects(
        &self,
        request: Request<ListProjectsRequest>,
    ) -> Reply<ListProjectsResponse> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let tenant_id = &grant.tenant(&request.tenant_id)?.tenant_id;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let projects = self.store.list_projects(&grant.scope, tenant_id, &page).await?;
        let (projects, next_page_token) =
            page.finish(projects, |project| project.project_id.to_string());
        let items = projects.into_iter().map(Project::from).collect();
        Ok(Response::new(ListProjectsResponse { items, next_page_token }))
    }
}
