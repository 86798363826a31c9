//! The routes that show what was measured.

mod gpu_metrics;
mod measured;

use std::sync::Arc;

use domain::{Error, Result};
use mesh::{Reply, UserCall};
use proto::metering::v1::{self as api, activity_service_server::ActivityService};
use store::Postgres;
use tonic::{Request, Response};

use super::Api;
use crate::drivers::prometheus::{Prometheus, PrometheusConfig};

/// Implements `ActivityService`.
#[derive(Clone)]
pub struct ActivityApi {
    db: Postgres,
    /// Not the rollup's, whose circuit breaker a caller's heavy queries must not open.
    prometheus: Option<Arc<Prometheus>>,
}

impl ActivityApi {
    pub fn new(api: &Api, config: Option<&PrometheusConfig>) -> anyhow::Result<Self> {
        let prometheus = config.map(Prometheus::new).transpose()?.map(Arc::new);
        Ok(Self { db: api.db.clone(), prometheus })
    }

    fn measuring(&self) -> Result<&Prometheus> {
        let off = || Error::conflict("measuring is off: this site has no Prometheus");
        self.prometheus.as_deref().ok_or_else(off)
    }
}

#[tonic::async_trait]
impl ActivityService for ActivityApi {
    async fn list_measured_use(
        &self,
        request: Request<api::ListMeasuredUseRequest>,
    ) -> Reply<api::ListMeasuredUseResponse> {
        let (call, request) = UserCall::split(request)?;
        Ok(Response::new(self.measured_use(&call.grant, request).await?))
    }

    async fn list_discrepancies(
        &self,
        request: Request<api::ListDiscrepanciesRequest>,
    ) -> Reply<api::ListDiscrepanciesResponse> {
        let (call, request) = UserCall::split(request)?;
        Ok(Response::new(self.discrepancies(&call.grant, request).await?))
    }

    async fn get_gpu_metrics(
        &self,
        request: Request<api::GetGpuMetricsRequest>,
    ) -> Reply<api::GpuMetrics> {
        let (call, request) = UserCall::split(request)?;
        Ok(Response::new(self.gpu_metrics(&call.grant, request).await?))
    }
}
