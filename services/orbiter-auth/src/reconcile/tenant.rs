//! Onboarding and deletion.

use std::time::Duration;

use domain::{Result, Service, TenantId};
use mesh::{Channel, Mesh, retry::Policy};
use proto::{
    metering::v1::quota_service_client::QuotaServiceClient,
    network::v1::network_service_client::NetworkServiceClient,
    storage::v1::storage_service_client::StorageServiceClient,
};
use reconcile::{Outcome, Workflow};
use store::{Postgres, postgres::Tx};

use super::Belongings;
use crate::{
    Config,
    drivers::keycloak_admin::KeycloakAdmin,
    model::{Phase, Tenant},
    store::Store,
};

pub(super) type Step = reconcile::Step<Effect>;

pub(crate) struct Lifecycle {
    /// A site without a Keycloak of its own makes no realms.
    pub(super) keycloak: Option<KeycloakAdmin>,
    pub(super) network: NetworkServiceClient<Channel>,
    pub(super) storage: StorageServiceClient<Channel>,
    pub(super) quota: QuotaServiceClient<Channel>,
    pub(super) belongings: Belongings,
    store: Store,
    deadline: Duration,
}

/// How a deletion ends.
pub(crate) enum Effect {
    Reopen(TenantId),
    Purge(TenantId),
}

impl Lifecycle {
    pub(crate) fn new(
        mesh: &Mesh,
        config: &Config,
        store: Store,
        belongings: Belongings,
    ) -> anyhow::Result<Self> {
        let (base_url, audience) = (&config.identity.base_url, &config.identity.audience);
        let keycloak =
            config.keycloak.as_ref().map(|it| KeycloakAdmin::new(it, base_url, audience));
        Ok(Self {
            keycloak: keycloak.transpose()?,
            network: NetworkServiceClient::new(mesh.channel(Service::NetworkManager)?),
            storage: StorageServiceClient::new(mesh.channel(Service::StoragePlugin)?),
            quota: QuotaServiceClient::new(mesh.channel(Service::OrbiterMetering)?),
            belongings,
            store,
            deadline: config.onboarding.deadline,
        })
    }
}

impl Workflow for Lifecycle {
    type Resource = Tenant;
    type Database = Postgres;
    type Effect = Effect;

    const RETRY: Policy = Policy::ONBOARDING;

    async fn step(&self, tenant: &mut Tenant, step: &mut Step) -> Result<Outcome> {
        match tenant.phase {
            Phase::CreatingRealm => self.create_realm(tenant, step).await,
            Phase::CreatingNetwork => self.create_network(tenant).await,
            Phase::CreatingDirectory => self.create_directory(tenant).await,
            Phase::OpeningAccount => self.open_account(tenant).await,
            Phase::DiscardingAccount => self.discard_account(tenant).await,
            Phase::ClosingAccount => self.close_account(tenant, step).await,
            Phase::ReleasingNodes => self.release_nodes(tenant, step).await,
            Phase::RemovingDirectory => self.remove_directory(tenant).await,
            Phase::RemovingNetwork => self.remove_network(tenant).await,
            Phase::RemovingRealm => self.remove_realm(tenant, step).await,
            Phase::Active | Phase::Failed | Phase::Deleted => Ok(Outcome::Done),
        }
    }

    fn deadline(&self, tenant: &Tenant) -> Option<Duration> {
        tenant.phase.is_building().then_some(self.deadline)
    }

    /// The whole teardown runs however far the onboarding came: undoing what was never made is
    /// harmless, and a call whose reply was lost may have made it.
    fn fail(&self, tenant: &mut Tenant, reason: String, _: &mut Step) {
        if tenant.phase.is_building() {
            tenant.failure = Some(reason);
            tenant.phase = Phase::DiscardingAccount;
        }
    }

    async fn apply(&self, tx: &mut Tx, effect: &Effect) -> store::Result<()> {
        match effect {
            Effect::Reopen(tenant_id) => self.store.reopen(tx, tenant_id).await,
            Effect::Purge(tenant_id) => self.store.purge(tx, tenant_id, None).await,
        }
    }
}

pub(super) fn advance(tenant: &mut Tenant, to: Phase) -> Outcome {
    tenant.phase = to;
    Outcome::Advance
}
