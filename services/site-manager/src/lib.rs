//! The internal certificate authority as a service, and the listener that sites reach.

pub mod api;
pub mod config;
pub mod store;

use anyhow::Context;
use domain::Service;
use mesh::{Grpc, Mesh};
use pki::{Authority, Credentials, tls::ClientCertificate};
use proto::site::v1::certificate_service_server::CertificateServiceServer;

pub use crate::config::Config;
use crate::{api::CertificateApi, store::Inventory};

/// Runs the service until it is told to stop.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    config.validate()?;
    let mut mesh = Mesh::start(Service::SiteManager, config.mesh)?;
    let authority = load(&mesh, "issuer", Authority::from_pem)?;
    let server = load(&mesh, "api", Credentials::from_pem)?;
    let inventory = Inventory::open(&config.database).await?;
    ::store::audit::start(&mut mesh, &inventory.db)?;

    // A site has no certificate before it has joined.
    let tls = pki::tls::server_config(&server, mesh.roots(), ClientCertificate::Optional)?;
    mesh.listen_https("sites.listen", config.sites.listen, tls, api::sites::router()).await?;

    let certificates = CertificateApi::new(authority, config.certificates, inventory);
    mesh.run(Grpc::default().with(CertificateServiceServer::new(certificates))).await
}

/// Builds something from `NAME.pem` and `NAME.key`.
fn load<T>(mesh: &Mesh, name: &str, build: fn(&str, &str) -> pki::Result<T>) -> anyhow::Result<T> {
    let read = |extension: &str| pki::files::read(&mesh.pki_file(&format!("{name}.{extension}")));
    let loaded = read("pem").and_then(|chain| build(&chain, &read("key")?));
    loaded.with_context(|| format!("bad setting `mesh.pki_dir`: {name}.pem and {name}.key"))
}
