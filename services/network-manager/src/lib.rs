//! Gives each tenant a VRF, VLANs and an InfiniBand partition, and moves machines in and out.
//!
//! Handlers record what is wanted of networks and machines. Each device has one writer, which
//! compares every open wish with what the device shows, and closes the gap in one change.

mod api;
pub mod config;
mod drivers;
mod model;
mod reconcile;
mod store;

use anyhow::ensure;
use domain::Service;
use mesh::{Grpc, Mesh};
use proto::network::v1::network_service_server::NetworkServiceServer;
use tokio_util::sync::CancellationToken;

pub use crate::{api::Api, config::Config};
use crate::{
    drivers::{ndfc::Ndfc, ufm::Ufm},
    reconcile::{Networks, Writers},
    store::{Stock, Store},
};

/// Runs the service until SIGINT or SIGTERM.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    let mut mesh = Mesh::start(Service::NetworkManager, config.mesh.clone())?;
    let (api, loops) = open(&config).await?;
    ::store::audit::start(&mut mesh, loops.store.networks.db())?;
    mesh.spawn_graceful("the control loops", loops.run(mesh.shutdown()));
    mesh.run(Grpc::default().with(NetworkServiceServer::new(api))).await
}

/// The two halves of the service, without the mesh around them.
pub async fn open(config: &Config) -> anyhow::Result<(Api, Loops)> {
    config.validate()?;
    let ndfc = Ndfc::new(&config.ndfc)?;
    let ufm = config.ufm.as_ref().map(Ufm::new).transpose()?;
    let store = Store::open(&config.database).await?;

    ensure!(
        !store.has_other_worker_prefix(config.pools.worker_prefix).await?,
        "bad setting `pools.worker_prefix`: networks of another size exist, and could be overlapped"
    );
    ensure!(
        ufm.is_some() || !store.has_partitions().await?,
        "bad setting `ufm`: it is required while tenants hold partitions"
    );

    let api = Api::new(store.clone(), Stock::new(config));
    let writers = Writers::new(store.clone(), ndfc, &config.ndfc, ufm);
    Ok((api, Loops { config: config.reconcile, store, writers }))
}

/// The background work, which does nothing until it is run.
pub struct Loops {
    config: ::reconcile::Config,
    store: Store,
    writers: Writers,
}

impl Loops {
    pub async fn run(self, shutdown: CancellationToken) -> anyhow::Result<()> {
        let Self { config, store, writers } = self;
        let networks = Networks::new(store.clone());
        tokio::try_join!(
            ::reconcile::run(config, store.networks, networks, shutdown.clone()),
            ::reconcile::run(config, store.writers, writers, shutdown),
        )?;
        Ok(())
    }
}
