//! Remote sites, and the internal certificate authority.
//!
//! The [`Ca`] signs for the mesh, keeps the inventory, and tells every process whom to trust. Sites
//! trade a one-time password for a certificate from the [`Issuer`](drivers::Issuer), which is that
//! CA unless another is configured.

pub mod api;
mod ca;
pub mod config;
pub mod drivers;
mod front;
pub mod model;
mod outbound;
mod sites;
pub mod store;

use std::sync::Arc;

use anyhow::Context;
use domain::Service;
use mesh::{Grpc, Mesh, keeper::Keeper};
use proto::{
    events::v1::event_service_server::EventServiceServer,
    site::v1::{
        authority_service_server::AuthorityServiceServer,
        certificate_service_server::CertificateServiceServer,
        site_service_server::SiteServiceServer,
    },
};

use crate::{
    api::{CaApi, SiteApi},
    config::Storage,
    sites::{Certifier, Sites},
    store::{CustomResources, SiteStore, Table},
};
pub use crate::{ca::Ca, config::Config, store::MIGRATIONS};

/// Runs the service until it is told to stop.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    config.validate()?;
    let (mut mesh, own) = Mesh::start_as_authority(
        Service::SiteManager,
        config.mesh.clone(),
        config.authority.grace,
    )?;
    let ca = Arc::new(Ca::open(&config, store::connect(&config.database).await?).await?);
    ::store::hold::watch(&mut mesh, &ca.db);
    ::store::audit::start(&mut mesh, &ca.db)?;
    start_ca(&mut mesh, &ca, own).await?;

    let sites = open_sites(&mut mesh, &config, &ca).await?;
    mesh.spawn_endless("the sites' sweep", Arc::clone(&sites).sweep());
    front::listen(&mut mesh, Arc::clone(&sites)).await?;

    let api = CaApi { ca, shutdown: mesh.shutdown() };
    let grpc = Grpc::default()
        .with(SiteServiceServer::new(SiteApi(sites)))
        .with(AuthorityServiceServer::new(api.clone()))
        .with(CertificateServiceServer::new(api.clone()))
        .with(EventServiceServer::new(api));
    mesh.run(grpc).await
}

async fn start_ca(mesh: &mut Mesh, ca: &Arc<Ca>, own: Keeper) -> anyhow::Result<()> {
    ca.check_files().context("bad setting `mesh.pki_dir`")?;
    let adopted = ca.adopt_first_certificates().await;
    adopted.with_context(|| format!("bad setting `mesh.pki_dir`: {}", pki::FIRST_CERTIFICATES))?;
    mesh.spawn_endless("reading the CA", Arc::clone(ca).poll());
    mesh.spawn_endless("following the CA", Arc::clone(ca).inform(mesh.trust().clone()));
    mesh.spawn_endless("the CA's upkeep", Arc::clone(ca).keep_up(mesh.roots().clone()));
    let ca = Arc::clone(ca);
    mesh.keep(own, move |own| {
        let ca = Arc::clone(&ca);
        async move { ca.renew_own(own).await }
    });
    Ok(())
}

async fn open_sites(mesh: &mut Mesh, config: &Config, ca: &Arc<Ca>) -> anyhow::Result<Arc<Sites>> {
    let store: Box<dyn SiteStore> = match config.sites.store {
        Storage::Database => Box::new(Table(ca.db.pool().clone())),
        Storage::Kubernetes => {
            Box::new(CustomResources::connect(&config.kubernetes, &ca.db).await?)
        }
    };
    let issuer = drivers::configured(config, ca)?;
    let certifier = Arc::new(Certifier::start(issuer, Arc::clone(ca), mesh.roots()).await?);
    mesh.spawn_endless("following the issuer's roots", Arc::clone(&certifier).follow_roots());
    Ok(Arc::new(Sites::new(config, store, Arc::clone(ca), certifier, mesh.trail().clone())))
}
