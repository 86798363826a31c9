//! The accept loop behind every TLS port.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use domain::Identity;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
    service::TowerToHyperService,
};
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The passport of someone who is a member of many projects lists them all.
const MAX_HEADER_BYTES: u32 = 256 << 10;

/// The other end of a connection. Every request has one in its extensions.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    /// Whether it proved to hold a certificate under the listener's roots.
    pub certified: bool,
    /// The mesh identity in that certificate.
    pub identity: Option<Identity>,
}

/// Serves until shutdown, then lets the requests in flight finish.
pub(crate) async fn serve(
    listener: TcpListener,
    tls: Arc<ServerConfig>,
    router: Router,
    shutdown: CancellationToken,
) {
    let acceptor = TlsAcceptor::from(tls);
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
                tokio::time::sleep(Duration::from_millis(100)).await;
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
    acceptor: TlsAcceptor,
    router: Router,
    shutdown: CancellationToken,
) -> Result<(), tower::BoxError> {
    tcp.set_nodelay(true)?;
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(tcp)).await??;
    let (_, session) = stream.get_ref();
    let peer = Peer {
        address,
        certified: session.peer_certificates().is_some(),
        identity: pki::tls::peer_identity(session),
    };
    let service = router.map_request(move |mut request: http::Request<_>| {
        request.extensions_mut().insert(peer.clone());
        request
    });

    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new());
    http.http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(1024)
        .max_header_list_size(MAX_HEADER_BYTES)
        .keep_alive_interval(Duration::from_secs(60));
    let served = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
    tokio::pin!(served);
    if let Some(ended) = shutdown.run_until_cancelled(served.as_mut()).await {
        return ended;
    }
    served.as_mut().graceful_shutdown();
    served.await
}
