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
mod relay;
mod store;

use domain::Service;
use mesh::{Grpc, Mesh};
use proto::{
    events::v1::event_service_server::EventServiceServer,
    relay::v1::{
        alert_service_server::AlertServiceServer,
        dead_letter_service_server::DeadLetterServiceServer,
        feed_service_server::FeedServiceServer,
        subscription_service_server::SubscriptionServiceServer,
    },
};

pub use crate::{
    config::{
        Config, DeliveryConfig, DestinationsConfig, IntakeConfig, PortalConfig, SmtpConfig,
        SmtpSecurity,
    },
    drivers::Resolver,
    relay::Relay,
    store::MIGRATIONS,
};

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
