//! The gRPC handlers. They validate, record what is wanted, and wait a moment for it.

mod inspection;
mod view;
mod vpcs;
mod wish;

use std::sync::Arc;

use domain::{Error, NetworkId, Owner, Scope, TenantId, page::Page};
use mesh::{Reply, UserCall};
use proto::network::v1::{self as wire, network_service_server::NetworkService};
use tonic::{Request, Response};

use crate::{
    drivers::Devices,
    inspect::Inspector,
    reconcile::Meter,
    store::{Stock, Store},
};

#[derive(Clone)]
pub struct Api {
    pub(crate) store: Store,
    pub(crate) stock: Arc<Stock>,
    pub(crate) devices: Arc<Devices>,
    pub(crate) meter: Option<Arc<Meter>>,
    pub(crate) inspector: Arc<Inspector>,
}

impl Api {
    async fn await_network(&self, id: &NetworkId) -> Reply<wire::Network> {
        let record = self.store.networks.wait_for(id, |it| it.phase.is_at_rest()).await?;
        Ok(Response::new(view::network(&record.ok_or_else(|| Error::not_found("network", id))?)))
    }
}

#[tonic::async_trait]
impl NetworkService for Api {
    async fn get_network(&self, request: Request<wire::GetNetworkRequest>) -> Reply<wire::Network> {
        let (call, request) = UserCall::split(request)?;
        let id = domain::parse("network_id", &request.network_id)?;
        Ok(Response::new(view::network(&self.store.network(&call.grant.scope, &id).await?)))
    }

    async fn list_networks(
        &self,
        request: Request<wire::ListNetworksRequest>,
    ) -> Reply<wire::ListNetworksResponse> {
        let (call, request) = UserCall::split(request)?;
        let scope = call.grant.within(&request.tenant_id, "")?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = self.store.list_networks(&scope, &page).await?;
        let (records, next_page_token) = page.finish(found, |record| record.id().to_owned());
        let items = records.iter().map(view::network).collect();
        Ok(Response::new(wire::ListNetworksResponse { items, next_page_token }))
    }

    async fn ensure_network(
        &self,
        request: Request<wire::EnsureNetworkRequest>,
    ) -> Reply<wire::Network> {
        let request = request.into_inner();
        let (tenant_id, id) = wish::network(&request.tenant_id, &request.network_id)?;
        self.store.ensure_network(&self.stock, &tenant_id, &id).await?;
        self.await_network(&id).await
    }

    async fn remove_network(
        &self,
        request: Request<wire::RemoveNetworkRequest>,
    ) -> Reply<wire::Network> {
        let request = request.into_inner();
        let (tenant_id, id) = wish::network(&request.tenant_id, &request.network_id)?;
        self.store.remove_network(&tenant_id, &id).await?;
        self.await_network(&id).await
    }

    async fn resolve_network(
        &self,
        request: Request<wire::ResolveNetworkRequest>,
    ) -> Reply<wire::Network> {
        let request = request.into_inner();
        let tenant_id: TenantId = domain::parse("tenant_id", &request.tenant_id)?;
        let scope = match domain::parse_optional("project_id", &request.project_id)? {
            Some(project_id) => Scope::Project(Owner { tenant_id: tenant_id.clone(), project_id }),
            None => Scope::Tenant(tenant_id.clone()),
        };
        let record = match request.network_id.as_str() {
            "" => (self.store.default_network(&scope).await?)
                .ok_or_else(|| Error::not_found("the default network of tenant", tenant_id))?,
            id => self.store.network(&scope, &domain::parse("network_id", id)?).await?,
        };
        record.resource.require_active()?;
        Ok(Response::new(view::network(&record)))
    }

    async fn hold_virtual_address(
        &self,
        request: Request<wire::HoldVirtualAddressRequest>,
    ) -> Reply<wire::VirtualAddress> {
        let request = request.into_inner();
        let (tenant_id, id) = wish::network(&request.tenant_id, &request.network_id)?;
        let cluster_id = domain::parse("cluster_id", &request.cluster_id)?;
        let network = self.store.network(&Scope::Tenant(tenant_id), &id).await?.resource;
        let plan = network.require_active()?;
        let address = self.store.hold_virtual_address((&id, &cluster_id), plan.layout).await?;
        Ok(Response::new(wire::VirtualAddress {
            address: address.to_string(),
            vlan: plan.load_balancer.vlan.0,
        }))
    }

    async fn free_virtual_address(
        &self,
        request: Request<wire::FreeVirtualAddressRequest>,
    ) -> Reply<wire::FreeVirtualAddressResponse> {
        let request = request.into_inner();
        let id = domain::parse("network_id", &request.network_id)?;
        self.store
            .free_virtual_address(&id, &domain::parse("cluster_id", &request.cluster_id)?)
            .await?;
        Ok(Response::new(wire::FreeVirtualAddressResponse {}))
    }

    async fn place_machine(
        &self,
        request: Request<wire::PlaceMachineRequest>,
    ) -> Reply<wire::PlaceMachineResponse> {
        let wish = wish::placement(request.get_ref())?;
        let (id, mut machine) = (&wish.machine_id, self.store.place_machine(&wish).await?);
        if !machine.is_settled() {
            let record =
                self.store.machines.wait_for(id, |it| it.is_settled() || !it.follows(&wish));
            machine = record.await?.ok_or_else(|| Error::not_found("machine", id))?.resource;
        }
        if !machine.follows(&wish) {
            return Err(Error::conflict(format!("machine {id} was placed again meanwhile")).into());
        }
        Ok(Response::new(view::placement(&machine)))
    }
}
