//! The phases that undo a failed onboarding. Each is tried until it succeeds.

use domain::Result;
use proto::{
    common::v1::SetupState, metering::v1::DiscardAccountRequest, network::v1::RemoveNetworkRequest,
    storage::v1::RemoveDirectoryRequest,
};
use reconcile::Outcome;

use super::{Onboarding, advance, wait};
use crate::model::{Phase, Tenant};

impl Onboarding {
    pub(super) async fn discard_account(&self, tenant: &mut Tenant) -> Result<Outcome> {
        let request = DiscardAccountRequest { tenant_id: tenant.spec.tenant_id.to_string() };
        self.quota.clone().discard_account(request).await?;
        Ok(advance(tenant, Phase::RemovingDirectory))
    }

    pub(super) async fn remove_directory(&self, tenant: &mut Tenant) -> Result<Outcome> {
        let request = RemoveDirectoryRequest {
            tenant_id: tenant.spec.tenant_id.to_string(),
            directory_id: tenant.directory_id.to_string(),
        };
        let directory = self.storage.clone().remove_directory(request).await?.into_inner();
        if !is_gone(directory.state()) {
            return Ok(wait("the directory is being removed", &directory.reason));
        }
        Ok(advance(tenant, Phase::RemovingNetwork))
    }

    pub(super) async fn remove_network(&self, tenant: &mut Tenant) -> Result<Outcome> {
        let request = RemoveNetworkRequest {
            tenant_id: tenant.spec.tenant_id.to_string(),
            network_id: tenant.network_id.to_string(),
        };
        let network = self.network.clone().remove_network(request).await?.into_inner();
        if !is_gone(network.state()) {
            return Ok(wait("the network is being removed", &network.reason));
        }
        tenant.isolation.clear();
        Ok(advance(tenant, Phase::Failed))
    }
}

/// Both states promise that nothing is left on a device.
fn is_gone(state: SetupState) -> bool {
    matches!(state, SetupState::Deleted | SetupState::Failed)
}
