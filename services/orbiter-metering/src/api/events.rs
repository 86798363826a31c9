use domain::Service;
use mesh::{Reply, events::from_producers};
use proto::events::v1::{
    DeliverRequest, DeliverResponse, Event, event_service_server::EventService,
};
use tonic::{Request, Response};

use super::Api;
use crate::{model::lease::Lease, store::leases};

#[tonic::async_trait]
impl EventService for Api {
    async fn deliver(&self, request: Request<DeliverRequest>) -> Reply<DeliverResponse> {
        let events = from_producers(&request, &[Service::BaremetalManager])?;
        let batch: Vec<_> = events.iter().filter_map(read).collect();
        leases::record(self.db.pool(), &batch).await?;
        Ok(Response::new(DeliverResponse {}))
    }
}

/// Skips an odd event, since refusing it would hold up every event behind it for ever.
fn read(event: &Event) -> Option<Lease> {
    Lease::from_event(event).unwrap_or_else(|error| {
        let Event { event_id, resource_id, .. } = event;
        tracing::error!(event_id, resource_id, %error, "skipped an unreadable event");
        metrics::counter!("gpuaas_events_unreadable_total").increment(1);
        None
    })
}
