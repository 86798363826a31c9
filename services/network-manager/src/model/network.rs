use domain::{Error, NetworkId, Result, Service, TenantId};
use reconcile::Resource;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use super::{Device, Plan, Setback};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub id: NetworkId,
    pub tenant_id: TenantId,
    pub phase: Phase,
    /// Held for as long as anything of it may be on a device.
    pub plan: Option<Plan>,
    /// Set when teardown begins.
    pub ending: Option<Ending>,
    pub setback: Option<Setback>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Phase {
    CreatingVrf,
    CheckingPartition,
    CreatingPartition,
    Active,
    /// Waits for the last machine to leave.
    Draining,
    RemovingPartition,
    RemovingVrf,
    Failed,
    Deleted,
}

/// Why a network is torn down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Removed,
    Failed(String),
}

impl Phase {
    /// The phases whose work falls to the writer of `device`.
    pub fn of(device: Device) -> &'static [Self] {
        match device {
            Device::Ndfc => &[Self::CreatingVrf, Self::RemovingVrf],
            Device::Ufm => {
                &[Self::CheckingPartition, Self::CreatingPartition, Self::RemovingPartition]
            }
        }
    }

    pub fn is_setup(self) -> bool {
        matches!(self, Self::CreatingVrf | Self::CheckingPartition | Self::CreatingPartition)
    }

    pub fn is_at_rest(self) -> bool {
        matches!(self, Self::Active | Self::Failed | Self::Deleted)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Network {
    pub fn new(id: NetworkId, tenant_id: TenantId, plan: Plan) -> Self {
        Self {
            phase: Phase::CreatingVrf,
            plan: Some(plan),
            ending: None,
            setback: None,
            id,
            tenant_id,
        }
    }

    /// Stands in for a network that was removed before it was created.
    pub fn tombstone(id: NetworkId, tenant_id: TenantId) -> Self {
        let ending = Some(Ending::Removed);
        Self { id, tenant_id, phase: Phase::Deleted, plan: None, ending, setback: None }
    }

    /// The plan, if machines may join it.
    pub fn require_active(&self) -> Result<&Plan> {
        let Self { id, phase, plan, .. } = self;
        plan.as_ref().filter(|_| *phase == Phase::Active).ok_or_else(|| {
            Error::conflict(format!("network {id} is not ACTIVE: its phase is {}", phase.name()))
        })
    }

    /// Moves on, once the work of the present phase has been read back.
    pub fn advance(&mut self) {
        let partitioned = self.plan.as_ref().and_then(Plan::pkey).is_some();
        self.setback = None;
        self.phase = match self.phase {
            Phase::CreatingVrf if partitioned => Phase::CheckingPartition,
            Phase::CheckingPartition => Phase::CreatingPartition,
            Phase::CreatingVrf | Phase::CreatingPartition => Phase::Active,
            Phase::Draining if partitioned => Phase::RemovingPartition,
            Phase::Draining | Phase::RemovingPartition => Phase::RemovingVrf,
            Phase::RemovingVrf if self.ending == Some(Ending::Removed) => Phase::Deleted,
            Phase::RemovingVrf => Phase::Failed,
            at_rest @ (Phase::Active | Phase::Failed | Phase::Deleted) => at_rest,
        };
        match (self.phase, &mut self.plan) {
            (Phase::CreatingPartition, Some(Plan { partition: Some(partition), .. })) => {
                partition.ours = true;
            }
            (Phase::RemovingVrf, Some(plan)) => plan.partition = None,
            (Phase::Failed | Phase::Deleted, plan) => *plan = None,
            _ => {}
        }
    }

    /// Starts the one teardown, or changes how one under way ends.
    pub fn end(&mut self, ending: Ending) {
        if self.ending.is_none() {
            (self.phase, self.setback) = (Phase::Draining, None);
        } else if self.phase == Phase::Failed && ending == Ending::Removed {
            self.phase = Phase::Deleted;
        }
        if self.ending != Some(Ending::Removed) {
            self.ending = Some(ending);
        }
    }
}

impl Resource for Network {
    const KIND: &'static str = "networks";
    const SERVICE: Service = Service::NetworkManager;
    const PHASES: &'static [&'static str] = Phase::VARIANTS;
    type Id = NetworkId;

    fn id(&self) -> &NetworkId {
        &self.id
    }

    fn phase(&self) -> &'static str {
        self.phase.name()
    }
}
