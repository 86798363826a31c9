//! Onboarding, on the control loop.

mod build;
mod teardown;

use std::{convert::Infallible, time::Duration};

use domain::{Result, Service};
use mesh::{Channel, Mesh, retry::Policy};
use proto::{
    metering::v1::quota_service_client::QuotaServiceClient,
    network::v1::network_service_client::NetworkServiceClient,
    storage::v1::storage_service_client::StorageServiceClient,
};
use reconcile::{Outcome, Step, Workflow};
use store::Postgres;

use crate::{
    config,
    model::{Phase, Tenant},
};

/// Short, because the services that we call hold each call while their work settles.
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Onboarding {
    network: NetworkServiceClient<Channel>,
    storage: StorageServiceClient<Channel>,
    quota: QuotaServiceClient<Channel>,
    deadline: Duration,
}

impl Onboarding {
    pub(crate) fn new(mesh: &Mesh, config: config::Onboarding) -> anyhow::Result<Self> {
        Ok(Self {
            network: NetworkServiceClient::new(mesh.channel(Service::NetworkManager)?),
            storage: StorageServiceClient::new(mesh.channel(Service::StoragePlugin)?),
            quota: QuotaServiceClient::new(mesh.channel(Service::OrbiterMetering)?),
            deadline: config.deadline,
        })
    }
}

impl Workflow for Onboarding {
    type Resource = Tenant;
    type Database = Postgres;
    type Effect = Infallible;

    const RETRY: Policy = Policy::ONBOARDING;

    async fn step(&self, tenant: &mut Tenant, _: &mut Step<Infallible>) -> Result<Outcome> {
        match tenant.phase {
            Phase::CreatingNetwork => self.create_network(tenant).await,
            Phase::CreatingDirectory => self.create_directory(tenant).await,
            Phase::OpeningAccount => self.open_account(tenant).await,
            Phase::DiscardingAccount => self.discard_account(tenant).await,
            Phase::RemovingDirectory => self.remove_directory(tenant).await,
            Phase::RemovingNetwork => self.remove_network(tenant).await,
            Phase::Active | Phase::Failed => Ok(Outcome::Done),
        }
    }

    fn deadline(&self, tenant: &Tenant) -> Option<Duration> {
        tenant.phase.is_building().then_some(self.deadline)
    }

    /// The whole teardown runs however far the onboarding came: undoing what was never made is
    /// harmless, and a call whose reply was lost may have made it.
    fn fail(&self, tenant: &mut Tenant, reason: String, _: &mut Step<Infallible>) {
        if tenant.phase.is_building() {
            tenant.failure = Some(reason);
            tenant.phase = Phase::DiscardingAccount;
        }
    }
}

fn advance(tenant: &mut Tenant, to: Phase) -> Outcome {
    tenant.phase = to;
    Outcome::Advance
}

fn wait(what: &str, reason: &str) -> Outcome {
    Outcome::wait(explain(what, reason), PAUSE)
}

/// Adds the other service's reason, if it gave one.
fn explain(what: &str, reason: &str) -> String {
    if reason.is_empty() { what.to_owned() } else { format!("{what}: {reason}") }
}
