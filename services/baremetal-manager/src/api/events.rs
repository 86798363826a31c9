use std::collections::BTreeSet;

use domain::{Result, Scope, Service, TenantId};
use futures::future::try_join_all;
use mesh::{Reply, events::from_producers};
use proto::{
    events::v1::{DeliverRequest, DeliverResponse, event_service_server::EventService},
    metering::v1::Overdue,
};
use tonic::{Request, Response};

use super::Api;
use crate::model::Node;

const PRODUCERS: &[Service] =
    &[Service::StoragePlugin, Service::OrbiterMetering, Service::AlertRelay];
/// How many nodes are released at once.
const BATCH: i64 = 256;

#[tonic::async_trait]
impl EventService for Api {
    /// Faults aside, an event only says that something is to be asked again, so a repeat does no harm.
    async fn deliver(&self, request: Request<DeliverRequest>) -> Reply<DeliverResponse> {
        let events = from_producers(&request, PRODUCERS)?;
        for event in events.iter().filter(|event| event.source == Service::AlertRelay.name()) {
            self.site.hear_of_fault(event).await?;
        }
        let tenants_named_by = |source: Service| -> BTreeSet<TenantId> {
            let its = events.iter().filter(|event| event.source == source.name());
            its.filter_map(|event| event.tenant_id.parse().ok()).collect()
        };
        for tenant_id in &tenants_named_by(Service::StoragePlugin) {
            self.store().note_storage_change(tenant_id).await?;
        }
        // A top-up may have overtaken the event, so metering is asked how things stand now.
        for tenant_id in &tenants_named_by(Service::OrbiterMetering) {
            for overdue in self.site.peers.overdue(tenant_id).await? {
                self.release_unpaid(tenant_id.clone(), overdue).await?;
            }
        }
        Ok(Response::new(DeliverResponse {}))
    }
}

impl Api {
    async fn release_unpaid(&self, tenant_id: TenantId, overdue: Overdue) -> Result<()> {
        let scope = Scope::named(tenant_id, &overdue.project_id)?;
        let store = self.store();
        while let held = store.unreleased_nodes(&scope, overdue.spares_protected, BATCH).await?
            && !held.is_empty()
        {
            let releases = held.iter().map(|node| async {
                match store.nodes.save(node.change(Node::release_unpaid)).await {
                    // The next batch has it again.
                    Err(store::Error::Contended) => Ok(()),
                    saved => saved,
                }
            });
            try_join_all(releases).await?;
        }
        Ok(())
    }
}
