//! What became of one machine since the backup, as far as MAAS can tell.

use domain::time::Time;
use reconcile::recovery::{Difference, Home, Rehoming};

use crate::{
    drivers::maas::{Host, Status},
    model::{Machine, MachinePhase, Node, Receipt},
};

pub enum Fate {
    /// It is still at work for the lease on record.
    Unchanged,
    /// Nobody has it. Someone may have had it, though, and no erase after that is on record.
    Vacant,
    /// It runs a node that the records lack, or have as unfinished.
    Adopted(Box<Receipt>),
    /// Someone has it, and this is why it cannot be adopted.
    Taken(&'static str),
}

/// What MAAS says of a machine.
pub struct Evidence<'a> {
    pub host: Option<&'a Host>,
    /// Whether it names the lease on record.
    pub has_recorded_lease: bool,
    /// One whose lease it names, with that lease's record.
    pub receipt: Option<(Receipt, Option<Node>)>,
}

pub struct Case {
    pub machine: Machine,
    pub fate: Fate,
    /// Beyond any that was lost.
    pub generation: u64,
}

impl Fate {
    pub fn of(machine: &Machine, evidence: Evidence) -> Self {
        let Evidence { host, has_recorded_lease, receipt } = evidence;
        let Some(host) = host else {
            // The survey quarantines a machine that MAAS has lost.
            return if machine.lease.is_some() { Self::Unchanged } else { Self::Vacant };
        };
        match host.status {
            Status::Ready => return Self::Vacant,
            Status::Erasing if has_recorded_lease && machine.phase != MachinePhase::Leased => {
                return Self::Unchanged;
            }
            Status::Erasing => return Self::Vacant,
            _ => {}
        }
        match receipt {
            Some((receipt, node)) if node.as_ref().is_none_or(|it| is_behind(it, &receipt)) => {
                Self::Adopted(receipt.into())
            }
            _ if has_recorded_lease => Self::Unchanged,
            // MAAS may still be commissioning it.
            _ if machine.is_new && host.status == Status::Other => Self::Vacant,
            _ => Self::Taken("MAAS has no receipt of an ACTIVE node for it"),
        }
    }
}

/// Whether the node became ACTIVE, or was reinstalled, since its record.
fn is_behind(node: &Node, receipt: &Receipt) -> bool {
    let is_in_service = node.active_at.is_some() && !node.lacks_system;
    let has_this_system = node.enrollment.as_ref() == Some(&receipt.enrollment);
    node.ending.is_none() && !(is_in_service && has_this_system)
}

impl Case {
    pub fn rehoming(&self) -> Option<Rehoming> {
        let home = match &self.fate {
            Fate::Unchanged => return None,
            Fate::Vacant | Fate::Taken(_) => None,
            Fate::Adopted(receipt) => receipt.attachment.ip().map(|address| Home {
                owner: receipt.owner.clone(),
                network_id: receipt.network_id.clone(),
                address,
            }),
        };
        let Machine { id, cabling, .. } = &self.machine;
        Some(Rehoming {
            machine_id: id.clone(),
            generation: self.generation,
            ports: cabling.ports.iter().cloned().collect(),
            guids: cabling.ib_guids.iter().cloned().collect(),
            ib_address: cabling.ib_address,
            home,
        })
    }

    /// Gives up an adoption that the network does not bear out.
    pub fn overrule(&mut self, objection: &'static str) {
        if let Fate::Adopted(receipt) = &self.fate {
            let is_on_record = self.machine.lease.as_ref() == Some(&receipt.node_id);
            self.fate = if is_on_record { Fate::Unchanged } else { Fate::Taken(objection) };
        }
    }

    /// Vacant machines are too many to name.
    pub fn difference(&self) -> Option<Difference> {
        let (found, remedy) = match &self.fate {
            Fate::Unchanged | Fate::Vacant => return None,
            Fate::Adopted(receipt) => {
                let Receipt { node_id, owner, active_at, .. } = &**receipt;
                let (owner, since) = (name(owner), stamp(*active_at));
                (
                    format!("It runs node {node_id} of {owner}, ACTIVE since {since}."),
                    "Adopt the node, and bill it from then.",
                )
            }
            Fate::Taken(why) => (
                format!("It was taken since, and {why}."),
                "Quarantine it, running and unerased, outside every tenant's network and storage.",
            ),
        };
        Some(Difference::new(format!("machine {}", self.machine.id), found, remedy))
    }
}

pub fn name(owner: &domain::Owner) -> String {
    format!("{}/{}", owner.tenant_id, owner.project_id)
}

fn stamp(time: Time) -> String {
    time.format("%FT%TZ").to_string()
}
