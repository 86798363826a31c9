use mesh::Reply;
use proto::{
    common::v1::{Inspection, SiteChecks},
    network::v1::{
        CheckNetworksRequest, InspectNetworksRequest,
        network_inspection_service_server::NetworkInspectionService,
    },
};
use tonic::{Request, Response};

use super::Api;
use crate::{inspect::check_site, reconcile::Meter};

#[tonic::async_trait]
impl NetworkInspectionService for Api {
    async fn inspect_networks(
        &self,
        request: Request<InspectNetworksRequest>,
    ) -> Reply<Inspection> {
        let tenant_id = domain::parse("tenant_id", &request.get_ref().tenant_id)?;
        Ok(Response::new(self.inspector.inspect(&tenant_id).await?))
    }

    async fn check_networks(&self, _: Request<CheckNetworksRequest>) -> Reply<SiteChecks> {
        let checks = check_site(&self.devices, self.meter.as_deref().map(Meter::counters)).await;
        Ok(Response::new(SiteChecks { checks }))
    }
}
