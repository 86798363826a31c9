//! The accept loop behind every TLS port.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::Router;
use domain::{ClientName, Identity, time};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
    service::TowerToHyperService,
};
use pki::{Leaf, tls::Acceptor};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use crate::client::MAX_CALL_TIME;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// hyper would wait for ever for a first byte, and some listeners are open to anyone.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The passport of someone who is a member of many projects lists them all.
const MAX_HEADER_BYTES: u32 = 256 << 10;
/// Several times a stream's, so that an agent's stalled terminals do not hold up its heartbeats.
const CONNECTION_WINDOW: u32 = 16 << 20;
/// So small that all of an agent's terminals and tunnels together cannot fill the connection's.
const AGENT_STREAM_WINDOW: u32 = 64 << 10;

/// The other end of a connection. Every request has one in its extensions.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    /// What it proved to hold under the listener's roots. Where certificates are renewed, that
    /// may be one that has lately expired.
    pub certificate: Option<Arc<Leaf>>,
    /// The mesh identity in that certificate, unless it has expired.
    pub identity: Option<Identity>,
}

impl Peer {
    pub fn new(address: SocketAddr, certificate: Option<Leaf>) -> Self {
        let valid = certificate.as_ref().filter(|leaf| !leaf.has_expired());
        let identity = valid.and_then(|leaf| leaf.identity.clone());
        Self { address, certificate: certificate.map(Arc::new), identity }
    }

    pub fn is_among(&self, clients: &[ClientName]) -> bool {
        matches!(&self.identity, Some(Identity::Client(name)) if clients.contains(name))
    }

    pub fn source_address(&self) -> String {
        self.address.ip().to_canonical().to_string()
    }

    /// How long its connection may take new requests.
    fn time_left(&self) -> Duration {
        let Some(leaf) = &self.certificate else { return Duration::MAX };
        (leaf.not_after - time::now()).to_std().unwrap_or(HANDSHAKE_TIMEOUT)
    }
}

/// Serves until shutdown, then lets the requests in flight finish.
pub(crate) async fn serve(
    listener: TcpListener,
    acceptor: Acceptor,
    router: Router,
    shutdown: CancellationToken,
) {
    let connections = TaskTracker::new();
    while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((tcp, address)) => {
                let served =
                    connection(tcp, address, acceptor.clone(), router.clone(), shutdown.clone());
                connections.spawn(async move {
                    if let Err(error) = served.await {
                        tracing::debug!(%address, %error, "a connection failed");
                    }
                });
            }
            // Usually too many open files, which passes as connections close.
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn connection(
    tcp: TcpStream,
    address: SocketAddr,
    acceptor: Acceptor,
    router: Router,
    shutdown: CancellationToken,
) -> Result<(), tower::BoxError> {
    tcp.set_nodelay(true)?;
    // Boxed, so that the handshake's buffers do not stay for the life of the connection.
    let (stream, certificate) =
        timeout(HANDSHAKE_TIMEOUT, Box::pin(acceptor.accept(tcp))).await??;
    let peer = Peer::new(address, certificate);
    let time_left = peer.time_left();
    let is_agent = matches!(peer.identity, Some(Identity::Node(_)));
    let has_asked = Arc::new(AtomicBool::new(false));
    let asking = Arc::clone(&has_asked);
    let welcome = async {
        sleep(time_left.min(FIRST_REQUEST_TIMEOUT)).await;
        if has_asked.load(Relaxed) {
            sleep(time_left.saturating_sub(FIRST_REQUEST_TIMEOUT)).await;
        }
    };
    let service = router.map_request(move |mut request: http::Request<_>| {
        asking.store(true, Relaxed);
        request.extensions_mut().insert(peer.clone());
        request
    });

    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new());
    http.http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(1024)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .initial_stream_window_size(is_agent.then_some(AGENT_STREAM_WINDOW))
        .max_header_list_size(MAX_HEADER_BYTES)
        .keep_alive_interval(Duration::from_secs(60));
    let service = TowerToHyperService::new(service);
    let served = http.serve_connection_with_upgrades(TokioIo::new(stream), service);
    tokio::pin!(served);
    tokio::select! {
        ended = served.as_mut() => return ended,
        () = shutdown.cancelled() => {}
        () = welcome => {}
    }
    served.as_mut().graceful_shutdown();
    timeout(MAX_CALL_TIME, served).await?
}
