//! Gives each tenant a Lustre directory with a quota, and confines its machines to it.
//!
//! Two kinds of record move through the control loop: a tenant's [`model::Directory`], and a
//! machine's [`model::Mapping`] into that directory's nodemap.

pub mod api;
pub mod config;
pub mod drivers;
pub mod model;
pub mod reconcile;
pub mod store;

use std::sync::Arc;

use domain::Service;
use mesh::{Grpc, Mesh};
use proto::storage::v1::storage_service_server::StorageServiceServer;

pub use crate::config::Config;
use crate::{
    api::Api,
    drivers::lustre::Lustre,
    reconcile::{Context, Directories, Mappings},
    store::Store,
};

/// Runs the service until SIGINT or SIGTERM.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    let lustre = config.lustre.as_ref().map(Lustre::new).transpose()?;
    let mut mesh = Mesh::start(Service::StoragePlugin, config.mesh)?;
    let store = Store::open(&config.database).await?;
    ::store::audit::start(&mut mesh, store.directories.db())?;

    let context = Arc::new(Context { store: store.clone(), lustre });
    let (directories, mappings) =
        (Directories(Arc::clone(&context)), Mappings(Arc::clone(&context)));
    ::reconcile::start(&mut mesh, config.reconcile, &store.directories, directories);
    ::reconcile::start(&mut mesh, config.reconcile, &store.mappings, mappings);
    mesh.run(Grpc::default().with(StorageServiceServer::new(Api::new(context)))).await
}
