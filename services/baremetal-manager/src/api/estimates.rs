use mesh::{Reply, UserCall};
use proto::{
    baremetal::v1::{EstimateOrderRequest, estimate_service_server::EstimateService},
    metering::v1::{Estimate, QuoteNodesRequest},
};
use tonic::{Request, Response};

use super::{Api, wish};

/// Metering has the prices, but only the catalogue knows what a flavor is made of.
#[tonic::async_trait]
impl EstimateService for Api {
    async fn estimate_order(&self, request: Request<EstimateOrderRequest>) -> Reply<Estimate> {
        let (call, request) = UserCall::split(request)?;
        let tenant_id = call.grant.tenant(&request.tenant_id)?.tenant_id.to_string();
        let flavor = wish::flavor(self.store(), "flavor", &request.flavor).await?;
        let quote = QuoteNodesRequest {
            tenant_id,
            flavor: flavor.name.into(),
            gpus_per_node: flavor.gpu_count,
            vcpus_per_node: flavor.vcpus,
            count: request.count.unwrap_or(1),
            hours: request.hours.unwrap_or(1),
            from: request.from,
        };
        Ok(Response::new(self.site.peers.quote(quote).await?))
    }
}
