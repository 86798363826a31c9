mod actions;
mod view;

use std::{collections::BTreeMap, net::Ipv4Addr, time::Duration};

use domain::{
    ClusterId, MacAddress, MachineId, NetworkId, NodeId, OrderId, Owner, Service, TenantId,
    time::{self, Time},
};
use proto::baremetal::v1::NodeState;
use reconcile::{Announcement, Record, Resource};
use serde::{Deserialize, Serialize};
use store::Sealed;
use strum::{IntoStaticStr, VariantNames};

use super::Incident;
use super::{Aftermath, AgentId, Cabling, Flavor, Image, Setup, Topology, Window};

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
    /// Only its orchestrator ends such a lease, unless an operator forces that.
    pub cluster_id: Option<ClusterId>,
    pub phase: NodePhase,
    pub hold: Hold,
    /// Why each machine that this lease had to give up failed.
    pub faults: Vec<String>,
    pub former_machines: Vec<MachineId>,
    /// The machines that the tenant reported, on this node's forerunners.
    pub shunned: Vec<MachineId>,
    /// The id under which metering holds its quota. A replacement takes it over.
    pub share: Option<NodeId>,
    /// Its tenant gave it up as bad.
    pub reported: bool,
    pub replaces: Option<NodeId>,
    pub replaced_by: Option<NodeId>,
    /// In place of the order's, since a reinstall.
    pub setup: Option<Setup>,
    /// The latest SSH keys that were taken away, which the agent removes wherever it finds them.
    pub withdrawn_keys: Vec<String>,
    pub protected: bool,
    /// A cluster decides for its own.
    pub auto_replace: bool,
    pub incident: Option<Incident>,
    pub operation: Option<Operation>,
    pub operation_error: Option<String>,
    pub powered_off: bool,
    /// From when a reinstall lets the old system go until one succeeds.
    pub lacks_system: bool,
    /// In place of the usual deadline.
    pub drain_time: Option<Duration>,
    pub aftermath: Option<Aftermath>,
    /// An operator ended it, and it waits for no device.
    pub forced: bool,
    /// It was released because the money ran out.
    pub unpaid: bool,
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
    pub topology: Topology,
    pub maintenance: Option<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Reboot,
    PowerOff,
    PowerOn,
    Reinstall,
}

/// The node's place in the tenant's network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    /// With its prefix length.
    pub address: String,
    pub gateway: String,
    pub vlan: u32,
}

impl Attachment {
    pub fn ip(&self) -> Option<Ipv4Addr> {
        self.address.split('/').next()?.parse().ok()
    }
}

/// How the agent on the present machine proves itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enrollment {
    pub token: Sealed,
    /// As MAAS knows the machine.
    pub boot_mac: MacAddress,
    /// Those that MAAS gave the installed system. What an agent claims is never dialled.
    #[serde(default)]
    pub addresses: Vec<Ipv4Addr>,
    /// The one key that the token was used for.
    pub agent_key: Option<pki::Fingerprint>,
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
    PoweringOff,
    PoweringOn,
    Uninstalling,
    Draining,
    Evicting,
    Detaching,
    ReturningQuota,
    Ended,
}

impl Node {
    /// With no labels, and no protection.
    pub fn new(
        id: NodeId,
        (order_id, owner): (OrderId, Owner),
        (flavor, image): (Flavor, Image),
        network_id: NetworkId,
        hold: Hold,
    ) -> Self {
        Self {
            share: Some(id.clone()),
            id,
            order_id,
            owner,
            flavor,
            image,
            network_id,
            labels: BTreeMap::new(),
            cluster_id: None,
            phase: NodePhase::Staging,
            hold,
            faults: Vec::new(),
            former_machines: Vec::new(),
            shunned: Vec::new(),
            reported: false,
            replaces: None,
            replaced_by: None,
            setup: None,
            withdrawn_keys: Vec::new(),
            protected: false,
            auto_replace: false,
            incident: None,
            operation: None,
            operation_error: None,
            powered_off: false,
            lacks_system: false,
            drain_time: None,
            aftermath: None,
            forced: false,
            unpaid: false,
            attachment: None,
            enrollment: None,
            isolation: Vec::new(),
            ending: None,
            active_at: None,
            billed_until: None,
        }
    }

    pub fn state(&self) -> NodeState {
        use NodePhase::*;
        match (&self.ending, self.phase) {
            (Some(Ending::Released), Ended) => NodeState::Released,
            (Some(Ending::Released), _) => NodeState::Releasing,
            (Some(Ending::Failed(_)), Ended) => NodeState::Failed,
            (Some(Ending::Failed(_)), _) if self.active_at.is_some() => NodeState::Releasing,
            (None, _) if self.active_at.is_some() => NodeState::Active,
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
                NodePhase::Active if drain && !self.powered_off => self.phase = NodePhase::Draining,
                _ => self.evict(),
            }
        }
    }

    /// Releases without a drain, and cuts short one that has begun.
    pub fn release_at_once(&mut self) {
        self.forgo_successor();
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
        (self.enrollment, self.operation) = (None, None);
        // Another replica's clock may be ahead of ours.
        let now = self.active_at.map(|active_at| active_at.max(time::now()));
        self.billed_until = self.billed_until.or(now);
    }

    /// Ends a lease that lost its machine at some time after `at`, and bills none of that time.
    pub fn lapse(&mut self, at: Time) {
        let failure = || Ending::Failed("its progress was lost with a database".into());
        self.ending.get_or_insert(self.active_at.map_or_else(failure, |_| Ending::Released));
        self.billed_until = self.billed_until.or(self.active_at.map(|since| since.max(at)));
        self.forgo_successor();
        self.evict();
    }

    pub fn agent(&self) -> Option<AgentId> {
        Some(AgentId { node_id: self.id.clone(), key: self.enrollment.as_ref()?.agent_key? })
    }

    /// Every machine that it has had, or must not get.
    pub fn used_machines(&self) -> Vec<MachineId> {
        let earlier = self.shunned.iter().chain(&self.former_machines);
        earlier.chain([&self.hold.machine_id]).cloned().collect()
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

    fn announce(
        before: Option<&Self>,
        after: &Record<Self>,
    ) -> impl IntoIterator<Item = Announcement> {
        let Owner { tenant_id, project_id } = &after.resource.owner;
        let change = before.and_then(|before| view::state_change(before, after));
        let news = change.or_else(|| view::maintenance_alert(before, &after.resource));
        let news = news.or_else(|| view::incident_change(before?, after))?;
        let news = news.about(tenant_id, Some(project_id));
        let is_orchestrated =
            after.resource.cluster_id.is_some() || after.resource.ending.is_some();
        Some(if is_orchestrated { news.to(crate::ALL_CONSUMERS) } else { news })
    }
}
