//! The least of an HTTP/1.1 client. The load shares its cores with the server, so whatever it
//! spends is taken from the figure.

use std::{net::SocketAddr, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::site::Site;

const MAX_HEADERS: usize = 32;

#[derive(Clone)]
pub struct Server {
    pub address: SocketAddr,
    tls: Option<TlsConnector>,
}

impl Server {
    pub fn plain(address: SocketAddr) -> Self {
        Self { address, tls: None }
    }

    /// The site's API, reached with the portal's certificate.
    pub fn edge_of(site: &Site) -> Result<Self> {
        let manifest = &site.manifest;
        let tls = connector(site, &manifest.cert, &manifest.key)?;
        Ok(Self { address: manifest.api.trim_start_matches("https://").parse()?, tls: Some(tls) })
    }

    async fn dial(&self) -> Result<Box<dyn Stream>> {
        let tcp = TcpStream::connect(self.address).await?;
        tcp.set_nodelay(true)?;
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.connect(self.address.ip().into(), tcp).await?),
            None => Box::new(tcp),
        })
    }
}

/// Trusts the site's CA, and shows these files of its directory.
pub fn connector(site: &Site, certificate: &Path, key: &Path) -> Result<TlsConnector> {
    let certificates = |file| -> Result<Vec<_>> {
        Ok(CertificateDer::pem_file_iter(site.dir.join(file))?.collect::<Result<_, _>>()?)
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(site.manifest.ca.as_path())?);
    let key = PrivateKeyDer::from_pem_file(site.dir.join(key))?;
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(certificates(certificate)?, key)?;
    Ok(Arc::new(config).into())
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Kept alive for as long as the server allows, and then dialled again.
pub struct Connection {
    server: Server,
    stream: Option<Box<dyn Stream>>,
    buffer: Vec<u8>,
}

impl Connection {
    pub fn new(server: Server) -> Self {
        Self { server, stream: None, buffer: Vec::with_capacity(16 * 1024) }
    }

    /// Sends a whole request, and returns the reply's status and body.
    pub async fn exchange(&mut self, request: &[u8]) -> Result<(u16, &str)> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => self.server.dial().await?,
        };
        stream.write_all(request).await?;
        stream.flush().await?;
        self.buffer.clear();
        let head = loop {
            ensure!(stream.read_buf(&mut self.buffer).await? > 0, "the server hung up");
            match Head::parse(&self.buffer)? {
                Some(head) if self.buffer.len() >= head.length + head.body_length => break head,
                _ => {}
            }
        };
        self.stream = head.keep_alive.then_some(stream);
        Ok((head.status, str::from_utf8(&self.buffer[head.length..])?))
    }
}

struct Head {
    status: u16,
    length: usize,
    body_length: usize,
    keep_alive: bool,
}

impl Head {
    /// `None` until all of it has arrived.
    fn parse(received: &[u8]) -> Result<Option<Self>> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut reply = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(length) = reply.parse(received)? else { return Ok(None) };
        let header = |name: &str| {
            let header = reply.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name))?;
            str::from_utf8(header.value).ok()
        };
        Ok(Some(Self {
            status: reply.code.context("the reply has no status")?,
            length,
            body_length: header("content-length").context("the reply has no length")?.parse()?,
            keep_alive: header("connection").is_none_or(|it| !it.eq_ignore_ascii_case("close")),
        }))
    }
}
