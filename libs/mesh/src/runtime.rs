//! One process's place in the mesh, from start-up to shutdown.

use std::{convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use axum::{Extension, Router, middleware::from_fn_with_state};
use domain::{Identity, Service};
use metrics_exporter_prometheus::PrometheusHandle;
use pki::{
    Credentials, Roots,
    tls::{Acceptor, ClientCertificate},
};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::{JoinHandle, JoinSet},
};
use tokio_util::sync::CancellationToken;
use tonic::{server::NamedService, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    Channel, Config, LocalChannel, Peer, admin,
    audit::Trail,
    client::Propagate,
    config::{default_port, loopback},
    gauges::{Collector, Gauge},
    guard::{self, Guard},
    keeper::{Keeper, Renewed},
    listener,
    passport::Verifier,
    reflection,
    renewal::{self, await_valid, load_identity},
    replicas::{Dialer, Dns, Pace, Replicas},
    revocations::Revocations,
    telemetry::Telemetry,
    trust::Trust,
};

/// How long callers get to turn to other replicas before the listeners close.
const NOTICE: Duration = Duration::from_millis(250);
/// How long work in flight may take to finish at shutdown.
pub(crate) const GRACE: Duration = Duration::from_secs(10);
/// How long the last audit entries may take after that.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Supervises a service's listeners and background tasks together: when one fails, all stop, so
/// that a broken process never looks healthy.
pub struct Mesh {
    service: Service,
    config: Config,
    trust: Trust,
    /// How long after its expiry a peer's certificate still gets through the gRPC handshake.
    grace: Duration,
    credentials: Credentials,
    shutdown: CancellationToken,
    tasks: JoinSet<anyhow::Result<()>>,
    telemetry: Telemetry,
    metrics: PrometheusHandle,
    collectors: Vec<Collector>,
    revocations: Revocations,
    trail: Trail,
    /// Writes the trail. It outlasts the listeners, whose last calls it has to record.
    scribe: (JoinHandle<()>, CancellationToken),
    /// One for each gRPC listener.
    health: Vec<HealthReporter>,
}

/// The gRPC services of one listener.
#[derive(Default)]
pub struct Grpc {
    routes: Routes,
    names: Vec<&'static str>,
}

impl Grpc {
    #[must_use]
    pub fn with<S>(mut self, service: S) -> Self
    where
        S: tower::Service<http::Request<tonic::body::Body>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Response: axum::response::IntoResponse,
        S::Future: Send + 'static,
    {
        self.names.push(S::NAME);
        Self { routes: self.routes.add_service(service), names: self.names }
    }
}

impl Mesh {
    /// Installs telemetry and loads the service's certificate. Call it once in a process.
    pub fn start(service: Service, config: Config) -> anyhow::Result<Self> {
        let (mut mesh, keeper) = Self::start_as_authority(service, config, Duration::ZERO)?;
        let authority = mesh.channel(Service::SiteManager)?;
        let following = mesh.trust.clone().follow(authority.clone(), mesh.credentials.clone());
        mesh.spawn_endless("following trust", following);
        mesh.keep(keeper, move |own| renewal::ask(authority.clone(), own));
        Ok(mesh)
    }

    /// For the service that the others ask. It feeds [`Self::trust`] and renews its own certificate
    /// itself, and it lets peers whose certificates expired within `grace` ask for new ones.
    pub fn start_as_authority(
        service: Service,
        config: Config,
        grace: Duration,
    ) -> anyhow::Result<(Self, Keeper)> {
        let telemetry = Telemetry::install(service.name(), &config)?;
        let trust = Trust::load(&config.pki_dir).context("bad setting `mesh.pki_dir`")?;
        let keeper = load_identity(service, &config, trust.roots())?;
        let (trail, noted) = Trail::new(service);
        let finished = CancellationToken::new();
        let mut mesh = Self {
            service,
            config,
            trust,
            grace,
            credentials: keeper.credentials().clone(),
            shutdown: CancellationToken::new(),
            tasks: JoinSet::new(),
            telemetry,
            metrics: admin::install_metrics()?,
            collectors: Vec::new(),
            revocations: Revocations::new(),
            scribe: (tokio::spawn(trail.clone().write(noted, finished.clone())), finished),
            trail,
            health: Vec::new(),
        };
        mesh.spawn_endless("watching the roots", mesh.trust.clone().watch_file());
        let following = mesh.revocations.clone().follow(mesh.channel(Service::OrbiterAuth)?);
        mesh.spawn_endless("following revocations", following);
        Ok((mesh, keeper))
    }

    /// Reloads a certificate's files from now on, and renews it at `issuer` unless `mesh.renew` is off.
    pub fn keep<F>(&mut self, keeper: Keeper, issuer: impl Fn(Credentials) -> F + Send + 'static)
    where
        F: Future<Output = anyhow::Result<Renewed>> + Send + 'static,
    {
        if self.config.renew {
            self.spawn_endless("renewing a certificate", keeper.renew(issuer));
        } else {
            self.spawn_endless("reloading a certificate", keeper.reload());
        }
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    pub fn metrics(&self) -> &PrometheusHandle {
        &self.metrics
    }

    /// Adds what `read` gives to each scrape of `/metrics`.
    pub fn export<S, F>(
        &mut self,
        name: &'static str,
        state: S,
        read: impl Fn(S) -> F + Send + Sync + 'static,
    ) where
        S: Clone + Send + Sync + 'static,
        F: Future<Output = domain::Result<Vec<Gauge>>> + Send + 'static,
    {
        self.collectors
            .push(Collector { name, read: Arc::new(move || Box::pin(read(state.clone()))) });
    }

    pub fn revocations(&self) -> &Revocations {
        &self.revocations
    }

    /// It needs a sink before the service may run.
    pub fn trail(&self) -> &Trail {
        &self.trail
    }

    /// The internal CA's roots and revocations, kept fresh.
    pub fn roots(&self) -> &Roots {
        self.trust.roots()
    }

    /// This service's own certificate, kept fresh.
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    pub fn pki_file(&self, name: &str) -> PathBuf {
        self.config.pki_dir.join(name)
    }

    /// Cancelled when the service begins to stop.
    pub fn shutdown(&self) -> CancellationToken {
        self.shutdown.clone()
    }

    /// The other service need not be up yet.
    pub fn channel(&self, to: Service) -> anyhow::Result<Channel> {
        Ok(self.replicas(to)?.channel())
    }

    pub fn replicas(&self, of: Service) -> anyhow::Result<Replicas> {
        Replicas::discover(self.dialer(of), Dns, &self.config.peers.address(of))
            .with_context(|| format!("bad setting `mesh.peers.{}`", of.name().replace('-', "_")))
    }

    pub fn dialer(&self, service: Service) -> Dialer {
        let (roots, credentials) = (self.roots().clone(), self.credentials.clone());
        Dialer { service, roots, credentials, pace: Pace::default() }
    }

    /// Where this process serves the other services.
    pub fn address(&self) -> SocketAddr {
        self.config.listen.unwrap_or(loopback(default_port(self.service)))
    }

    /// Reaches handlers of this process as the service itself, with all the checks of a listener.
    pub fn local_channel(&self, grpc: Grpc) -> anyhow::Result<LocalChannel> {
        let identity = Some(Identity::Service(self.service));
        let own = Peer { address: loopback(0), certificate: None, identity };
        Ok(LocalChannel::new(self.guarded(grpc.routes)?.layer(Extension(own)), Propagate))
    }

    /// Runs a background task that is simply dropped at shutdown.
    pub fn spawn(
        &mut self,
        name: &'static str,
        task: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        let task = self.shutdown().run_until_cancelled_owned(task);
        self.spawn_graceful(name, async { task.await.unwrap_or(Ok(())) });
    }

    /// Like [`Self::spawn`], for a task that cannot fail.
    pub fn spawn_endless(
        &mut self,
        name: &'static str,
        task: impl Future<Output = Infallible> + Send + 'static,
    ) {
        self.spawn(name, async { match task.await {} });
    }

    /// Runs a background task that watches [`Self::shutdown`] itself, and is waited for.
    pub fn spawn_graceful(
        &mut self,
        name: &'static str,
        task: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        self.tasks.spawn(async move { task.await.with_context(|| format!("{name} failed")) });
    }

    /// Serves HTTPS at the address that the setting `key` gave. Each request carries a
    /// [`Peer`], and the router decides whom to admit.
    pub async fn listen_https(
        &mut self,
        key: &str,
        address: SocketAddr,
        tls: Acceptor,
        router: Router,
    ) -> anyhow::Result<()> {
        await_valid(tls.credentials()).await.with_context(|| format!("cannot serve `{key}`"))?;
        let served = listener::serve(bind(key, address).await?, tls, router, self.shutdown());
        self.spawn_graceful("a listener", async {
            served.await;
            Ok(())
        });
        Ok(())
    }

    /// Serves gRPC on a port beside the service's own, with health, reflection and the guard.
    pub async fn listen_grpc(
        &mut self,
        key: &str,
        address: SocketAddr,
        client_certificate: ClientCertificate,
        grpc: Grpc,
    ) -> anyhow::Result<()> {
        let (reporter, health) = tonic_health::server::health_reporter();
        for name in &grpc.names {
            reporter.set_service_status(name, ServingStatus::Serving).await;
        }
        self.health.push(reporter);
        let router =
            self.guarded(reflection::add_to(grpc.routes.add_service(health), grpc.names))?;
        let roots = self.roots().forgiving(self.grace);
        let tls = Acceptor::new(&self.credentials, &roots, client_certificate)?;
        self.listen_https(key, address, tls, router).await
    }

    fn guarded(&self, routes: Routes) -> anyhow::Result<Router> {
        ensure!(self.trail.has_sink(), "the service must not serve without an audit trail");
        let passports =
            Verifier::new(self.channel(Service::OrbiterAuth)?, self.revocations.clone());
        let guard = Arc::new(Guard::new(passports, self.trail.clone())?);
        Ok((routes.into_axum_router())
            .layer(from_fn_with_state(Arc::clone(&guard), Guard::authorize))
            .layer(from_fn_with_state(guard, guard::observe)))
    }

    /// Serves `grpc` to the other services until SIGINT or SIGTERM, or until a task fails.
    pub async fn run(mut self, grpc: Grpc) -> anyhow::Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let port = default_port(self.service);
        let address = self.address();
        self.listen_grpc("mesh.listen", address, ClientCertificate::Required, grpc).await?;
        // Bound last, so that an answer on it means that every other port is open.
        let admin = self.config.admin_listen.unwrap_or(loopback(port + 100));
        let admin = admin::serve(
            bind("mesh.admin_listen", admin).await?,
            self.metrics.clone(),
            self.collectors.clone(),
        );
        self.spawn("the admin listener", admin);
        tracing::info!(service = %self.service, %address, "serving");

        let outcome = tokio::select! {
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            Some(ended) = self.tasks.join_next() => match ended {
                Ok(Ok(())) => Err(anyhow!("a background task ended early")),
                Ok(Err(error)) => Err(error),
                Err(panic) => Err(panic.into()),
            },
        };
        tracing::info!("stopping");
        for listener in &self.health {
            listener.set_service_status("", ServingStatus::NotServing).await;
        }
        tokio::time::sleep(NOTICE).await;
        self.shutdown.cancel();
        let drained = async { while self.tasks.join_next().await.is_some() {} };
        if tokio::time::timeout(GRACE, drained).await.is_err() {
            tracing::warn!("stopped with work still in flight");
        }
        let (scribe, finished) = self.scribe;
        finished.cancel();
        if tokio::time::timeout(LAST_WORDS, scribe).await.is_err() {
            tracing::warn!("stopped with audit entries unwritten");
        }
        self.telemetry.flush().await;
        outcome
    }
}

pub(crate) async fn bind(key: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bound = TcpListener::bind(address).await;
    bound.with_context(|| format!("bad setting `{key}`: cannot listen on {address}"))
}
