//! Handlers validate, and record what is wanted.

mod actions;
mod agent;
mod app_nodes;
mod catalog;
mod cluster_nodes;
mod estimates;
mod events;
mod fleet;
mod forwarding;
mod isolation;
mod machines;
mod mounts;
mod node_agent;
mod nodes;
mod registration;
mod reports;
mod rollouts;
mod terminal;
mod wish;

use std::sync::Arc;

use domain::{Error, NodeId, Result, Scope, TenantId, parse};
use futures::stream::BoxStream;
use mesh::{Grpc, Mesh, Places, Reply, UserCall, audit::Trail};
use proto::{
    agent::v1::agent_service_server::AgentServiceServer,
    baremetal::v1::{
        self as api, app_node_service_server::AppNodeServiceServer,
        catalog_service_server::CatalogServiceServer,
        cluster_node_service_server::ClusterNodeServiceServer,
        estimate_service_server::EstimateServiceServer, fleet_service_server::FleetServiceServer,
        forwarding_service_server::ForwardingServiceServer,
        isolation_service_server::IsolationServiceServer,
        machine_service_server::MachineServiceServer, mount_service_server::MountServiceServer,
        node_action_service_server::NodeActionServiceServer,
        node_agent_service_server::NodeAgentServiceServer, node_service_server::NodeServiceServer,
        rollout_service_server::RolloutServiceServer,
    },
    events::v1::event_service_server::EventServiceServer,
};
use reconcile::Record;
use store::idempotency;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::{
    admission::Admission, drivers::Inspectors, model::Node, reconcile::Site, store::Store,
};

/// An admission outlives a caller who gives up. Unbounded, retries would bury a slow replica.
const MAX_ADMISSIONS: usize = 256;
/// For one tenant, since all share the edge's sockets.
const MAX_TERMINALS: usize = 256;
const MAX_REASON: usize = 500;

type Replies<M> = BoxStream<'static, Result<M, tonic::Status>>;

#[derive(Clone)]
pub struct Api {
    site: Arc<Site>,
    admission: Arc<Admission>,
    admitting: Arc<Semaphore>,
    terminals: Places<TenantId>,
    inspectors: Inspectors,
    trail: Trail,
    shutdown: CancellationToken,
}

impl Api {
    pub fn new(mesh: &Mesh, site: Arc<Site>) -> anyhow::Result<Self> {
        Ok(Self {
            admission: Admission::new(site.store.clone(), site.peers.clone()).into(),
            admitting: Semaphore::new(MAX_ADMISSIONS).into(),
            terminals: Places::new(MAX_TERMINALS),
            trail: mesh.trail().clone(),
            shutdown: mesh.shutdown(),
            inspectors: Inspectors::new(mesh)?,
            site,
        })
    }

    pub fn for_agents(&self) -> Grpc {
        Grpc::default().with(AgentServiceServer::new(self.clone()))
    }

    pub fn for_services(&self) -> Grpc {
        Grpc::default()
            .with(AppNodeServiceServer::new(self.clone()))
            .with(CatalogServiceServer::new(self.clone()))
            .with(ClusterNodeServiceServer::new(self.clone()))
            .with(EstimateServiceServer::new(self.clone()))
            .with(EventServiceServer::new(self.clone()))
            .with(FleetServiceServer::new(self.clone()))
            .with(ForwardingServiceServer::new(self.clone()))
            .with(IsolationServiceServer::new(self.clone()))
            .with(MachineServiceServer::new(self.clone()))
            .with(MountServiceServer::new(self.clone()))
            .with(NodeActionServiceServer::new(self.clone()))
            .with(NodeAgentServiceServer::new(self.clone()))
            .with(NodeServiceServer::new(self.clone()))
            .with(RolloutServiceServer::new(self.clone()))
    }

    fn store(&self) -> &Store {
        &self.site.store
    }

    async fn node(&self, scope: &Scope, node_id: &str) -> Result<Record<Node>> {
        let id: NodeId = parse("node_id", node_id)?;
        self.store().node(scope, &id).await?.ok_or_else(|| Error::not_found("node", id))
    }

    /// Changes one of the caller's nodes. What changes nothing is not written.
    async fn change_node(
        &self,
        call: &UserCall,
        node_id: &str,
        change: impl Fn(&mut Node) -> Result<()>,
    ) -> Reply<api::Node> {
        let (Store { db, nodes, .. }, change) = (self.store(), &change);
        let id = &self.node(&call.grant.scope, node_id).await?.resource.id;
        let work = |mut tx| async move {
            let mut record =
                nodes.get_in(&mut tx, id).await?.ok_or_else(|| Error::not_found("node", id))?;
            let mut changed = record.resource.clone();
            change(&mut changed)?;
            if changed != record.resource {
                record = nodes.update(&mut tx, &record, |node| *node = changed).await?;
            }
            Ok((tx, Node::view(&record)))
        };
        Ok(idempotency::once(db, call.repeat_key.as_ref(), work).await?)
    }
}

/// A person's words, for another person.
fn reason(text: &str) -> Result<String> {
    let line = ::agent::one_line(text, usize::MAX);
    if (1..=MAX_REASON).contains(&line.chars().count()) {
        Ok(line)
    } else {
        Err(Error::invalid("reason", format!("needs 1 to {MAX_REASON} characters")))
    }
}
