use std::collections::BTreeSet;

use domain::{ClusterId, Scope, Service, TenantId};
use futures::future::try_join_all;
use mesh::{Reply, events::from_producers};
use prost::Message;
use proto::{
    baremetal::v1::Node,
    events::v1::{DeliverRequest, DeliverResponse, Event, event_service_server::EventService},
};
use tonic::{Request, Response};

use super::Api;
use crate::model::Ending;

#[tonic::async_trait]
impl EventService for Api {
    /// An event only says that something is to be asked again, so a repeat does no harm.
    async fn deliver(&self, request: Request<DeliverRequest>) -> Reply<DeliverResponse> {
        let events =
            from_producers(&request, &[Service::BaremetalManager, Service::OrbiterMetering])?;
        let from =
            |source: Service| events.iter().filter(move |event| event.source == source.name());

        let cluster_of = |event: &Event| {
            Node::decode(&*event.data.as_ref()?.value).ok()?.cluster_id.parse().ok()
        };
        let clusters: BTreeSet<ClusterId> =
            from(Service::BaremetalManager).filter_map(cluster_of).collect();
        try_join_all(clusters.iter().map(|id| self.store().clusters.nudge(id))).await?;

        // A top-up may have overtaken the event, so metering is asked how things stand now.
        let tenants: BTreeSet<TenantId> =
            from(Service::OrbiterMetering).filter_map(|it| it.tenant_id.parse().ok()).collect();
        for tenant_id in &tenants {
            for overdue in self.site.peers.overdue(tenant_id).await? {
                let scope = Scope::named(tenant_id.clone(), &overdue.project_id)?;
                self.end_all(&scope, Ending::Unpaid).await?;
            }
        }
        Ok(Response::new(DeliverResponse {}))
    }
}
