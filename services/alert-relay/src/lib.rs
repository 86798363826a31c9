//! Takes in alerts and events, keeps them as a feed, and delivers them.
//!
//! The deliveries of one resource to one endpoint form a *lane*. A lane sends one event at a time,
//! so its events go in order, while lanes go in parallel. When the oldest runs out of retries the
//! whole lane is dead, and it is replayed whole. The control loop gives each endpoint one worker,
//! which is why a slow endpoint delays no other.

mod alerting;
mod api;
mod config;
mod drivers;
mod gauges;
mod intake;
mod model;
mod publishing;
mod reconcile;
mod store;

use std::sync::Arc;

use ::reconcile::Records;
use ::store::Postgres;
use domain::{Service, TenantId};
use mesh::{Grpc, Mesh, Places};
use pki::{Credentials, Roots};
use proto::{
    events::v1::event_service_server::EventServiceServer,
    relay::v1::{
        alert_service_server::AlertServiceServer,
        dead_letter_service_server::DeadLetterServiceServer,
        feed_service_server::FeedServiceServer,
        subscription_service_server::SubscriptionServiceServer,
    },
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use crate::{
    config::{
        Config, DeliveryConfig, DestinationsConfig, IntakeConfig, PortalConfig, SmtpConfig,
        SmtpSecurity,
    },
    drivers::Resolver,
    store::MIGRATIONS,
};
use crate::{
    drivers::Couriers,
    model::{Endpoint, PortalRoute},
};

/// For one tenant on one replica.
const MAX_STREAMS: usize = 64;

/// Runs the service until it is told to stop.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    let mut mesh = Mesh::start(Service::AlertRelay, config.mesh.clone())?;
    let relay = Relay::connect(&config, mesh.roots(), mesh.credentials()).await?;
    ::store::hold::watch(&mut mesh, relay.db());
    ::store::audit::start(&mut mesh, relay.db())?;
    ::store::outbox::start(&mut mesh, relay.db(), &[Service::BaremetalManager])?;
    mesh.export("deliveries", relay.db().clone(), gauges::read);
    mesh.spawn_graceful("delivery", relay.clone().run(config.reconcile, mesh.shutdown()));
    if let Some(settings) = config.intake {
        intake::listen(&mut mesh, settings, relay.clone()).await?;
    }
    let grpc = Grpc::default()
        .with(AlertServiceServer::new(relay.clone()))
        .with(DeadLetterServiceServer::new(relay.clone()))
        .with(EventServiceServer::new(relay.clone()))
        .with(FeedServiceServer::new(relay.clone()))
        .with(SubscriptionServiceServer::new(relay));
    mesh.run(grpc).await
}

/// Implements every gRPC service of alert-relay, and its workflow.
#[derive(Clone)]
pub struct Relay {
    endpoints: Records<Endpoint, Postgres>,
    couriers: Arc<Couriers>,
    delivery: DeliveryConfig,
    /// How long the rule engine may say nothing.
    silence: std::time::Duration,
    /// Marked whenever this process adds to the feed or to a lane.
    news: watch::Sender<()>,
    streams: Places<Option<TenantId>>,
    stopping: CancellationToken,
}

impl Relay {
    /// Checks the settings, then waits for the database. `roots` and `own` are the mesh's.
    pub async fn connect(
        config: &Config,
        roots: &Roots,
        own: &Credentials,
    ) -> anyhow::Result<Self> {
        Self::connect_with(drivers::system_resolver(), config, roots, own).await
    }

    /// Like [`Self::connect`], with subscribers' host names looked up by `resolver`.
    pub async fn connect_with(
        resolver: Resolver,
        config: &Config,
        roots: &Roots,
        own: &Credentials,
    ) -> anyhow::Result<Self> {
        config.validate()?;
        let couriers = Arc::new(Couriers::new(config, resolver, roots, own)?);
        let db = Postgres::connect(&config.database, &MIGRATIONS).await?;
        let endpoints = Records::open(&db).await?;
        for route in PortalRoute::ALL {
            let endpoint = Endpoint::new(route.id().parse()?, None);
            match ::store::retry(|| endpoints.create(endpoint.clone())).await {
                Ok(()) | Err(::store::Error::Duplicate) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Self {
            endpoints,
            couriers,
            delivery: config.delivery,
            silence: config.intake.clone().unwrap_or_default().silence,
            news: watch::Sender::new(()),
            streams: Places::new(MAX_STREAMS),
            stopping: CancellationToken::new(),
        })
    }

    /// Sends what is owed, and looks after the alerts, until `shutdown`.
    pub async fn run(
        self,
        config: ::reconcile::Config,
        shutdown: CancellationToken,
    ) -> anyhow::Result<()> {
        // With any bound, enough endpoints that hang would keep all others waiting.
        let config = ::reconcile::Config { workers: std::num::NonZeroUsize::MAX, ..config };
        let sending =
            ::reconcile::run(config, self.endpoints.clone(), self.clone(), shutdown.clone());
        let tending = async {
            shutdown.run_until_cancelled(self.tend_alerts()).await;
            self.stopping.cancel();
            Ok(())
        };
        tokio::try_join!(sending, tending).map(drop)
    }

    fn db(&self) -> &Postgres {
        self.endpoints.db()
    }
}
