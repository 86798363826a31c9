//! Machines, leases and host agents.
//!
//! An order claims machines and becomes nodes. A node's workflow takes its machine up to ACTIVE.
//! However the lease ends, it hands the machine to the machine's own workflow, which is the only
//! teardown.

mod admission;
mod agents;
mod api;
mod cloud_init;
mod config;
mod drivers;
mod model;
mod reconcile;
mod store;

use std::sync::Arc;

use domain::Service;
use mesh::{Grpc, Mesh};
use pki::tls::ClientCertificate;
use proto::{
    agent::v1::agent_service_server::AgentServiceServer,
    baremetal::v1::{
        fleet_service_server::FleetServiceServer, node_service_server::NodeServiceServer,
    },
};

pub use crate::config::Config;
use crate::{
    admission::Admission,
    agents::Agents,
    api::{AgentApi, FleetApi, NodeApi},
    cloud_init::CloudInit,
    drivers::{Maas, Peers},
    reconcile::{MachineFlow, NodeFlow, OrderFlow, Site},
    store::Store,
};

const CONSUMERS: &[Service] = &[Service::OrbiterMetering, Service::AlertRelay];

pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    let mut mesh = Mesh::start(Service::BaremetalManager, config.mesh)?;
    let maas = Maas::new(&config.maas)?;
    let peers = Peers::new(&mesh)?;
    let store = Store::open(&config.database).await?;
    ::store::audit::start(&mut mesh, &store.db)?;
    let agents = Arc::new(Agents::open(&store).await?);
    let cloud_init = CloudInit {
        agent_endpoint: config.agents.endpoint.unwrap_or_else(|| config.agents.listen.to_string()),
        ca: pki::files::read(&mesh.pki_file("ca.pem"))?,
    };

    let deadlines = config.deadlines;
    let site = Arc::new(Site { store: store.clone(), maas, peers: peers.clone(), deadlines });
    let nodes = NodeFlow { site: Arc::clone(&site), agents: Arc::clone(&agents), cloud_init };
    ::reconcile::start(&mut mesh, config.reconcile, &store.nodes, nodes);
    ::reconcile::start(&mut mesh, config.reconcile, &store.orders, OrderFlow(Arc::clone(&site)));
    ::reconcile::start(&mut mesh, config.reconcile, &store.machines, MachineFlow(site));
    ::store::outbox::start(&mut mesh, &store.db, CONSUMERS)?;
    mesh.spawn("the agents' task sweep", Arc::clone(&agents).sweep(store.clone()));

    let shutdown = mesh.shutdown();
    let agent_api = AgentApi { store: store.clone(), peers: peers.clone(), agents, shutdown };
    let for_agents = Grpc::default().with(AgentServiceServer::new(agent_api));
    // An agent has no certificate until it has enrolled.
    let certificate = ClientCertificate::Optional;
    mesh.listen_grpc("agents.listen", config.agents.listen, certificate, for_agents).await?;

    let admission = Admission::new(store.clone(), peers);
    let node_api = NodeServiceServer::new(NodeApi::new(store.clone(), admission));
    mesh.run(Grpc::default().with(node_api).with(FleetServiceServer::new(FleetApi { store }))).await
}
