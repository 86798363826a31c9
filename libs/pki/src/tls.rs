//! TLS settings. Resumption is off throughout, because a resumed session would keep showing the
//! certificate from before a renewal.

mod stream;
mod verify;

use std::{io, sync::Arc, time::Duration};

use domain::{Identity, Service};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, CommonState, ServerConfig,
    client::Resumption,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::ServerName,
    server::NoServerSessionStorage,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tonic::transport::{Channel, Endpoint};

pub use self::stream::Stream;
use self::{
    stream::Watch,
    verify::{Clients, Servers},
};
use crate::{Credentials, Error, Leaf, Result, Roots};

/// Whether a handshake needs a client certificate. One that is shown is always verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientCertificate {
    Required,
    Optional,
    /// A server that merely asks for a certificate makes browsers prompt for one.
    NotAsked,
}

/// A listener's side of the handshake.
#[derive(Clone)]
pub struct Acceptor {
    tls: TlsAcceptor,
    roots: Roots,
    credentials: Credentials,
}

impl Acceptor {
    pub fn new(
        credentials: &Credentials,
        roots: &Roots,
        clients: ClientCertificate,
    ) -> Result<Self> {
        let tls = server_config(credentials, roots, clients)?.into();
        Ok(Self { tls, roots: roots.clone(), credentials: credentials.clone() })
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// Also returns the certificate that the client proved to hold.
    pub async fn accept(&self, tcp: TcpStream) -> io::Result<(Stream, Option<Leaf>)> {
        let watch = Watch::begin(&self.roots);
        let stream = watch.over(self.tls.accept(tcp).await?);
        let leaf = stream.peer().map(Leaf::from_der).transpose().map_err(io::Error::other)?;
        Ok((stream, leaf))
    }
}

/// TLS 1.3, and for TLS 1.2 only the suite that the portal speaks.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    let portal_suite = aws_lc_rs::cipher_suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384;
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites.retain(|suite| suite.tls13().is_some() || *suite == portal_suite);
    Arc::new(provider)
}

pub fn server_config(
    credentials: &Credentials,
    client_roots: &Roots,
    client_certificate: ClientCertificate,
) -> Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(Arc::new(Clients(client_roots.clone(), client_certificate)))
        .with_cert_resolver(Arc::new(credentials.clone()));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

pub fn client_config(roots: &Roots, credentials: Option<&Credentials>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        // rustls calls any verifier but its own dangerous. Ours makes the same checks, and one more.
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Servers(roots.clone())));
    let mut config = match credentials {
        Some(credentials) => builder.with_client_cert_resolver(Arc::new(credentials.clone())),
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// The mesh identity in the certificate that the peer proved to hold.
pub fn peer_identity(connection: &CommonState) -> Option<Identity> {
    Leaf::from_der(connection.peer_certificates()?.first()?).ok()?.identity
}

/// A gRPC channel to `address` (`host:port`) that accepts only `service` as the server. It connects
/// at first use, and again whenever the connection is lost.
pub fn channel(
    address: &str,
    service: Service,
    roots: &Roots,
    credentials: Option<&Credentials>,
) -> Result<Channel> {
    channel_pinging(Duration::from_secs(30), address, service, roots, credentials)
}

/// Like [`channel`]. While a call is open on a quiet connection, it checks every `interval` that
/// the server is still there.
pub fn channel_pinging(
    interval: Duration,
    address: &str,
    service: Service,
    roots: &Roots,
    credentials: Option<&Credentials>,
) -> Result<Channel> {
    let bad_address = || Error::BadAddress(address.to_owned());
    let name = ServerName::try_from(service.dns_name()).map_err(|_| bad_address())?;
    // The scheme is "http" because TLS is ours: tonic's own cannot swap certificates.
    let endpoint = Endpoint::from_shared(format!("http://{address}")).map_err(|_| bad_address())?;
    endpoint.uri().port().ok_or_else(bad_address)?;

    let mut config = client_config(roots, credentials)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    let connector = TlsConnector::from(Arc::new(config));
    let (address, roots) = (address.to_owned(), roots.clone());
    let connect = tower::service_fn(move |_: http::Uri| {
        let (connector, name, address) = (connector.clone(), name.clone(), address.clone());
        let watch = Watch::begin(&roots);
        async move {
            let tcp = TcpStream::connect(address).await?;
            tcp.set_nodelay(true)?;
            io::Result::Ok(TokioIo::new(watch.over(connector.connect(name, tcp).await?)))
        }
    });
    Ok(endpoint
        .connect_timeout(Duration::from_secs(5))
        .http2_keep_alive_interval(interval)
        .keep_alive_timeout(Duration::from_secs(10))
        .connect_with_connector_lazy(connect))
}
