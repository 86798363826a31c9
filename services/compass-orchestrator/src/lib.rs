//! Kubernetes and Slurm clusters, and apps, on leased nodes.
//!
//! Nothing here dials into a cluster. It acts through the agents of its nodes, by way of
//! baremetal-manager, and sees through the cluster agent, which dials in to report.

mod api;
mod config;
mod drivers;
mod gauges;
mod model;
mod recipes;
mod reconcile;
pub mod recovery;
mod store;

use std::sync::Arc;

use domain::Service;
use mesh::Mesh;
use pki::tls::ClientCertificate;

pub use crate::config::Config;
use crate::{
    drivers::{AppNodes, Archive, Peers},
    reconcile::{ChoreFlow, ClusterFlow, InstanceFlow, Site},
    store::Store,
};

/// What reads input that nobody vouches for. The fuzz targets drive it.
pub mod parsers {
    pub use crate::model::{apps::Manifest, job};
}

const CONSUMERS: &[Service] =
    &[Service::AlertRelay, Service::OrbiterMetering, Service::SiteManager];

/// Of the documents that this release writes. `docs/upgrades.md` says when to raise it.
pub const SCHEMA: ::store::schema::Version = ::store::schema::Version { version: 1, floor: 1 };

/// Makes the collections and indexes, as a start does.
pub async fn migrate(database: &::store::Config) -> anyhow::Result<()> {
    Store::open(database).await.map(drop)
}

pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(mut config: Config) -> anyhow::Result<()> {
    config.validate()?;
    let mut mesh = Mesh::start(Service::CompassOrchestrator, std::mem::take(&mut config.mesh))?;
    let archive = config.snapshots.as_ref().map(Archive::open).transpose()?;
    let store = Store::open(&config.database).await?;
    ::store::hold::watch(&mut mesh, &store.db);
    ::store::audit::start(&mut mesh, &store.db)?;
    ::store::outbox::start(&mut mesh, &store.db, CONSUMERS)?;

    let (loops, agents) = (config.reconcile, config.agents.listen);
    let (peers, app_nodes, roots) =
        (Peers::new(&mesh)?, AppNodes::new(&mesh)?, mesh.roots().clone());
    let site = Arc::new(Site { store: store.clone(), peers, app_nodes, archive, roots, config });
    ::reconcile::start(&mut mesh, loops, &store.clusters, ClusterFlow(Arc::clone(&site)));
    ::reconcile::start(&mut mesh, loops, &store.chores, ChoreFlow(Arc::clone(&site)));

    ::reconcile::start(&mut mesh, loops, &store.apps.instances, InstanceFlow(Arc::clone(&site)));
    mesh.export("clusters", store, gauges::read);
    let api = api::Api::start(&mut mesh, site);
    // An agent has no certificate until it has enrolled.
    mesh.listen_grpc("agents.listen", agents, ClientCertificate::Optional, api.for_agents())
        .await?;
    mesh.run(api.for_services()).await
}
