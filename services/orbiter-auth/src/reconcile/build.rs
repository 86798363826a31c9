//! The phases that give a tenant what it needs.

use domain::Result;
use proto::{
    common::v1::SetupState, metering::v1::OpenAccountRequest, network::v1::EnsureNetworkRequest,
    storage::v1::EnsureDirectoryRequest,
};
use reconcile::Outcome;

use super::{
    explain,
    tenant::{Lifecycle, Step, advance},
    wait,
};
use crate::model::{Layer, Phase, Tenant};

impl Lifecycle {
    pub(super) async fn create_realm(&self, tenant: &mut Tenant, step: &Step) -> Result<Outcome> {
        if let Some(keycloak) = &self.keycloak {
            let spec = &tenant.spec;
            keycloak.ensure_realm(&spec.realm_name, &spec.tenant_id, &step.claim).await?;
        }
        Ok(advance(tenant, Phase::CreatingNetwork))
    }

    pub(super) async fn create_network(&self, tenant: &mut Tenant) -> Result<Outcome> {
        let request = EnsureNetworkRequest {
            tenant_id: tenant.spec.tenant_id.to_string(),
            network_id: tenant.network_id.to_string(),
        };
        let network = self.network.clone().ensure_network(request).await?.into_inner();
        Ok(unless_active("network", network.state(), &network.reason).unwrap_or_else(|| {
            tenant.isolation.extend(network.isolation().filter_map(Layer::decode));
            tenant.pkey.clone_from(&network.pkey);
            advance(tenant, Phase::CreatingDirectory)
        }))
    }

    pub(super) async fn create_directory(&self, tenant: &mut Tenant) -> Result<Outcome> {
        let request = EnsureDirectoryRequest {
            tenant_id: tenant.spec.tenant_id.to_string(),
            directory_id: tenant.directory_id.to_string(),
            quota_gb: tenant.spec.quota.storage_gb.map(i64::cast_unsigned),
            pkey: tenant.pkey.clone(),
        };
        let directory = self.storage.clone().ensure_directory(request).await?.into_inner();
        Ok(unless_active("directory", directory.state(), &directory.reason).unwrap_or_else(|| {
            tenant.isolation.extend(directory.isolation().filter_map(Layer::decode));
            advance(tenant, Phase::OpeningAccount)
        }))
    }

    pub(super) async fn open_account(&self, tenant: &mut Tenant) -> Result<Outcome> {
        let request = OpenAccountRequest {
            tenant_id: tenant.spec.tenant_id.to_string(),
            timezone: tenant.spec.timezone.to_string(),
            currency: tenant.spec.currency.to_string(),
            limits: Some(tenant.spec.quota.into()),
        };
        self.quota.clone().open_account(request).await?;
        Ok(advance(tenant, Phase::Active))
    }
}

/// What to do about something that is not there yet, or never will be.
fn unless_active(what: &str, state: SetupState, reason: &str) -> Option<Outcome> {
    match state {
        SetupState::Active => None,
        SetupState::Pending | SetupState::Unspecified => {
            Some(wait(&format!("the {what} is being created"), reason))
        }
        SetupState::Failed | SetupState::Deleting | SetupState::Deleted => {
            Some(Outcome::Fail(explain(&format!("the {what} could not be created"), reason)))
        }
    }
}
