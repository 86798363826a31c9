//! Quota, usage, rate cards and the ledger.
//!
//! Quota is reserved before an order is accepted. Other services' events become usage records, and
//! a bill is those records cut at each change of rate. Closing a month posts its bill to the ledger;
//! what is learnt later is billed again, and only the difference is posted. Nothing here drives a
//! device, so there is no control loop.

mod accounting;
mod api;
mod config;
mod drivers;
mod export;
mod model;
pub mod recovery;
mod rollup;
mod store;

use domain::Service;
use mesh::{Grpc, Mesh};
use proto::metering::v1::promql_service_server::PromqlServiceServer;
use proto::{
    events::v1::event_service_server::EventServiceServer,
    metering::v1::{
        activity_service_server::ActivityServiceServer, budget_service_server::BudgetServiceServer,
        ledger_service_server::LedgerServiceServer, quota_service_server::QuotaServiceServer,
        rate_service_server::RateServiceServer, statement_service_server::StatementServiceServer,
        usage_service_server::UsageServiceServer,
    },
};

pub use api::{ActivityApi, Api, PromqlApi};
pub use config::{BillingConfig, Config};
pub use drivers::prometheus::PrometheusConfig;
pub use rollup::Rollup;

pub use crate::store::MIGRATIONS;

/// What reads input that nobody vouches for. The fuzz targets drive it.
pub mod parsers {
    pub use crate::{
        drivers::prometheus::{Matrix, gpu_values},
        model::{
            activity::{steps::Steps, track::Reading},
            slurm::Job,
        },
    };
}

/// Runs the service until it is told to stop.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    config.validate()?;
    let mut mesh = Mesh::start(Service::OrbiterMetering, config.mesh)?;
    let api = Api::connect(&config.database).await?.with_billing(config.billing);
    ::store::hold::watch(&mut mesh, &api.db);
    ::store::audit::start(&mut mesh, &api.db)?;
    ::store::outbox::start(&mut mesh, &api.db, store::events::CONSUMERS)?;
    mesh.spawn_endless("keeping the books", api.clone().sweep());
    if let Some(prometheus) = &config.prometheus {
        mesh.spawn_endless("rolling up measured use", Rollup::new(&api, prometheus)?.run());
    }
    let promql = PromqlApi::new(&api, config.prometheus.as_ref())?;
    mesh.spawn_endless("watching what is scraped", promql.clone().watch());
    let grpc = Grpc::default()
        .with(PromqlServiceServer::new(promql))
        .with(ActivityServiceServer::new(ActivityApi::new(&api, config.prometheus.as_ref())?))
        .with(BudgetServiceServer::new(api.clone()))
        .with(LedgerServiceServer::new(api.clone()))
        .with(StatementServiceServer::new(api.clone()))
        .with(QuotaServiceServer::new(api.clone()))
        .with(UsageServiceServer::new(api.clone()))
        .with(RateServiceServer::new(api.clone()))
        .with(EventServiceServer::new(api));
    mesh.run(grpc).await
}
