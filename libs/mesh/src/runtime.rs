//! One process's place in the mesh, from start-up to shutdown.

use std::{convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use axum::{Router, middleware::from_fn_with_state};
use domain::{Identity, Service};
use metrics_exporter_prometheus::PrometheusHandle;
use pki::{Credentials, Key, Roots, tls::ClientCertificate};
use rustls::ServerConfig;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::{JoinHandle, JoinSet},
};
use tokio_util::sync::CancellationToken;
use tonic::{server::NamedService, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    Channel, Config, admin,
    audit::Trail,
    client::Propagate,
    config::{default_port, loopback},
    guard::{self, Guard},
    listener,
    passport::Verifier,
    renewal::Renewal,
    replicas::{Dialer, Dns, Pace, Replicas},
    revocations::Revocations,
    telemetry::Telemetry,
};

/// How long callers get to turn to other replicas before the listeners close.
const NOTICE: Duration = Duration::from_millis(250);
/// How long work in flight may take to finish at shutdown.
const GRACE: Duration = Duration::from_secs(10);
/// How long the last audit entries may take after that.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Supervises a service's listeners and background tasks together: when one fails, all stop, so
/// that a broken process never looks healthy.
pub struct Mesh {
    service: Service,
    config: Config,
    roots: Roots,
    credentials: Credentials,
    shutdown: CancellationToken,
    tasks: JoinSet<anyhow::Result<()>>,
    telemetry: Telemetry,
    metrics: PrometheusHandle,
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
        let telemetry = Telemetry::install(service, &config)?;
        let (roots, credentials, key) =
            load_identity(service, &config).context("bad setting `mesh.pki_dir`")?;
        let (trail, noted) = Trail::new(service);
        let finished = CancellationToken::new();
        let mut mesh = Self {
            service,
            config,
            roots,
            credentials,
            shutdown: CancellationToken::new(),
            tasks: JoinSet::new(),
            telemetry,
            metrics: admin::install_metrics()?,
            revocations: Revocations::new(),
            scribe: (tokio::spawn(trail.clone().write(noted, finished.clone())), finished),
            trail,
            health: Vec::new(),
        };
        let renewal = Renewal {
            credentials: mesh.credentials.clone(),
            key,
            certificate_path: mesh.pki_file(&format!("{service}.pem")),
            site_manager: mesh.channel(Service::SiteManager)?,
        };
        mesh.spawn("certificate renewal", renewal.run());
        let following = mesh.revocations.clone().follow(mesh.channel(Service::OrbiterAuth)?);
        mesh.spawn("following revocations", async { match following.await {} });
        Ok(mesh)
    }

    pub fn revocations(&self) -> &Revocations {
        &self.revocations
    }

    /// It needs a sink before the service may run.
    pub fn trail(&self) -> &Trail {
        &self.trail
    }

    /// The internal CA's roots.
    pub fn roots(&self) -> &Roots {
        &self.roots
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
        let address = self.config.peers.address(to);
        let (roots, credentials) = (self.roots.clone(), self.credentials.clone());
        let dialer = Dialer { service: to, roots, credentials, pace: Pace::default() };
        let channel = Replicas::discover(dialer, Dns, &address)
            .with_context(|| format!("bad setting `mesh.peers.{}`", to.name().replace('-', "_")))?;
        Ok(Channel::new(channel, Propagate))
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

    /// Runs a background task that watches [`Self::shutdown`] itself, and is waited for.
    pub fn spawn_graceful(
        &mut self,
        name: &'static str,
        task: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        self.tasks.spawn(async move { task.await.with_context(|| format!("{name} failed")) });
    }

    /// Serves HTTPS at the address that the setting `key` gave. Each request carries a
    /// [`Peer`](crate::Peer), and the router decides whom to admit.
    pub async fn listen_https(
        &mut self,
        key: &str,
        address: SocketAddr,
        tls: Arc<ServerConfig>,
        router: Router,
    ) -> anyhow::Result<()> {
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
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name("grpc.health.v1.Health");
            grpc.names.iter().fold(builder, |builder, &name| builder.with_service_name(name))
        };
        let (current, older) = (reflection().build_v1()?, reflection().build_v1alpha()?);

        ensure!(self.trail.has_sink(), "the service must not serve without an audit trail");
        let passports =
            Verifier::new(self.channel(Service::OrbiterAuth)?, self.revocations.clone());
        let guard = Arc::new(Guard::new(passports, self.trail.clone())?);
        let router = (grpc.routes.add_service(health).add_service(current).add_service(older))
            .into_axum_router()
            .layer(from_fn_with_state(Arc::clone(&guard), Guard::authorize))
            .layer(from_fn_with_state(guard, guard::observe));
        let tls = pki::tls::server_config(&self.credentials, &self.roots, client_certificate)?;
        self.listen_https(key, address, tls, router).await
    }

    /// Serves `grpc` to the other services until SIGINT or SIGTERM, or until a task fails.
    pub async fn run(mut self, grpc: Grpc) -> anyhow::Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let port = default_port(self.service);
        let address = self.config.listen.unwrap_or(loopback(port));
        self.listen_grpc("mesh.listen", address, ClientCertificate::Required, grpc).await?;
        // Bound last, so that an answer on it means that every other port is open.
        let admin = self.config.admin_listen.unwrap_or(loopback(port + 100));
        let admin = admin::serve(bind("mesh.admin_listen", admin).await?, self.metrics.clone());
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

fn load_identity(service: Service, config: &Config) -> anyhow::Result<(Roots, Credentials, Key)> {
    let read = |name: &str| pki::files::read(&config.pki_dir.join(name));
    let roots = Roots::from_pem(&read("ca.pem")?).context("ca.pem")?;
    let key = read(&format!("{service}.key"))?;
    let credentials = Credentials::from_pem(&read(&format!("{service}.pem"))?, &key)
        .with_context(|| format!("{service}.pem and {service}.key"))?;
    let leaf = credentials.leaf()?;
    ensure!(
        leaf.identity == Some(Identity::Service(service)),
        "{service}.pem is not the certificate of {service}"
    );
    ensure!(leaf.not_after > domain::time::now(), "{service}.pem expired at {}", leaf.not_after);
    Ok((roots, credentials, Key::from_pem(&key)?))
}

async fn bind(key: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bound = TcpListener::bind(address).await;
    bound.with_context(|| format!("bad setting `{key}`: cannot listen on {address}"))
}
