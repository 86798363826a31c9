//! Gives tenants directories and volumes on Lustre, and confines their machines to them.
//!
//! A tenant's [`model::Directory`] is reached over Lustre itself, by the machines whose
//! [`model::Mapping`] puts them in its nodemap. A nodemap has one fileset, so a project's
//! [`model::Volume`] is reached through an NFS gateway, whose exports name single nodes.

pub mod api;
pub mod config;
mod context;
pub mod drivers;
pub mod gauges;
mod inspect;
pub mod model;
pub mod reconcile;
pub mod recovery;
pub mod store;
mod view;

use std::sync::Arc;

use domain::Service;
use mesh::Mesh;
use proto::metering::v1::quota_service_client::QuotaServiceClient;

use crate::api::Api;
pub use crate::{config::Config, context::Context};

const CONSUMERS: &[Service] =
    &[Service::BaremetalManager, Service::OrbiterMetering, Service::AlertRelay];

/// Of the documents that this release writes. `docs/upgrades.md` says when to raise it.
pub const SCHEMA: ::store::schema::Version = ::store::schema::Version { version: 1, floor: 1 };

/// Makes the collections and indexes, as a start does.
pub async fn migrate(database: &::store::Config) -> anyhow::Result<()> {
    store::Store::open(database).await.map(drop)
}

/// Runs the service until SIGINT or SIGTERM.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    let mut mesh = Mesh::start(Service::StoragePlugin, config.mesh.clone())?;
    let quotas = QuotaServiceClient::new(mesh.channel(Service::OrbiterMetering)?);
    let context = Arc::new(Context::open(&config, quotas).await?);
    ::store::hold::watch(&mut mesh, &context.store.db);
    ::store::audit::start(&mut mesh, &context.store.db)?;
    ::store::outbox::start(&mut mesh, &context.store.db, CONSUMERS)?;
    let loops = reconcile::run_all(Arc::clone(&context), config.reconcile, mesh.shutdown());
    mesh.spawn_graceful("the control loops", loops);
    mesh.export("occupancy", Arc::clone(&context), gauges::occupancy);
    mesh.export("latency", Arc::clone(&context), gauges::latency);
    mesh.run(Api::new(context).into_grpc()).await
}
