//! TLS settings. Resumption is off throughout, because a resumed session would keep showing the
//! certificate from before a renewal.

use std::{io, sync::Arc, time::Duration};

use domain::{Identity, Service};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, CommonState, ServerConfig,
    client::Resumption,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::ServerName,
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::{Credentials, Error, Leaf, Result, Roots};

/// Whether a handshake needs a client certificate. One that is shown is always verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientCertificate {
    Required,
    Optional,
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
    let verifier = WebPkiClientVerifier::builder_with_provider(client_roots.0.clone(), provider());
    let verifier = match client_certificate {
        ClientCertificate::Required => verifier,
        ClientCertificate::Optional => verifier.allow_unauthenticated(),
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier.build().map_err(|_| Error::BadCertificate)?)
        .with_cert_resolver(Arc::new(credentials.clone()));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

pub fn client_config(roots: &Roots, credentials: Option<&Credentials>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots.0.clone());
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
    let address = address.to_owned();
    let connect = tower::service_fn(move |_: http::Uri| {
        let (connector, name, address) = (connector.clone(), name.clone(), address.clone());
        async move {
            let tcp = TcpStream::connect(address).await?;
            tcp.set_nodelay(true)?;
            io::Result::Ok(TokioIo::new(connector.connect(name, tcp).await?))
        }
    });
    Ok(endpoint
        .connect_timeout(Duration::from_secs(5))
        .http2_keep_alive_interval(interval)
        .keep_alive_timeout(Duration::from_secs(10))
        .connect_with_connector_lazy(connect))
}
