//! Who may call, and for which tenant: verifies tokens, issues passports and onboards tenants.

pub mod api;
pub mod config;
pub mod drivers;
pub mod model;
mod reconcile;
pub mod store;
pub mod token;

use std::sync::Arc;

use ::reconcile::Resource;
use domain::Service;
use mesh::{Grpc, Mesh};
use proto::auth::v1::{
    passport_service_server::PassportServiceServer, tenant_service_server::TenantServiceServer,
};

pub use crate::config::Config;
use crate::{
    api::{PassportApi, TenantApi},
    model::{Rules, Tenant},
    reconcile::Onboarding,
    store::Store,
    token::Verifier,
};

/// Runs the service until it is told to stop.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    config.validate()?;
    let mut mesh = Mesh::start(Service::OrbiterAuth, config.mesh)?;
    let store = Store::open(&config.database).await?;

    let verifier = Arc::new(Verifier::new(&config.identity, store.clone())?);
    mesh.spawn("the key refresh", Arc::clone(&verifier).keep_keys_fresh());

    let onboarding = Onboarding::new(&mesh, config.onboarding)?;
    ::reconcile::start(&mut mesh, config.reconcile, store.tenants(), onboarding);
    ::store::outbox::start(&mut mesh, store.db(), Tenant::CONSUMERS)?;

    let rules = Rules {
        platform_realm: config.identity.platform_realm,
        default_currency: config.default_currency,
    };
    let grpc = Grpc::default()
        .with(PassportServiceServer::new(PassportApi::new(verifier, store.clone()).await?))
        .with(TenantServiceServer::new(TenantApi::new(store, rules)));
    mesh.run(grpc).await
}
