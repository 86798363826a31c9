//! A web server that is no member of the mesh, but logs, listens and stops like one.

use std::net::SocketAddr;

use axum::Router;
use pki::tls::Acceptor;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Config, listener,
    runtime::{GRACE, bind},
    telemetry::Telemetry,
};

pub struct Standalone(Telemetry);

impl Standalone {
    /// Installs telemetry, which is all that `config` is read for. Call it once in a process.
    pub fn start(name: &'static str, config: &Config) -> anyhow::Result<Self> {
        Telemetry::install(name, config).map(Self)
    }

    /// Serves at the address that the setting `key` gave, until SIGINT or SIGTERM.
    pub async fn run(
        self,
        key: &str,
        address: SocketAddr,
        tls: Option<Acceptor>,
        router: Router,
    ) -> anyhow::Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let (socket, shutdown) = (bind(key, address).await?, CancellationToken::new());
        let stopping = shutdown.clone();
        let mut serving = Box::pin(async move {
            let Some(tls) = tls else {
                let plain = axum::serve(socket, router);
                return plain.with_graceful_shutdown(stopping.cancelled_owned()).await;
            };
            listener::serve(socket, tls, router, stopping).await;
            Ok(())
        });
        tracing::info!(%address, "serving");
        tokio::select! {
            ended = &mut serving => return Ok(ended?),
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        shutdown.cancel();
        if timeout(GRACE, serving).await.is_err() {
            tracing::warn!("stopped with work still in flight");
        }
        self.0.flush().await;
        Ok(())
    }
}
