//! The phases that delete a tenant, or undo a failed onboarding. Each is tried until it succeeds.

use domain::{Result, Scope};
use proto::{
    common::v1::SetupState, metering::v1::DiscardAccountRequest, network::v1::RemoveNetworkRequest,
    storage::v1::RemoveDirectoryRequest,
};
use reconcile::Outcome;

use super::{
    tenant::{Effect, Lifecycle, Step, advance},
    wait,
};
use crate::model::{Phase, SPARED, Tenant};

impl Lifecycle {
    pub(super) async fn discard_account(&self, tenant: &mut Tenant) -> Result<Outcome> {
        let request = DiscardAccountRequest { tenant_id: tenant.spec.tenant_id.to_string() };
        self.quota.clone().discard_account(request).await?;
        Ok(advance(tenant, Phase::RemovingDirectory))
    }

    /// An order may have slipped in since the deletion was accepted. It then wins.
    pub(super) async fn close_account(
        &self,
        tenant: &mut Tenant,
        step: &mut Step,
    ) -> Result<Outcome> {
        let tenant_id = tenant.spec.tenant_id.clone();
        if self.belongings.close(&Scope::Tenant(tenant_id.clone()), cascades(tenant)).await? {
            return Ok(advance(tenant, Phase::ReleasingNodes));
        }
        tenant.failure = Some(SPARED.to_owned());
        tenant.deletion = None;
        step.stage(Effect::Reopen(tenant_id));
        Ok(advance(tenant, Phase::Active))
    }

    pub(super) async fn release_nodes(&self, tenant: &mut Tenant, step: &Step) -> Result<Outcome> {
        Ok(match self.belongings.release(&Scope::Tenant(tenant.spec.tenant_id.clone())).await? {
            Some(obstacle) => step.poll(obstacle),
            None => advance(tenant, Phase::RemovingDirectory),
        })
    }

    pub(super) async fn remove_directory(&self, tenant: &mut Tenant) -> Result<Outcome> {
        let request = RemoveDirectoryRequest {
            tenant_id: tenant.spec.tenant_id.to_string(),
            directory_id: tenant.directory_id.to_string(),
            destroy_files: cascades(tenant),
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
        Ok(advance(tenant, Phase::RemovingRealm))
    }

    pub(super) async fn remove_realm(
        &self,
        tenant: &mut Tenant,
        step: &mut Step,
    ) -> Result<Outcome> {
        let spec = &tenant.spec;
        if let Some(keycloak) = &self.keycloak {
            keycloak.remove_realm(&spec.realm_name, &spec.tenant_id, &step.claim).await?;
        }
        if tenant.deletion.is_none() {
            return Ok(advance(tenant, Phase::Failed));
        }
        step.stage(Effect::Purge(spec.tenant_id.clone()));
        Ok(advance(tenant, Phase::Deleted))
    }
}

fn cascades(tenant: &Tenant) -> bool {
    tenant.deletion.is_some_and(|deletion| deletion.cascade)
}

/// Both states promise that nothing is left on a device.
fn is_gone(state: SetupState) -> bool {
    matches!(state, SetupState::Deleted | SetupState::Failed)
}
