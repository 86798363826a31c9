use std::{net::Ipv4Addr, time::Duration};

use domain::{FlavorName, MachineId, NodeId, Port, PortGuid, Service, time::Time};
use proto::{
    baremetal::v1::{self as api, MachineState},
    common::v1::SwitchPort,
};
use reconcile::{Announcement, Record, Resource};
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use super::Hold;

/// A piece of hardware.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub id: MachineId,
    pub flavor: FlavorName,
    pub cabling: Cabling,
    pub phase: MachinePhase,
    /// Grows with each lease, so that other services can refuse a call from an earlier one.
    pub generation: u64,
    /// The lease that holds the machine, or that it is being cleaned of.
    pub lease: Option<NodeId>,
    /// When MAAS last said that it was erasing the disks.
    pub erase_seen_at: Option<Time>,
    /// Why it is quarantined. Cleaning goes on, but only an operator can offer it again.
    pub fault: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cabling {
    pub ports: Vec<Port>,
    pub ib_guids: Vec<PortGuid>,
    pub ib_address: Option<Ipv4Addr>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum MachinePhase {
    Onboarding,
    Available,
    Leased,
    PoweringOff,
    Detaching,
    StartingErase,
    Erasing,
    Quarantined,
}

impl Machine {
    pub fn new(id: MachineId, flavor: FlavorName, cabling: Cabling) -> Self {
        let phase = MachinePhase::Onboarding;
        Self {
            id,
            flavor,
            cabling,
            phase,
            generation: 0,
            lease: None,
            erase_seen_at: None,
            fault: None,
        }
    }

    /// What the machine's next lease holds.
    pub fn next_hold(&self) -> Hold {
        Hold {
            machine_id: self.id.clone(),
            generation: self.generation + 1,
            cabling: self.cabling.clone(),
        }
    }

    pub fn lease_to(&mut self, node_id: &NodeId) {
        self.phase = MachinePhase::Leased;
        self.generation += 1;
        self.lease = Some(node_id.clone());
    }

    /// Quarantines a machine whose phase failed. Its cleaning goes on.
    pub fn fail(&mut self, reason: String) {
        use MachinePhase::*;
        match self.phase {
            // Restoring a leased machine would take it from its tenant.
            Available | Leased | Quarantined => return,
            Onboarding => self.phase = Quarantined,
            // Releasing it in MAAS may yet succeed where the BMC did not answer.
            PoweringOff => self.phase = Detaching,
            Detaching | StartingErase | Erasing => {}
        }
        self.fault.get_or_insert(reason);
    }

    /// Ends a quarantine. The new generation makes every device be read back again.
    pub fn restore(&mut self) {
        self.fault = None;
        self.generation += 1;
        self.phase = match self.lease {
            Some(_) => MachinePhase::PoweringOff,
            None => MachinePhase::Onboarding,
        };
    }

    /// Whether its flavor and cabling may change, because it is on no tenant's network or way there.
    pub fn is_correctable(&self) -> bool {
        matches!(self.phase, MachinePhase::Onboarding | MachinePhase::Quarantined)
    }

    pub fn has_details_of(&self, other: &Self) -> bool {
        self.flavor == other.flavor && self.cabling == other.cabling
    }

    pub fn correct(&mut self, details: &Self) {
        self.flavor = details.flavor.clone();
        self.cabling = details.cabling.clone();
        self.generation += 1;
    }

    /// Whether that lease's tenant may still be using the machine.
    pub fn is_attached_for(&self, hold: &Hold) -> bool {
        use MachinePhase::*;
        self.generation == hold.generation && matches!(self.phase, Leased | PoweringOff | Detaching)
    }

    pub fn state(&self) -> MachineState {
        use MachinePhase::*;
        match self.phase {
            _ if self.fault.is_some() => MachineState::Quarantined,
            Onboarding => MachineState::Onboarding,
            Available => MachineState::Available,
            Leased => MachineState::Leased,
            PoweringOff | Detaching | StartingErase | Erasing => MachineState::Cleaning,
            Quarantined => MachineState::Quarantined,
        }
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
            node_id: machine.lease.clone().map(String::from).unwrap_or_default(),
            ports: machine.cabling.switch_ports(),
            ib_guids: machine.cabling.guids(),
            ib_address: machine.cabling.address(),
            progress: Some((&record.progress).into()),
            version: record.version,
        }
    }
}

impl Cabling {
    pub fn switch_ports(&self) -> Vec<SwitchPort> {
        self.ports
            .iter()
            .cloned()
            .map(|Port { switch, name: port }| SwitchPort { switch, port })
            .collect()
    }

    pub fn guids(&self) -> Vec<String> {
        self.ib_guids.iter().map(PortGuid::to_string).collect()
    }

    pub fn address(&self) -> String {
        self.ib_address.map(|address| address.to_string()).unwrap_or_default()
    }
}

impl Resource for Machine {
    const KIND: &'static str = "machines";
    const SERVICE: Service = Service::BaremetalManager;
    const PHASES: &'static [&'static str] = MachinePhase::VARIANTS;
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

    fn announce(before: Option<&Self>, after: &Record<Self>) -> Option<Announcement> {
        let quarantined = before?.fault.is_none() && after.resource.fault.is_some();
        quarantined.then(|| Announcement::new("machine.quarantined", &Self::view(after)))
    }
}

#[cfg(test)]
mod tests {
    use super::{MachinePhase::*, *};

    #[test]
    fn a_failure_quarantines_no_machine_that_is_in_service() {
        for (phase, state) in [
            (Available, MachineState::Available),
            (Leased, MachineState::Leased),
            (Erasing, MachineState::Quarantined),
        ] {
            let cabling = Cabling { ports: Vec::new(), ib_guids: Vec::new(), ib_address: None };
            let new = Machine::new("m1".parse().unwrap(), "h100-8".parse().unwrap(), cabling);
            let mut machine = Machine { phase, ..new };
            machine.fail("a step failed".into());
            assert_eq!(machine.state(), state);
        }
    }
}
