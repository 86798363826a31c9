//! Replicas that say who they are, and what may stand between them and a caller.

use std::{io, net::SocketAddr, sync::Arc};

use domain::Service;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use mesh::replicas::{Dialer, Pace, Resolver};
use parking_lot::Mutex;
use pki::{Credentials, Roots, tls::ClientCertificate};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_rustls::TlsAcceptor;
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};

const SERVICE: Service = Service::OrbiterMetering;

pub struct Fleet {
    roots: Roots,
    credentials: Credentials,
}

pub struct Replica {
    pub address: SocketAddr,
    health: HealthReporter,
}

impl Fleet {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        pki::init(dir.path(), &["127.0.0.1".to_owned()]).unwrap();
        let read = |name: &str| pki::files::read(&dir.path().join(name)).unwrap();
        let (chain, key) = (read(&format!("{SERVICE}.pem")), read(&format!("{SERVICE}.key")));
        let credentials = Credentials::from_pem(&chain, &key).unwrap();
        Self { roots: Roots::from_pem(&read("ca.pem")).unwrap(), credentials }
    }

    pub fn dialer(&self, pace: Pace) -> Dialer {
        let (roots, credentials) = (self.roots.clone(), self.credentials.clone());
        Dialer { service: SERVICE, roots, credentials, pace }
    }

    /// Answers any call but for its health with `name`, in the header `replica`.
    pub async fn replica(&self, name: &'static str) -> Replica {
        let (health, service) = tonic_health::server::health_reporter();
        let router = Routes::new(service).into_axum_router();
        let router = router.fallback(async move || [("replica", name)]);
        let tls =
            pki::tls::server_config(&self.credentials, &self.roots, ClientCertificate::Required);
        let acceptor = TlsAcceptor::from(tls.unwrap());
        let address = listen(move |tcp| {
            let (handshake, service) = (acceptor.accept(tcp), router.clone());
            async move {
                let Ok(tls) = handshake.await else { return };
                let _ = auto::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(tls), TowerToHyperService::new(service))
                    .await;
            }
        });
        Replica { address: address.await, health }
    }
}

impl Replica {
    pub async fn report(&self, status: ServingStatus) {
        self.health.set_service_status("", status).await;
    }
}

/// A name server whose one answer can change. `None` is an outage.
#[derive(Clone, Default)]
pub struct Names(Arc<Mutex<(Option<Vec<SocketAddr>>, usize)>>);

impl Names {
    pub fn answer(&self, addresses: Option<&[SocketAddr]>) {
        *self.0.lock() = (addresses.map(<[_]>::to_vec), 0);
    }

    /// Since the answer last changed.
    pub fn queries(&self) -> usize {
        self.0.lock().1
    }
}

impl Resolver for Names {
    async fn resolve(&self, _: &str) -> io::Result<Vec<SocketAddr>> {
        let (answer, queries) = &mut *self.0.lock();
        *queries += 1;
        answer.clone().ok_or_else(|| io::ErrorKind::TimedOut.into())
    }
}

/// A virtual address, which ties each connection to the target of the moment. Without a target it
/// drops all traffic, and closes nothing.
pub struct Proxy {
    pub address: SocketAddr,
    pub target: watch::Sender<Option<SocketAddr>>,
}

impl Proxy {
    pub async fn to(first: SocketAddr) -> Self {
        let (target, targets) = watch::channel(Some(first));
        let address = listen(move |mut inbound| {
            let mut targets = targets.clone();
            async move {
                let Ok(Some(target)) = targets.wait_for(Option::is_some).await.map(|it| *it) else {
                    return;
                };
                let mut outbound = TcpStream::connect(target).await.unwrap();
                outbound.set_nodelay(true).unwrap();
                tokio::select! {
                    _ = copy_bidirectional(&mut inbound, &mut outbound) => return,
                    _ = targets.wait_for(Option::is_none) => {}
                }
                std::future::pending().await
            }
        });
        Self { address: address.await, target }
    }
}

async fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            tcp.set_nodelay(true).unwrap();
            tokio::spawn(serve(tcp));
        }
    });
    address
}
