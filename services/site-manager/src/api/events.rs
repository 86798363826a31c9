use domain::{Identity, Service};
use mesh::{Reply, events::from_producers};
use proto::events::v1::{
    DeliverRequest, DeliverResponse, Event, event_service_server::EventService,
};
use tonic::{Request, Response};

use super::CaApi;
use crate::store::lineages;

#[tonic::async_trait]
impl EventService for CaApi {
    async fn deliver(&self, request: Request<DeliverRequest>) -> Reply<DeliverResponse> {
        let producers = [Service::BaremetalManager, Service::CompassOrchestrator];
        let ended = from_producers(&request, &producers)?.iter().filter_map(ended_holder);
        let holders: Vec<_> = ended.map(|holder| holder.to_string()).collect();
        if !holders.is_empty() {
            lineages::end_leases(self.ca.db.pool(), &holders).await?;
        }
        Ok(Response::new(DeliverResponse {}))
    }
}

fn ended_holder(event: &Event) -> Option<Identity> {
    let id = &event.resource_id;
    match (event.source.parse().ok()?, &*event.r#type) {
        (Service::BaremetalManager, "node.released" | "node.failed") => {
            id.parse().ok().map(Identity::Node)
        }
        (Service::CompassOrchestrator, "cluster.released" | "cluster.failed") => {
            id.parse().ok().map(Identity::Cluster)
        }
        _ => None,
    }
}
