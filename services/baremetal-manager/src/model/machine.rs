mod repair;

use std::time::Duration;

use domain::{
    FlavorName, MacAddress, MachineId, NodeId, Service, TenantId,
    time::{self, Time},
};
use proto::baremetal::v1::{self as api, MachineState};
use reconcile::{Announcement, Record, Resource};
use serde::{Deserialize, Serialize};
use store::Sealed;
use strum::{IntoStaticStr, VariantArray, VariantNames};
use url::Url;

use super::Outage;
use super::{Cabling, Details, Hardware, Hold, Topology, Window};

/// A piece of hardware.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub id: MachineId,
    pub flavor: FlavorName,
    pub cabling: Cabling,
    pub topology: Topology,
    /// As the operator gave it.
    pub mac_address: Option<MacAddress>,
    pub bmc: Option<Url>,
    /// These four are as the latest burn-in found them.
    pub hostname: String,
    pub boot_mac: Option<MacAddress>,
    pub macs: Vec<MacAddress>,
    pub hardware: Option<Hardware>,
    pub phase: MachinePhase,
    /// Grows with each lease, so that other services can refuse a call from an earlier one.
    pub generation: u64,
    /// The lease or burn-in whose data may be on the disks. Only a verified erase clears it.
    pub lease: Option<NodeId>,
    pub trial: Option<Trial>,
    /// Who has it, or had it last before it was offered again.
    pub holder: Option<TenantId>,
    /// When MAAS first and last said that it was erasing the disks.
    pub erase_started_at: Option<Time>,
    pub erase_seen_at: Option<Time>,
    /// Until its first burn-in has been passed and cleaned up.
    pub is_new: bool,
    /// It has passed a burn-in, and nothing has cast doubt on that since.
    pub proven: bool,
    /// When it last passed one. `None` once an alert has asked for another.
    pub tested_at: Option<Time>,
    /// Since its last passed burn-in.
    pub outages: Vec<Outage>,
    pub approved: bool,
    /// Why it is quarantined. Cleaning goes on, but only an operator can offer it again.
    pub fault: Option<String>,
    /// The operator's reason. Nothing but that operator's word clears it.
    pub cordon: Option<String>,
    pub maintenance: Option<Window>,
    pub retiring: bool,
}

/// A burn-in, from its start until its own erase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub token: Sealed,
    /// What the agent's report showed to be wrong, once it has come.
    pub findings: Option<Vec<String>>,
    /// Whether one of those is about the GPUs.
    pub gpus_failed: bool,
}

/// What a lease's end means for its machine, beside the erase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Aftermath {
    /// A tenant may be the cause, so only our own burn-in can take the machine out of service.
    BurnIn(String),
    Quarantine(String),
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
    VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum MachinePhase {
    Inspecting,
    StartingBurnIn,
    BurningIn,
    AwaitingApproval,
    Available,
    Leased,
    PoweringOff,
    Detaching,
    StartingErase,
    Erasing,
    Cordoned,
    Maintenance,
    Quarantined,
    Retired,
}

/// All that a machine's state follows from.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Condition {
    pub phase: MachinePhase,
    pub is_faulty: bool,
    pub is_new: bool,
}

impl Condition {
    pub fn all() -> impl Iterator<Item = Self> {
        let flags = [(false, false), (false, true), (true, false), (true, true)];
        let phases = <MachinePhase as VariantArray>::VARIANTS.iter();
        phases.flat_map(move |&phase| {
            flags.map(|(is_faulty, is_new)| Self { phase, is_faulty, is_new })
        })
    }

    pub fn state(self) -> MachineState {
        use MachinePhase::*;
        match self.phase {
            Leased => MachineState::Leased,
            Retired => MachineState::Retired,
            Quarantined => MachineState::Quarantined,
            _ if self.is_faulty => MachineState::Quarantined,
            Maintenance => MachineState::Maintenance,
            _ if self.is_new => MachineState::Onboarding,
            Inspecting | StartingBurnIn | BurningIn => MachineState::Testing,
            AwaitingApproval => MachineState::AwaitingApproval,
            Available => MachineState::Available,
            PoweringOff | Detaching | StartingErase | Erasing => MachineState::Cleaning,
            Cordoned => MachineState::Cordoned,
        }
    }
}

impl Machine {
    pub fn new(details: Details, approved: bool) -> Self {
        let Details { id, flavor, cabling, topology, mac_address, bmc } = details;
        Self {
            id,
            flavor,
            cabling,
            topology,
            mac_address,
            bmc,
            hostname: String::new(),
            boot_mac: None,
            macs: Vec::new(),
            hardware: None,
            phase: MachinePhase::Inspecting,
            generation: 0,
            lease: None,
            trial: None,
            holder: None,
            erase_started_at: None,
            erase_seen_at: None,
            is_new: true,
            proven: false,
            tested_at: None,
            outages: Vec::new(),
            approved,
            fault: None,
            cordon: None,
            maintenance: None,
            retiring: false,
        }
    }

    pub fn details(&self) -> Details {
        let Self { id, flavor, cabling, topology, mac_address, bmc, .. } = self.clone();
        Details { id, flavor, cabling, topology, mac_address, bmc }
    }

    /// Puts a machine whose disks hold nobody's data where it belongs. No other way leads to
    /// `Available`, and any other machine comes by here after its erase.
    pub fn settle(&mut self) {
        if self.lease.is_some() || self.phase == MachinePhase::Retired {
            return;
        }
        // Someone has worked on it.
        self.proven &= self.maintenance.take_if(|window| window.is_over()).is_none();
        self.is_new &= !self.proven;
        let is_withheld =
            self.maintenance.as_ref().is_some_and(|it| it.withheld_from <= time::now());
        self.phase = if self.retiring {
            (self.cabling, self.maintenance, self.holder) = Default::default();
            MachinePhase::Retired
        } else if self.fault.is_some() {
            MachinePhase::Quarantined
        } else if is_withheld {
            MachinePhase::Maintenance
        } else if !self.proven {
            MachinePhase::Inspecting
        } else if !self.approved {
            MachinePhase::AwaitingApproval
        } else if self.cordon.is_some() {
            MachinePhase::Cordoned
        } else {
            self.holder = None;
            MachinePhase::Available
        };
    }

    /// What the machine's next lease holds.
    pub fn next_hold(&self) -> Hold {
        Hold {
            machine_id: self.id.clone(),
            generation: self.generation + 1,
            cabling: self.cabling.clone(),
            topology: self.topology.clone(),
            maintenance: self.maintenance.clone(),
        }
    }

    pub fn lease_to(&mut self, node_id: &NodeId, tenant_id: &TenantId) {
        self.phase = MachinePhase::Leased;
        self.generation += 1;
        self.lease = Some(node_id.clone());
        self.holder = Some(tenant_id.clone());
    }

    /// Also for a machine that this lease gave back before, and is still being cleaned of.
    pub fn take_back(&mut self, aftermath: Option<&Aftermath>) {
        if self.phase == MachinePhase::Leased {
            self.phase = MachinePhase::PoweringOff;
        }
        match aftermath {
            Some(Aftermath::BurnIn(_)) => self.proven = false,
            Some(Aftermath::Quarantine(fault)) => self.quarantine(fault),
            None => {}
        }
    }

    /// The lease, unless it is a burn-in's.
    pub fn node_id(&self) -> Option<&NodeId> {
        self.lease.as_ref().filter(|_| self.trial.is_none())
    }

    /// Whether a tenant may still be using the machine.
    pub fn is_attached(&self) -> bool {
        use MachinePhase::*;
        self.node_id().is_some() && matches!(self.phase, Leased | PoweringOff | Detaching)
    }

    pub fn is_retired(&self) -> bool {
        self.phase == MachinePhase::Retired
    }

    pub fn state(&self) -> MachineState {
        Condition { phase: self.phase, is_faulty: self.fault.is_some(), is_new: self.is_new }
            .state()
    }

    pub fn view(record: &Record<Self>) -> api::Machine {
        let machine = &record.resource;
        let reason = machine.fault.as_ref().or(record.progress.waiting_for.as_ref());
        api::Machine {
            machine_id: machine.id.to_string(),
            flavor: machine.flavor.to_string(),
            state: machine.state().into(),
            phase: machine.phase().to_owned(),
            reason: reason.cloned().unwrap_or_default(),
            node_id: machine.node_id().map(NodeId::to_string).unwrap_or_default(),
            ports: machine.cabling.switch_ports(),
            ib_guids: machine.cabling.guids(),
            ib_address: machine.cabling.address(),
            progress: Some((&record.progress).into()),
            version: record.version,
            topology: Some(machine.topology.view()),
            mac_address: machine.mac_address.clone().map(String::from).unwrap_or_default(),
            bmc: machine.bmc.clone().map(String::from).unwrap_or_default(),
            hardware: machine.hardware.as_ref().map(Hardware::view),
            cordon: machine.cordon.clone().unwrap_or_default(),
            maintenance: machine.maintenance.as_ref().and_then(Window::view),
            holder: machine.holder.clone().map(String::from).unwrap_or_default(),
            tested_at: machine.tested_at.map(proto::time::encode),
        }
    }
}

impl Resource for Machine {
    const KIND: &'static str = "machines";
    const SERVICE: Service = Service::BaremetalManager;
    const PHASES: &'static [&'static str] = <MachinePhase as VariantNames>::VARIANTS;
    const CONSUMERS: &'static [Service] = &[Service::AlertRelay];
    type Id = MachineId;

    fn id(&self) -> &MachineId {
        &self.id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }

    fn due_in(&self) -> Option<Duration> {
        (self.phase != MachinePhase::Leased).then_some(Duration::ZERO)
    }

    fn announce(
        before: Option<&Self>,
        after: &Record<Self>,
    ) -> impl IntoIterator<Item = Announcement> {
        let (Some(before), machine) = (before, &after.resource) else { return Vec::new() };
        let changes = [
            ("machine.quarantined", before.fault.is_none() && machine.fault.is_some()),
            ("machine.maintenance", before.maintenance != machine.maintenance),
        ];
        let news = changes.into_iter().filter(|&(_, has_happened)| has_happened);
        let news = news.map(|(kind, _)| Announcement::new(kind, &Self::view(after)));
        let confirmed =
            machine.outages.iter().filter(|it| it.confirmed && !before.outages.contains(it));
        news.chain(confirmed.map(Outage::announcement)).collect()
    }
}
