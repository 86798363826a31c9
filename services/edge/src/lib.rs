//! The REST API in front of the gRPC services. It holds no business rule.
//!
//! Its [`Routes`] and its [`openapi`] document are read from the contract, so a new RPC needs no
//! change here.

mod config;
mod front;
mod gateway;
mod headers;
mod limiter;
mod listener;
mod openapi;
mod passports;
mod problem;
mod routes;
mod upload;
mod upstream;

use std::sync::Arc;

use anyhow::Context;
use domain::Service;
use mesh::{Grpc, Mesh};

pub use config::{Api, Config, RateLimit, Redis};
pub use limiter::{Limited, Limiter};
pub use openapi::openapi;
pub use routes::{Call, Lookup, Route, Routes, Target};

use crate::{front::Front, gateway::Gateway};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Serves until SIGINT or SIGTERM.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    let limiter = Arc::new(Limiter::new(config.rate_limit)?);
    let redis = config.redis.client()?;
    let routes = Routes::from_contract().context("the contract cannot be served")?;

    let mut mesh = Mesh::start(Service::Edge, config.mesh)?;
    let gateway = Gateway::new(&mesh, Arc::clone(&limiter))?;
    let front = Arc::new(Front::new(routes, gateway));
    if let Some(redis) = redis {
        mesh.spawn("sharing rate limits", async move { match limiter.share(redis).await {} });
    }
    for listener in listener::configure(&config.api, &mesh)? {
        let router = Arc::clone(&front).router(listener.admission);
        mesh.listen_https(listener.key, listener.address, listener.tls, router).await?;
    }
    mesh.run(Grpc::default()).await
}
