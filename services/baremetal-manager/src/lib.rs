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
mod discovery;
mod drivers;
mod gauges;
mod healing;
mod model;
mod placement;
mod reconcile;
pub mod recovery;
mod sheet;
mod store;

use std::sync::Arc;

use domain::Service;
use mesh::Mesh;
use pki::tls::ClientCertificate;

pub use crate::config::Config;
use crate::{
    agents::{Agents, Releases, Switchboard, briefing::Briefing},
    cloud_init::CloudInit,
    drivers::{Maas, Peers, Redfish},
    reconcile::{MachineFlow, NodeFlow, OrderFlow, RolloutFlow, Site, SurveyFlow},
    store::Store,
};

/// What reads input that nobody vouches for. The fuzz targets drive it.
pub mod parsers {
    pub use crate::{
        drivers::{
            maas::{Host, Status},
            redfish::{hardware, service::Service as Bmc},
        },
        model::{Details, Sighting},
        sheet::{Known, Sheet},
    };
}

const CONSUMERS: &[Service] =
    &[Service::OrbiterMetering, Service::AlertRelay, Service::SiteManager];

/// Only the nodes of clusters concern the orchestrator, and the end of a lease that may have apps.
const ALL_CONSUMERS: &[Service] = &[
    Service::OrbiterMetering,
    Service::AlertRelay,
    Service::SiteManager,
    Service::CompassOrchestrator,
];

/// Of the documents that this release writes. `docs/upgrades.md` says when to raise it.
pub const SCHEMA: ::store::schema::Version = ::store::schema::Version { version: 1, floor: 1 };

/// Makes the collections and indexes, as a start does.
pub async fn migrate(database: &::store::Config) -> anyhow::Result<()> {
    Store::open(database, false).await.map(drop)
}

pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    config.validate()?;
    let mut mesh = Mesh::start(Service::BaremetalManager, config.mesh)?;
    let maas = Maas::new(&config.maas)?;
    let redfish = config.redfish.as_ref().map(Redfish::new).transpose()?;
    let peers = Peers::new(&mesh)?;
    let store = Store::open(&config.database, !config.burn_in.needs_approval).await?;
    ::store::hold::watch(&mut mesh, &store.db);
    ::store::audit::start(&mut mesh, &store.db)?;

    let agents =
        Arc::new(Agents::open(&store, mesh.roots().clone(), config.agents.login_user).await?);
    mesh.spawn_endless("the agents' task sweep", Arc::clone(&agents).sweep(store.clone()));
    mesh.spawn_endless("telling agents the roots", Arc::clone(&agents).spread_roots());
    let briefing = Briefing::run(Arc::clone(&agents), store.clone(), peers.clone());
    mesh.spawn_endless("telling agents their mounts", briefing);
    let address = config.agents.advertise.unwrap_or_else(|| mesh.address().to_string());
    let dialer = mesh.dialer(Service::BaremetalManager);
    let site = Arc::new(Site {
        switchboard: Switchboard::new(agents, address, store.clone(), dialer),
        cloud_init: CloudInit {
            agent_endpoint: config
                .agents
                .endpoint
                .unwrap_or_else(|| config.agents.listen.to_string()),
            roots: mesh.roots().clone(),
        },
        releases: Releases::new(config.agents.releases_dir),
        store: store.clone(),
        maas,
        redfish,
        peers,
        burn_in: config.burn_in,
        fleet: config.fleet,
        healing: config.healing,
        deadlines: config.deadlines,
    });

    let (loops, flow) = (config.reconcile, || Arc::clone(&site));
    ::reconcile::start(&mut mesh, loops, &store.nodes, NodeFlow(flow()));
    ::reconcile::start(&mut mesh, loops, &store.orders, OrderFlow(flow()));
    ::reconcile::start(&mut mesh, loops, &store.machines, MachineFlow(flow()));
    ::reconcile::start(&mut mesh, loops, &store.surveys, SurveyFlow(flow()));
    ::reconcile::start(&mut mesh, loops, &store.rollouts, RolloutFlow(flow()));
    ::store::outbox::start(&mut mesh, &store.db, ALL_CONSUMERS)?;

    // A rule sees an increase only of a series that was there before.
    metrics::counter!("gpuaas_repairs_withheld_total").increment(0);
    mesh.export("fleet", store.clone(), gauges::read);
    if let Some(discovery) = config.discovery {
        discovery::listen(&mut mesh, discovery, store.clone()).await?;
    }
    let api = api::Api::new(&mesh, site)?;
    // An agent has no certificate until it has enrolled.
    let certificate = ClientCertificate::Optional;
    mesh.listen_grpc("agents.listen", config.agents.listen, certificate, api.for_agents()).await?;
    mesh.run(api.for_services()).await
}
