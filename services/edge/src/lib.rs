//! The REST API in front of the gRPC services. It holds no business rule.
//!
//! Its [`Routes`] and its [`openapi`] document are read from the contract, so a new RPC needs no
//! change here.

mod codec;
mod config;
mod front;
mod gateway;
mod ingress;
mod limiter;
mod listener;
mod oauth;
mod openapi;
mod passports;
mod problem;
mod routes;
mod socket;
mod upload;
mod upstream;

use std::sync::Arc;

use anyhow::Context;
use domain::Service;
use mesh::{Grpc, Mesh};
use proto::events::v1::{DeliverRequest, event_service_client::EventServiceClient};

pub use codec::Encoded;
pub use config::{Api, Config, Ingress, RateLimit, Redis};
pub use limiter::{Limited, Limiter, purge};
pub use openapi::{asyncapi, openapi};
pub use routes::{Call, Lookup, Route, Routes, Target};

use crate::{
    front::Front, gateway::Gateway, ingress::Proxy, passports::Passports, socket::Sockets,
};

/// A release's build adds its commit, as in `0.1.0+COMMIT`.
pub const VERSION: &str = match option_env!("GPUAAS_VERSION") {
    Some(release) => release,
    None => env!("CARGO_PKG_VERSION"),
};

/// Serves until SIGINT or SIGTERM.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    let limiter = Arc::new(Limiter::new(config.rate_limit)?);
    let redis = config.redis.client()?;
    let routes = Routes::from_contract().context("the contract cannot be served")?;

    let mut mesh = Mesh::start(Service::Edge, config.mesh)?;
    send_audit_entries(&mesh)?;
    let sockets = Sockets::new(&mut mesh, &routes)?;
    let passports =
        Arc::new(Passports::new(mesh.channel(Service::OrbiterAuth)?, mesh.revocations().clone()));
    let credentials = listener::keep_certificate(&config.api, &mut mesh)?;
    if let Some(ingress) = &config.ingress {
        let tls = listener::for_ingress(ingress, &credentials, &mut mesh)?;
        let proxy = Proxy::new(&mesh, ingress, Arc::clone(&passports), Arc::clone(&limiter))?;
        mesh.listen_https("ingress.listen", ingress.listen, tls, proxy.router()).await?;
    }
    let gateway = Gateway::new(&mesh, passports, Arc::clone(&limiter), sockets)?;
    let front = Arc::new(Front::new(routes, gateway, mesh.trail().clone()));
    if let Some(redis) = redis {
        mesh.spawn_endless("sharing rate limits", async move { limiter.share(redis).await });
    }
    for listener in listener::configure(&config.api, &credentials, &mut mesh)? {
        let router = Arc::clone(&front).router(listener.admission);
        mesh.listen_https(listener.key, listener.address, listener.tls, router).await?;
    }
    mesh.run(Grpc::default()).await
}

/// The edge has no database, and changes nothing: its entries wait in memory for orbiter-auth.
fn send_audit_entries(mesh: &Mesh) -> anyhow::Result<()> {
    let keeper = EventServiceClient::new(mesh.channel(Service::OrbiterAuth)?);
    mesh.trail().write_to(Box::new(move |events| {
        let mut keeper = keeper.clone();
        Box::pin(async move { Ok(keeper.deliver(DeliverRequest { events }).await.map(drop)?) })
    }));
    Ok(())
}
