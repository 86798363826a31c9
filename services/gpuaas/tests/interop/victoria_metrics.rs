//! orbiter-metering's queries, on VictoriaMetrics. Its own tests run the same suite on Prometheus.

#[path = "../../../orbiter-metering/tests/metering/activity/suite/mod.rs"]
mod suite;

use crate::{
    daemon::{Daemon, Scratch},
    support,
};

struct Server {
    url: String,
    daemon: Daemon,
    scratch: Scratch,
}

impl Server {
    async fn start() -> Self {
        let mut scratch = Scratch::new();
        let address = format!("127.0.0.1:{}", scratch.port());
        // The suite's samples are years old. All that bears on a query is left at its default.
        let arguments = format!(
            "-httpListenAddr={address} -storageDataPath=data -retentionPeriod=100y \
             -memory.allowedBytes=256MB"
        );
        let daemon = Daemon::start("victoria-metrics", &scratch, &arguments).await;
        let server = Self { url: format!("http://{address}"), daemon, scratch };
        server.daemon.ready(|| server.get("/health")).await;
        server
    }

    fn url(&self) -> &str {
        &self.url
    }

    /// A write shows only once it has left the server's buffers.
    async fn flush(&self) {
        self.get("/internal/force_flush").await.unwrap();
    }

    async fn get(&self, path: &str) -> anyhow::Result<()> {
        self.scratch.https().get(format!("{}{path}", self.url)).send().await?.error_for_status()?;
        Ok(())
    }
}
