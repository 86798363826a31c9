use std::collections::BTreeSet;

use domain::{DirectoryId, Error, NetworkId, Result, Service, TenantId};
use proto::{
    auth::v1::{self as api, TenantState},
    common::v1::IsolationLayer,
};
use reconcile::{Announcement, Record, Resource};
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use super::{Profile, Spec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    pub spec: Spec,
    pub profile: Profile,
    pub phase: Phase,
    pub network_id: NetworkId,
    pub directory_id: DirectoryId,
    /// That of its default network. Empty on a site without InfiniBand.
    #[serde(default)]
    pub pkey: String,
    pub isolation: BTreeSet<Layer>,
    /// Why the onboarding is being torn down, or was; or why a deletion was called off.
    pub failure: Option<String>,
    /// Why it is suspended, while it is.
    pub suspension: Option<String>,
    pub deletion: Option<Deletion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deletion {
    /// Whether nodes, volumes and files go with it.
    pub cascade: bool,
}

/// Onboarding runs from the top to `Active`. A failure undoes it in reverse, down to `Failed`.
/// A deletion closes the account and releases the nodes, then walks the same way to `Deleted`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Phase {
    CreatingRealm,
    CreatingNetwork,
    CreatingDirectory,
    OpeningAccount,
    Active,
    DiscardingAccount,
    ClosingAccount,
    ReleasingNodes,
    RemovingDirectory,
    RemovingNetwork,
    RemovingRealm,
    Failed,
    Deleted,
}

/// A wall between this tenant and the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Vrf,
    Pkey,
    Nodemap,
}

impl Tenant {
    /// A fresh attempt at onboarding. Its ids are new, since a removed one can never be used again.
    pub fn new(spec: Spec) -> Self {
        Self {
            profile: spec.profile.clone(),
            spec,
            phase: Phase::CreatingRealm,
            network_id: NetworkId::generate(),
            directory_id: DirectoryId::generate(),
            pkey: String::new(),
            isolation: BTreeSet::new(),
            failure: None,
            suspension: None,
            deletion: None,
        }
    }

    pub fn state(&self) -> TenantState {
        match self.phase {
            Phase::Deleted => TenantState::Deleted,
            _ if self.deletion.is_some() => TenantState::Deleting,
            Phase::Active if self.suspension.is_some() => TenantState::Suspended,
            Phase::Active => TenantState::Active,
            Phase::Failed => TenantState::Failed,
            // A failing one too, since FAILED promises that nothing is left.
            _ => TenantState::Pending,
        }
    }

    /// Whether its own callers are kept from changing anything.
    pub fn is_frozen(&self) -> bool {
        self.suspension.is_some() || self.deletion.is_some()
    }

    /// A `reason` suspends it, and none resumes it.
    pub fn set_suspension(&mut self, reason: Option<String>) -> Result<()> {
        if self.phase != Phase::Active {
            return Err(self.wrong_state("suspended or resumed"));
        }
        (self.suspension, self.failure) = (reason, None);
        Ok(())
    }

    /// A repeat can widen the deletion, and never narrows it.
    pub fn delete(&mut self, cascade: bool) -> Result<()> {
        match (&mut self.deletion, self.phase) {
            (Some(_), Phase::Deleted) => {}
            (Some(deletion), _) => deletion.cascade |= cascade,
            (None, Phase::Active | Phase::Failed) => {
                self.deletion = Some(Deletion { cascade });
                (self.phase, self.failure) = (Phase::ClosingAccount, None);
            }
            (None, _) => return Err(self.wrong_state("deleted")),
        }
        Ok(())
    }

    pub fn wrong_state(&self, action: &str) -> Error {
        let state = self.state().as_str_name().trim_start_matches("TENANT_STATE_");
        Error::conflict(format!("tenant {} is {state}, and cannot be {action}", self.id()))
    }
}

impl Phase {
    /// Whether this is a step forward, which may still fail.
    pub fn is_building(self) -> bool {
        use Phase::*;
        matches!(self, CreatingRealm | CreatingNetwork | CreatingDirectory | OpeningAccount)
    }
}

impl Layer {
    pub(crate) fn decode(layer: IsolationLayer) -> Option<Self> {
        match layer {
            // These come with what a tenant orders later, and not with its onboarding.
            IsolationLayer::Unspecified | IsolationLayer::Firewall | IsolationLayer::Nfs => None,
            IsolationLayer::Vrf => Some(Self::Vrf),
            IsolationLayer::Pkey => Some(Self::Pkey),
            IsolationLayer::Nodemap => Some(Self::Nodemap),
        }
    }

    fn encode(self) -> IsolationLayer {
        match self {
            Self::Vrf => IsolationLayer::Vrf,
            Self::Pkey => IsolationLayer::Pkey,
            Self::Nodemap => IsolationLayer::Nodemap,
        }
    }
}

impl Resource for Tenant {
    const KIND: &'static str = "tenants";
    const SERVICE: Service = Service::OrbiterAuth;
    const PHASES: &'static [&'static str] = Phase::VARIANTS;
    const CONSUMERS: &'static [Service] = &[Service::AlertRelay];

    type Id = TenantId;

    fn id(&self) -> &TenantId {
        &self.spec.tenant_id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }

    fn announce(
        before: Option<&Self>,
        after: &Record<Self>,
    ) -> impl IntoIterator<Item = Announcement> {
        let tenant = &after.resource;
        let kind = match tenant.state() {
            state if before.is_some_and(|before| before.state() == state) => return None,
            TenantState::Active => "tenant.active",
            TenantState::Suspended => "tenant.suspended",
            TenantState::Failed => "tenant.failed",
            TenantState::Deleting => "tenant.deleting",
            TenantState::Deleted => "tenant.deleted",
            TenantState::Pending | TenantState::Unspecified => return None,
        };
        Some(Announcement::new(kind, &view(after)).about(tenant.id(), None))
    }
}

/// The tenant as the API and its events show it.
pub(crate) fn view(record: &Record<Tenant>) -> api::Tenant {
    let Record { resource: tenant, progress, version, .. } = record;
    let reason = match tenant.phase {
        Phase::Active => tenant.failure.as_ref().or(tenant.suspension.as_ref()),
        Phase::Failed => tenant.failure.as_ref(),
        _ => progress.waiting_for.as_ref(),
    };
    api::Tenant {
        tenant_id: tenant.id().to_string(),
        name: tenant.profile.name.clone(),
        party_id: tenant.profile.party_id.clone(),
        billing_account_id: tenant.profile.billing_account_id.clone(),
        subscriber_id: tenant.profile.subscriber_id.clone(),
        realm_name: tenant.spec.realm_name.to_string(),
        timezone: tenant.spec.timezone.to_string(),
        currency: tenant.spec.currency.to_string(),
        state: tenant.state().into(),
        phase: tenant.phase().to_owned(),
        reason: reason.cloned().unwrap_or_default(),
        default_network_id: tenant.network_id.to_string(),
        isolation: tenant.isolation.iter().map(|layer| layer.encode().into()).collect(),
        progress: Some(progress.into()),
        created_at: Some(proto::time::encode(progress.created_at)),
        version: *version,
    }
}
