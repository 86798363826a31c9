use domain::Service;
use mesh::{Reply, events::from_producers};
use proto::events::v1::{
    DeliverRequest, DeliverResponse, Event, event_service_server::EventService,
};
use store::{Result, Transaction};
use tonic::{Request, Response};

use crate::{
    Relay,
    model::{Alert, Lease, Received},
    store::{alerts, endpoints, events::begin_turn, fleet},
};

#[tonic::async_trait]
impl EventService for Relay {
    async fn deliver(&self, request: Request<DeliverRequest>) -> Reply<DeliverResponse> {
        let batch: Vec<_> =
            from_producers(&request, Service::ALL)?.iter().filter_map(read).collect();
        store::retry(|| self.take_in(&batch)).await?;
        Ok(Response::new(DeliverResponse {}))
    }
}

impl Relay {
    async fn take_in(&self, batch: &[Received]) -> Result<()> {
        let mut tx = begin_turn(self.db()).await?;
        let new = self.publish(&mut tx, batch).await?;
        for &event in &new {
            match (event.source, event.raw.r#type.as_str()) {
                (Service::OrbiterAuth, "tenant.deleted")
                    if let Some(tenant_id) = &event.tenant_id =>
                {
                    endpoints::delete_all_of(&mut tx, tenant_id).await?;
                }
                (Service::BaremetalManager, "machine.maintenance")
                    if let Some(machine) = event.data() =>
                {
                    fleet::note_maintenance(&mut tx, &machine).await?;
                }
                (_, "alert.firing" | "alert.resolved")
                    if let Some(alert) = Alert::told_by(event) =>
                {
                    alerts::save_told(&mut tx, alert).await?;
                }
                _ => {}
            }
        }
        let leases: Vec<_> = new.into_iter().filter_map(Lease::told_by).collect();
        self.note_leases(&mut tx, &leases).await?;
        tx.commit().await
    }
}

/// Skips an odd event, since refusing it would hold up every event behind it for ever.
fn read(event: &Event) -> Option<Received> {
    let skip = |error: &domain::Error| {
        let Event { event_id, resource_id, .. } = event;
        tracing::error!(event_id, resource_id, %error, "skipped an unreadable event");
        metrics::counter!("gpuaas_events_unreadable_total").increment(1);
    };
    Received::read(event).inspect_err(skip).ok()
}
