//! Quota, usage, rate cards and the bill.
//!
//! Quota is reserved by baremetal-manager before it accepts an order. Usage comes from lease
//! records, which follow the nodes' events; a bill is those records cut at each change of rate.
//! Nothing here drives a device, so there is no control loop.

mod api;
mod config;
mod invoice;
mod model;
mod store;

use domain::Service;
use mesh::{Grpc, Mesh};
use proto::{
    events::v1::event_service_server::EventServiceServer,
    metering::v1::{
        quota_service_server::QuotaServiceServer, rate_service_server::RateServiceServer,
        usage_service_server::UsageServiceServer,
    },
};

pub use api::Api;
pub use config::Config;

/// Runs the service until it is told to stop.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    let mut mesh = Mesh::start(Service::OrbiterMetering, config.mesh)?;
    let api = Api::connect(&config.database).await?;
    ::store::audit::start(&mut mesh, &api.db)?;
    let grpc = Grpc::default()
        .with(QuotaServiceServer::new(api.clone()))
        .with(UsageServiceServer::new(api.clone()))
        .with(RateServiceServer::new(api.clone()))
        .with(EventServiceServer::new(api));
    mesh.run(grpc).await
}
