//! TLS. The portal's demands a client certificate, and follows its files as they are replaced.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::PortalTls;

pub struct Tls {
    /// The files to follow, and what they held when `acceptor` was made.
    followed: Option<(PortalTls, Contents)>,
    acceptor: TlsAcceptor,
}

#[derive(PartialEq)]
struct Contents {
    cert: Vec<u8>,
    key: Vec<u8>,
    ca: Vec<u8>,
}

impl Tls {
    pub fn load(files: PortalTls) -> anyhow::Result<Self> {
        let used = Contents::read(&files)?;
        Ok(Self { acceptor: used.acceptor()?, followed: Some((files, used)) })
    }

    /// Asks for no client certificate. The file holds both the certificate and its key.
    pub fn for_anyone(path: &Path) -> anyhow::Result<Self> {
        let load = || -> anyhow::Result<ServerConfig> {
            let chain = vec![CertificateDer::from_pem_file(path)?];
            let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
            Ok(ServerConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, PrivateKeyDer::from_pem_file(path)?)?)
        };
        let config = load().with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Self { acceptor: TlsAcceptor::from(Arc::new(config)), followed: None })
    }

    /// For the next connection. While the files are unusable, as between the replacing of a key and
    /// of its certificate, the old ones serve.
    pub fn acceptor(&mut self) -> TlsAcceptor {
        if let Err(error) = self.reload() {
            tracing::warn!("keeping the portal's certificate: {error:#}");
        }
        self.acceptor.clone()
    }

    fn reload(&mut self) -> anyhow::Result<()> {
        let Some((files, used)) = &mut self.followed else { return Ok(()) };
        let present = Contents::read(files)?;
        if present != *used {
            self.acceptor = present.acceptor()?;
            *used = present;
        }
        Ok(())
    }
}

impl Contents {
    fn read(files: &PortalTls) -> anyhow::Result<Self> {
        Ok(Self {
            cert: fs::read(&files.cert).context("portal_tls.cert")?,
            key: fs::read(&files.key).context("portal_tls.key")?,
            ca: fs::read(&files.ca).context("portal_tls.ca")?,
        })
    }

    fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        let certificates = |pem| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
        let chain = certificates(&self.cert).context("portal_tls.cert")?;
        let key = PrivateKeyDer::from_pem_slice(&self.key).context("portal_tls.key")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&self.ca).context("portal_tls.ca")?);

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .context("portal_tls.ca")?;
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain, key)
            .context("portal_tls")?;
        Ok(TlsAcceptor::from(Arc::new(config)))
    }
}
