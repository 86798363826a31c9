//! Gives each tenant VRFs, VLANs, an InfiniBand partition and a way to its VPCs, and moves machines
//! in and out.
//!
//! Handlers record what is wanted of networks and machines. Each device has one writer, which
//! compares every open wish with what the device shows, and closes the gap in one change.

mod api;
pub mod config;
mod drivers;
mod firewall;
mod gauges;
mod inspect;
mod model;
mod reconcile;
pub mod recovery;
mod store;

use std::sync::Arc;

use anyhow::ensure;
use domain::Service;
use futures::future::OptionFuture;
use mesh::{Grpc, Mesh};
use proto::network::v1::{
    network_inspection_service_server::NetworkInspectionServiceServer,
    network_service_server::NetworkServiceServer, vpc_service_server::VpcServiceServer,
};
use tokio_util::sync::CancellationToken;

pub use crate::{api::Api, config::Config};
use crate::{
    drivers::Devices,
    inspect::Inspector,
    reconcile::{Meter, Networks, Writers},
    store::{Stock, Store},
};

/// What reads input that nobody vouches for. The fuzz targets drive it.
pub mod parsers {
    pub use crate::drivers::{
        counters::samples,
        ndfc::{Attachments, Kind, Object, State},
        panos::{Answer, Element},
        ufm::Subnet,
    };
}

/// Of the documents that this release writes. `docs/upgrades.md` says when to raise it.
pub const SCHEMA: ::store::schema::Version = ::store::schema::Version { version: 1, floor: 1 };

/// Makes the collections and indexes, as a start does.
pub async fn migrate(database: &::store::Config) -> anyhow::Result<()> {
    Store::open(database).await.map(drop)
}

/// Runs the service until SIGINT or SIGTERM.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    let mut mesh = Mesh::start(Service::NetworkManager, config.mesh.clone())?;
    let (api, loops) = open(&config).await?;
    let db = loops.store.networks.db();
    ::store::hold::watch(&mut mesh, db);
    ::store::audit::start(&mut mesh, db)?;
    ::store::outbox::start(&mut mesh, db, &[Service::OrbiterMetering, Service::AlertRelay])?;
    mesh.export("pools", (db.clone(), Arc::clone(&api.stock)), gauges::read);
    mesh.spawn_graceful("the control loops", loops.run(mesh.shutdown()));
    let grpc = Grpc::default()
        .with(NetworkServiceServer::new(api.clone()))
        .with(VpcServiceServer::new(api.clone()))
        .with(NetworkInspectionServiceServer::new(api));
    mesh.run(grpc).await
}

/// The two halves of the service, without the mesh around them.
pub async fn open(config: &Config) -> anyhow::Result<(Api, Loops)> {
    config.validate()?;
    let (devices, stock) = (Arc::new(Devices::new(config)?), Arc::new(Stock::new(config)));
    let meter = config.ufm.as_ref().map(Meter::new).transpose()?.flatten().map(Arc::new);
    let store = Store::open(&config.database).await?;
    require_nothing_stranded(config, &store).await?;

    let writers = Writers::new(store.clone(), devices.clone(), stock.clone(), config.patrol_every);
    let inspector = Arc::new(Inspector::new(store.clone(), devices.clone()));
    let api = Api { store: store.clone(), stock, devices, meter: meter.clone(), inspector };
    Ok((api, Loops { config: config.reconcile, store, writers, meter }))
}

async fn require_nothing_stranded(config: &Config, store: &Store) -> anyhow::Result<()> {
    let Config { pools, ufm, panos, .. } = config;
    ensure!(
        !store.has_other_worker_prefix(pools.worker_prefix).await?,
        "bad setting `pools.worker_prefix`: networks of another size exist, and could be overlapped"
    );
    ensure!(
        ufm.is_some() || !store.has_partitions().await?,
        "bad setting `ufm`: it is required while tenants hold partitions"
    );
    ensure!(
        panos.is_some() || !store.has_firewalls().await?,
        "bad setting `panos`: it is required while VPCs are linked through the firewall"
    );
    ensure!(
        panos.as_ref().is_some_and(|it| it.egress.is_some()) || !store.has_egress().await?,
        "bad setting `panos.egress`: it is required while tenants use egress NAT"
    );
    Ok(())
}

/// The background work, which does nothing until it is run.
pub struct Loops {
    config: ::reconcile::Config,
    store: Store,
    writers: Writers,
    meter: Option<Arc<Meter>>,
}

impl Loops {
    pub async fn run(self, shutdown: CancellationToken) -> anyhow::Result<()> {
        let Self { config, store, writers, meter } = self;
        let metering = meter.as_ref().map(|meter| meter.run(&store, shutdown.clone()));
        let networks = Networks::new(store.clone());
        tokio::try_join!(
            ::reconcile::run(config, store.networks.clone(), networks, shutdown.clone()),
            ::reconcile::run(config, store.writers.clone(), writers, shutdown.clone()),
            async { Ok(OptionFuture::from(metering).await) },
        )?;
        Ok(())
    }
}
