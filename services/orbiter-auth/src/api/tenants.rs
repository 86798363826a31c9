use domain::{Error, Result, page::Page};
use mesh::{Reply, UserCall};
use proto::auth::v1::{
    self as api, CreateTenantRequest, DeleteTenantRequest, GetTenantRequest, ListTenantsRequest,
    ListTenantsResponse, ResumeTenantRequest, SuspendTenantRequest, UpdateTenantRequest,
    tenant_service_server::TenantService,
};
use tonic::{Request, Response};

use crate::{
    model::{Rules, Spec, Tenant, text, view},
    reconcile::Belongings,
    store::{Store, Walled},
};
use proto::common::v1::OverdueList;
use reconcile::Overdue;

pub(crate) struct TenantApi {
    pub(crate) store: Store,
    pub(crate) rules: Rules,
    pub(crate) belongings: Belongings,
}

#[tonic::async_trait]
impl TenantService for TenantApi {
    async fn create_tenant(&self, request: Request<CreateTenantRequest>) -> Reply<api::Tenant> {
        // Only the platform's role has this permission, so there is no owner to check.
        let (call, request) = UserCall::split(request)?;
        let spec = Spec::parse(&request, &self.rules)?;
        Ok(self.store.onboard(&spec, call.repeat_key.as_ref()).await?)
    }

    async fn get_tenant(&self, request: Request<GetTenantRequest>) -> Reply<api::Tenant> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let id = &grant.tenant(&request.tenant_id)?.tenant_id;
        let tenant = self.store.within(&grant.scope).await?.tenant(id).await?;
        Ok(Response::new(view(&tenant.ok_or_else(|| Error::not_found("tenant", id))?)))
    }

    async fn list_overdue_tenant_work(
        &self,
        _: Request<api::ListOverdueTenantWorkRequest>,
    ) -> Reply<OverdueList> {
        let mut overdue = Overdue::default();
        overdue.add(&self.store.tenants).await?;
        overdue.add(&self.store.removals).await?;
        Ok(Response::new(overdue.finish()))
    }

    async fn list_tenants(
        &self,
        request: Request<ListTenantsRequest>,
    ) -> Reply<ListTenantsResponse> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let tenants = self.store.within(&grant.scope).await?.tenants(&page).await?;
        let (tenants, next_page_token) = page.finish(tenants, |tenant| tenant.id().to_owned());
        let items = tenants.iter().map(view).collect();
        Ok(Response::new(ListTenantsResponse { items, next_page_token }))
    }

    async fn update_tenant(&self, request: Request<UpdateTenantRequest>) -> Reply<api::Tenant> {
        let (call, request) = UserCall::split(request)?;
        let update = |tenant: &mut Tenant| {
            if tenant.deletion.is_some() {
                return Err(tenant.wrong_state("changed"));
            }
            tenant.profile = tenant.profile.updated(&request)?;
            Ok(())
        };
        self.change(&call, &request.tenant_id, update).await
    }

    async fn suspend_tenant(&self, request: Request<SuspendTenantRequest>) -> Reply<api::Tenant> {
        let (call, request) = UserCall::split(request)?;
        let reason = text::optional("reason", &request.reason)?;
        self.change(&call, &request.tenant_id, |it| it.set_suspension(Some(reason.clone()))).await
    }

    async fn resume_tenant(&self, request: Request<ResumeTenantRequest>) -> Reply<api::Tenant> {
        let (call, request) = UserCall::split(request)?;
        self.change(&call, &request.tenant_id, |tenant| tenant.set_suspension(None)).await
    }

    async fn delete_tenant(&self, request: Request<DeleteTenantRequest>) -> Reply<api::Tenant> {
        let (call, request) = UserCall::split(request)?;
        if !request.cascade {
            self.belongings.ensure_none(&call.grant.in_tenant(&request.tenant_id)?).await?;
        }
        self.change(&call, &request.tenant_id, |tenant| tenant.delete(request.cascade)).await
    }
}

impl TenantApi {
    async fn change(
        &self,
        call: &UserCall,
        tenant_id: &str,
        change: impl Fn(&mut Tenant) -> Result<()> + Sync,
    ) -> Reply<api::Tenant> {
        let update = |mut db: Walled| async {
            let tenant = db.update_tenant(&change).await?;
            Ok((db, view(&tenant)))
        };
        Ok(self
            .store
            .change(&call.grant.in_tenant(tenant_id)?, call.repeat_key.as_ref(), update)
            .await?)
    }
}
