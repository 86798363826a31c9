//! Measured use and GPU metrics, on a real Prometheus.

mod settings;
mod suite;

use devstack::testing::{self, PrometheusServer};

use crate::support;

struct Server(PrometheusServer);

impl Server {
    async fn start() -> Self {
        Self(testing::prometheus("").await)
    }

    fn url(&self) -> &str {
        self.0.url()
    }

    /// Prometheus shows a write at once.
    async fn flush(&self) {}
}
