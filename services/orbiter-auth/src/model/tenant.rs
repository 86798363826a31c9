use std::collections::BTreeSet;

use domain::{DirectoryId, NetworkId, Service, TenantId};
use proto::{
    auth::v1::{self as api, TenantState},
    common::v1::IsolationLayer,
};
use reconcile::{Announcement, Record, Resource};
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use super::Spec;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    pub spec: Spec,
    pub phase: Phase,
    pub network_id: NetworkId,
    pub directory_id: DirectoryId,
    pub isolation: BTreeSet<Layer>,
    /// Why the onboarding is being torn down, or was.
    pub failure: Option<String>,
}

/// Onboarding runs from the top to `Active`. A failure undoes it in reverse, down to `Failed`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Phase {
    CreatingNetwork,
    CreatingDirectory,
    OpeningAccount,
    Active,
    DiscardingAccount,
    RemovingDirectory,
    RemovingNetwork,
    Failed,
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
            spec,
            phase: Phase::CreatingNetwork,
            network_id: NetworkId::generate(),
            directory_id: DirectoryId::generate(),
            isolation: BTreeSet::new(),
            failure: None,
        }
    }
}

impl Phase {
    /// Whether this is a step forward, which may still fail.
    pub fn is_building(self) -> bool {
        matches!(self, Self::CreatingNetwork | Self::CreatingDirectory | Self::OpeningAccount)
    }

    fn state(self) -> TenantState {
        match self {
            Self::Active => TenantState::Active,
            Self::Failed => TenantState::Failed,
            Self::CreatingNetwork | Self::CreatingDirectory | Self::OpeningAccount => {
                TenantState::Pending
            }
            // FAILED promises that nothing is left, so it has to wait for these.
            Self::DiscardingAccount | Self::RemovingDirectory | Self::RemovingNetwork => {
                TenantState::Pending
            }
        }
    }
}

impl Layer {
    pub(crate) fn decode(layer: IsolationLayer) -> Option<Self> {
        match layer {
            IsolationLayer::Unspecified => None,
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

    fn announce(before: Option<&Self>, after: &Record<Self>) -> Option<Announcement> {
        let tenant = &after.resource;
        let kind = match tenant.phase {
            phase if before.is_some_and(|before| before.phase == phase) => return None,
            Phase::Active => "tenant.active",
            Phase::Failed => "tenant.failed",
            _ => return None,
        };
        Some(Announcement::new(kind, &view(after)).about(tenant.id(), None))
    }
}

/// The tenant as the API and its events show it.
pub(crate) fn view(record: &Record<Tenant>) -> api::Tenant {
    let Record { resource: tenant, progress, version, .. } = record;
    let reason = match tenant.phase {
        Phase::Failed => &tenant.failure,
        _ => &progress.waiting_for,
    };
    api::Tenant {
        tenant_id: tenant.id().to_string(),
        name: tenant.spec.name.clone(),
        realm_name: tenant.spec.realm_name.to_string(),
        timezone: tenant.spec.timezone.to_string(),
        currency: tenant.spec.currency.to_string(),
        state: tenant.phase.state().into(),
        phase: tenant.phase().to_owned(),
        reason: reason.clone().unwrap_or_default(),
        default_network_id: tenant.network_id.to_string(),
        isolation: tenant.isolation.iter().map(|layer| layer.encode().into()).collect(),
        progress: Some(progress.into()),
        created_at: Some(proto::time::encode(progress.created_at)),
        version: *version,
    }
}
