use domain::{Error, NetworkId, ProjectId, Result, Scope, Service, TenantId};
use reconcile::Resource;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use super::{Device, Link, PKey, Plan, Setback};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub id: NetworkId,
    pub tenant_id: TenantId,
    /// Made at onboarding, and removed with its tenant.
    pub is_default: bool,
    /// The one project that may see and use it.
    pub project_id: Option<ProjectId>,
    pub phase: Phase,
    /// Kept until the firewall was read back without it.
    pub link: Option<Link>,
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
    /// Waits for the last machine to leave, and for the firewall to let go.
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
            Device::Panos => &[],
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
    /// One with a link was ordered for that VPC, and any other is its tenant's default.
    pub fn new(id: NetworkId, tenant_id: TenantId, plan: Plan, link: Option<Link>) -> Self {
        Self {
            is_default: link.is_none(),
            project_id: link.as_ref().and_then(|link| link.vpc.project_id.clone()),
            phase: Phase::CreatingVrf,
            link,
            plan: Some(plan),
            ending: None,
            ..Self::tombstone(id, tenant_id)
        }
    }

    /// Stands in for a network that was removed before it was created.
    pub fn tombstone(id: NetworkId, tenant_id: TenantId) -> Self {
        let ending = Some(Ending::Removed);
        Self {
            id,
            tenant_id,
            is_default: true,
            project_id: None,
            phase: Phase::Deleted,
            link: None,
            plan: None,
            ending,
            setback: None,
        }
    }

    pub fn lies_within(&self, scope: &Scope) -> bool {
        scope.reaches_tenant(&self.tenant_id)
            && self.project_id.as_ref().is_none_or(|id| scope.reaches_project(id))
    }

    /// The projects that its walls concern, unless that is all of them.
    pub fn audience(&self) -> Vec<String> {
        self.project_id.iter().map(ProjectId::to_string).collect()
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

    /// Begins to take the VPC off the devices. Before the network was active, it reached none.
    pub fn unlink(&mut self) {
        self.link = self.link.take().filter(|_| self.phase == Phase::Active).and_then(Link::ended);
    }

    /// Takes a writer's finding about the link as it was `seen`, unless more is wanted by now.
    pub fn note_link(&mut self, device: Device, seen: &Link, finding: Result<(), String>) {
        if let Some(link) = self.link.as_mut().filter(|link| link.wants_the_same(seen)) {
            link.note(device, finding);
        }
        self.link.take_if(|link| link.is_gone());
    }

    /// Ends one whose values another has taken. Its teardown must leave that one's partition alone.
    pub fn displace(&mut self, is_anothers: impl Fn(PKey) -> bool) {
        if let Some(plan) = &mut self.plan {
            plan.partition.take_if(|partition| is_anothers(partition.pkey));
        }
        self.link = None;
        self.end(Ending::Failed("it was deleted after the backup that was restored".into()));
    }

    /// Starts the one teardown, or changes how one under way ends.
    pub fn end(&mut self, ending: Ending) {
        if self.ending.is_none() {
            self.unlink();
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
