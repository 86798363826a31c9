use std::collections::BTreeSet;

use domain::{ClusterId, Scope, Service, TenantId};
use futures::future::try_join_all;
use mesh::{Reply, events::from_producers};
use prost::{Message, Name};
use proto::{
    baremetal::v1::{Node, NodeState},
    events::v1::{DeliverRequest, DeliverResponse, Event, event_service_server::EventService},
};
use tonic::{Request, Response};

use super::Api;
use crate::model::Ending;

#[tonic::async_trait]
impl EventService for Api {
    /// An event says that something is to be asked again, or that a lease is over, so a repeat does no harm.
    async fn deliver(&self, request: Request<DeliverRequest>) -> Reply<DeliverResponse> {
        let events =
            from_producers(&request, &[Service::BaremetalManager, Service::OrbiterMetering])?;
        let from =
            |source: Service| events.iter().filter(move |event| event.source == source.name());

        let node_of = |event: &Event| {
            let data = event.data.as_ref().filter(|it| it.type_url == Node::type_url())?;
            Node::decode(&*data.value).ok()
        };
        let nodes = Vec::from_iter(from(Service::BaremetalManager).filter_map(node_of));
        let clusters: BTreeSet<ClusterId> =
            nodes.iter().filter_map(|it| it.cluster_id.parse().ok()).collect();
        try_join_all(clusters.iter().map(|id| self.store().clusters.nudge(id))).await?;

        let ended = nodes.iter().filter(|it| {
            matches!(it.state(), NodeState::Releasing | NodeState::Released | NodeState::Failed)
        });
        let ended =
            ended.filter_map(|it| Some((it.tenant_id.parse().ok()?, it.node_id.parse().ok()?)));
        self.lose_nodes(&Vec::from_iter(ended)).await?;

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
