//! Stores events, and delivers them as signed webhooks.
//!
//! The deliveries of one resource to one endpoint form a *lane*, which is what the control loop
//! works on. One worker holds a lane at a time, so its events go in order, while lanes go in
//! parallel. When the oldest runs out of retries the whole lane is dead, and it is replayed whole.

mod api;
mod config;
mod drivers;
mod gauges;
mod model;
mod reconcile;
mod store;

use std::sync::Arc;

use ::reconcile::Records;
use ::store::Postgres;
use domain::Service;
use mesh::{Grpc, Mesh};
use pki::{Credentials, Roots};
use proto::{
    events::v1::event_service_server::EventServiceServer,
    relay::v1::dead_letter_service_server::DeadLetterServiceServer,
};
use tokio_util::sync::CancellationToken;

pub use config::{Config, PortalConfig};

use crate::{drivers::Endpoints, model::Lane};

/// Runs the service until it is told to stop.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    let mut mesh = Mesh::start(Service::AlertRelay, config.mesh.clone())?;
    let relay = Relay::connect(&config, mesh.roots(), mesh.credentials()).await?;
    ::store::audit::start(&mut mesh, relay.lanes.db())?;
    mesh.spawn("the gauges", gauges::run(relay.lanes.db().clone()));
    mesh.spawn_graceful("delivery", relay.clone().run(config.reconcile, mesh.shutdown()));
    let grpc = Grpc::default()
        .with(EventServiceServer::new(relay.clone()))
        .with(DeadLetterServiceServer::new(relay));
    mesh.run(grpc).await
}

/// Implements every gRPC service of alert-relay, and its workflow.
#[derive(Clone)]
pub struct Relay {
    lanes: Records<Lane, Postgres>,
    endpoints: Arc<Endpoints>,
}

impl Relay {
    /// Checks the settings, then waits for the database. `roots` and `own` are the mesh's.
    pub async fn connect(
        config: &Config,
        roots: &Roots,
        own: &Credentials,
    ) -> anyhow::Result<Self> {
        let endpoints = Arc::new(Endpoints::new(config.portal.as_ref(), roots, own)?);
        let db = Postgres::connect(&config.database, &store::MIGRATIONS).await?;
        Ok(Self { lanes: Records::open(&db).await?, endpoints })
    }

    /// Sends what is owed until `shutdown`.
    pub async fn run(
        self,
        config: ::reconcile::Config,
        shutdown: CancellationToken,
    ) -> anyhow::Result<()> {
        ::reconcile::run(config, self.lanes.clone(), self, shutdown).await
    }
}
