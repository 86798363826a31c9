//! An upgrade of every agent, in waves.

use agent::Release;
use domain::{NodeId, RolloutId, Service, TenantId};
use proto::baremetal::v1::{self as api, RolloutState, UpgradeCounts};
use reconcile::{Record, Resource};
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray, VariantNames};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub id: RolloutId,
    pub release: Release,
    pub wave_size: u32,
    pub tolerated_failures: u32,
    pub skipped_tenants: Vec<TenantId>,
    pub phase: RolloutPhase,
    /// A unique index lets one rollout at a time have this set.
    pub is_open: bool,
    pub waves: u32,
    pub stop: Option<Stop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stop {
    /// Too many agents failed, so the upgraded ones are returned.
    Failed,
    Cancelled {
        roll_back: bool,
    },
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum RolloutPhase {
    Listing,
    Choosing,
    Upgrading,
    Returning,
    Ended,
}

/// One node's part in a rollout.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upgrade {
    pub rollout_id: RolloutId,
    pub node_id: NodeId,
    pub tenant_id: TenantId,
    pub state: UpgradeState,
    pub wave: u32,
    pub previous: Option<Release>,
    pub reason: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
pub enum UpgradeState {
    Waiting,
    Upgrading,
    Upgraded,
    Current,
    Skipped,
    Failed,
    Returning,
    Returned,
    Stranded,
}

impl Rollout {
    /// A repeat changes nothing, but may still ask for the roll-back.
    pub fn cancel(&mut self, roll_back: bool) {
        if self.is_open && matches!(self.stop, None | Some(Stop::Cancelled { roll_back: false })) {
            self.stop = Some(Stop::Cancelled { roll_back });
        }
    }

    /// The first is small, so that a bad release reaches few.
    pub fn next_wave_size(&self) -> u32 {
        if self.waves == 0 { self.wave_size.div_ceil(10) } else { self.wave_size }
    }

    pub fn state(&self) -> RolloutState {
        match (self.is_open, self.stop) {
            (true, None) => RolloutState::Running,
            (true, Some(_)) => RolloutState::Stopping,
            (false, None) => RolloutState::Completed,
            (false, Some(Stop::Failed)) => RolloutState::Failed,
            (false, Some(Stop::Cancelled { .. })) => RolloutState::Cancelled,
        }
    }

    pub fn view(
        Record { resource: rollout, progress, .. }: &Record<Self>,
        counts: UpgradeCounts,
    ) -> api::Rollout {
        let reason = match rollout.stop {
            Some(Stop::Failed) => {
                format!(
                    "{} upgrades failed, and {} were tolerated",
                    counts.failed, rollout.tolerated_failures
                )
            }
            _ => progress.waiting_for.clone().unwrap_or_default(),
        };
        api::Rollout {
            rollout_id: rollout.id.to_string(),
            version: rollout.release.version.clone(),
            sha256: rollout.release.sha256.clone(),
            wave_size: rollout.wave_size,
            tolerated_failures: rollout.tolerated_failures,
            skip_tenant_ids: rollout.skipped_tenants.iter().map(TenantId::to_string).collect(),
            state: rollout.state().into(),
            phase: rollout.phase().to_owned(),
            reason,
            waves: rollout.waves,
            counts: Some(counts),
            created_at: Some(proto::time::encode(progress.created_at)),
            progress: Some(progress.into()),
        }
    }
}

impl Resource for Rollout {
    const KIND: &'static str = "rollouts";
    const SERVICE: Service = Service::BaremetalManager;
    const PHASES: &'static [&'static str] = RolloutPhase::VARIANTS;
    type Id = RolloutId;

    fn id(&self) -> &RolloutId {
        &self.id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }
}

impl Upgrade {
    #[must_use]
    pub fn ending(self, state: UpgradeState, reason: impl Into<String>) -> Self {
        Self { state, reason: reason.into(), ..self }
    }

    pub fn view(&self) -> api::RolloutNode {
        api::RolloutNode {
            node_id: self.node_id.to_string(),
            tenant_id: self.tenant_id.to_string(),
            state: self.state.view().into(),
            wave: self.wave,
            previous_version: self
                .previous
                .as_ref()
                .map(|it| it.version.clone())
                .unwrap_or_default(),
            reason: self.reason.clone(),
        }
    }
}

impl UpgradeState {
    pub fn named(state: api::UpgradeState) -> Option<Self> {
        <Self as VariantArray>::VARIANTS.iter().copied().find(|it| it.view() == state)
    }

    pub fn count_in(self, counts: &mut UpgradeCounts) -> &mut u32 {
        match self {
            Self::Waiting => &mut counts.waiting,
            Self::Upgrading => &mut counts.upgrading,
            Self::Upgraded => &mut counts.upgraded,
            Self::Current => &mut counts.current,
            Self::Skipped => &mut counts.skipped,
            Self::Failed => &mut counts.failed,
            Self::Returning => &mut counts.returning,
            Self::Returned => &mut counts.returned,
            Self::Stranded => &mut counts.stranded,
        }
    }

    fn view(self) -> api::UpgradeState {
        match self {
            Self::Waiting => api::UpgradeState::Waiting,
            Self::Upgrading => api::UpgradeState::Upgrading,
            Self::Upgraded => api::UpgradeState::Upgraded,
            Self::Current => api::UpgradeState::Current,
            Self::Skipped => api::UpgradeState::Skipped,
            Self::Failed => api::UpgradeState::Failed,
            Self::Returning => api::UpgradeState::Returning,
            Self::Returned => api::UpgradeState::Returned,
            Self::Stranded => api::UpgradeState::Stranded,
        }
    }
}
