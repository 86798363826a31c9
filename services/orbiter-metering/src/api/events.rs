use domain::Service;
use mesh::{Reply, events::from_producers};
use proto::events::v1::{DeliverRequest, DeliverResponse, event_service_server::EventService};
use tonic::{Request, Response};

use super::Api;
use crate::accounting::intake::take_in;

const PRODUCERS: &[Service] = &[
    Service::BaremetalManager,
    Service::CompassOrchestrator,
    Service::NetworkManager,
    Service::StoragePlugin,
];

#[tonic::async_trait]
impl EventService for Api {
    async fn deliver(&self, request: Request<DeliverRequest>) -> Reply<DeliverResponse> {
        take_in(&self.db, from_producers(&request, PRODUCERS)?).await?;
        Ok(Response::new(DeliverResponse {}))
    }
}
