use std::collections::BTreeMap;

use domain::{
    MachineId, NetworkId, NodeId, OrderId, Owner, Service, TenantId,
    time::{self, Time},
};
use proto::baremetal::v1::{self as api, NodeState};
use reconcile::{Announcement, Record, Resource};
use serde::{Deserialize, Serialize};
use store::Sealed;
use strum::{IntoStaticStr, VariantNames};

use super::{Cabling, Flavor, Image};

/// One lease. It keeps its id when another machine takes a failed one's place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub order_id: OrderId,
    pub owner: Owner,
    /// As it was when ordered.
    pub flavor: Flavor,
    pub image: Image,
    pub network_id: NetworkId,
    pub labels: BTreeMap<String, String>,
    pub phase: NodePhase,
    pub hold: Hold,
    /// Why each machine that this lease had to give up failed.
    pub faults: Vec<String>,
    pub attachment: Option<Attachment>,
    pub enrollment: Option<Enrollment>,
    /// As `IsolationLayer` numbers.
    pub isolation: Vec<i32>,
    pub ending: Option<Ending>,
    pub active_at: Option<Time>,
    pub billed_until: Option<Time>,
}

/// A lease's claim on a machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub machine_id: MachineId,
    pub generation: u64,
    pub cabling: Cabling,
}

/// The node's place in the tenant's network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    /// With its prefix length.
    pub address: String,
    pub gateway: String,
    pub vlan: u32,
}

/// How the agent on the present machine proves itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enrollment {
    pub token: Sealed,
    /// As MAAS knows the machine.
    pub boot_mac: String,
    /// The one key that the token was used for, in hexadecimal.
    pub agent_key: Option<String>,
    /// How the reported GPUs differ from the flavor's.
    pub mismatch: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Released,
    Failed(String),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum NodePhase {
    Staging,
    Deploying,
    Installing,
    Enrolling,
    Joining,
    Substituting,
    Active,
    Draining,
    Evicting,
    Detaching,
    ReturningQuota,
    Ended,
}

impl Node {
    pub fn state(&self) -> NodeState {
        use NodePhase::*;
        match (&self.ending, self.phase) {
            (Some(Ending::Released), Ended) => NodeState::Released,
            (Some(Ending::Released), _) => NodeState::Releasing,
            (Some(Ending::Failed(_)), Ended) => NodeState::Failed,
            (None, Active) => NodeState::Active,
            (None, Staging) if self.faults.is_empty() => NodeState::Pending,
            // A failing node too, since FAILED promises that its quota is back.
            _ => NodeState::Provisioning,
        }
    }

    /// Does nothing to a lease that is already ending.
    pub fn release(&mut self, drain: bool) {
        if self.ending.is_none() {
            self.ending = Some(Ending::Released);
            match self.phase {
                NodePhase::Active if drain => self.phase = NodePhase::Draining,
                _ => self.evict(),
            }
        }
    }

    /// Releases without a drain, and cuts short one that has begun.
    pub fn release_at_once(&mut self) {
        self.release(false);
        if self.phase == NodePhase::Draining {
            self.evict();
        }
    }

    pub fn fail(&mut self, reason: String) {
        self.ending.get_or_insert(Ending::Failed(reason));
        self.evict();
    }

    /// Ends the tenant's access, and with it the bill.
    pub fn evict(&mut self) {
        self.phase = NodePhase::Evicting;
        self.enrollment = None;
        // Another replica's clock may be ahead of ours.
        self.billed_until = self.active_at.map(|active_at| active_at.max(time::now()));
    }

    pub fn view(record: &Record<Self>) -> api::Node {
        let node = &record.resource;
        let reason = match &node.ending {
            Some(Ending::Failed(reason)) => Some(reason),
            _ => record.progress.waiting_for.as_ref(),
        };
        let address = node.attachment.iter().filter_map(|it| it.address.split('/').next());
        api::Node {
            node_id: node.id.to_string(),
            machine_id: node.hold.machine_id.to_string(),
            tenant_id: node.owner.tenant_id.to_string(),
            project_id: node.owner.project_id.to_string(),
            order_id: node.order_id.to_string(),
            flavor: node.flavor.name.to_string(),
            os_image: node.image.name.to_string(),
            state: node.state().into(),
            phase: node.phase().to_owned(),
            reason: reason.cloned().unwrap_or_default(),
            addresses: address.map(str::to_owned).collect(),
            network_id: node.network_id.to_string(),
            gpu_count: node.flavor.gpu_count,
            vcpus: node.flavor.vcpus,
            labels: node.labels.clone(),
            isolation: node.isolation.clone(),
            created_at: Some(proto::time::encode(record.progress.created_at)),
            active_at: node.active_at.map(proto::time::encode),
            billed_until: node.billed_until.map(proto::time::encode),
            progress: Some((&record.progress).into()),
            version: record.version,
        }
    }
}

impl Resource for Node {
    const KIND: &'static str = "nodes";
    const SERVICE: Service = Service::BaremetalManager;
    const PHASES: &'static [&'static str] = NodePhase::VARIANTS;
    const CONSUMERS: &'static [Service] = crate::CONSUMERS;
    type Id = NodeId;

    fn id(&self) -> &NodeId {
        &self.id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }

    fn share(&self) -> Option<&TenantId> {
        Some(&self.owner.tenant_id)
    }

    fn announce(before: Option<&Self>, after: &Record<Self>) -> Option<Announcement> {
        let (before, node) = (before?, &after.resource);
        let kind = match node.state() {
            same if same == before.state() => {
                (node.billed_until != before.billed_until).then_some("node.drained")?
            }
            NodeState::Active => "node.active",
            NodeState::Releasing => "node.releasing",
            NodeState::Released => "node.released",
            NodeState::Failed => "node.failed",
            NodeState::Unspecified | NodeState::Pending | NodeState::Provisioning => return None,
        };
        let Owner { tenant_id, project_id } = &node.owner;
        Some(Announcement::new(kind, &Self::view(after)).about(tenant_id, Some(project_id)))
    }
}
