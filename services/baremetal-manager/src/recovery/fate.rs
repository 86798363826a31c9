//! What became of one machine since the backup, as far as MAAS can tell.
//!
//! In doubt it is taken: that erases nothing, and bills nothing beyond the backup.

use domain::{Owner, time::Time};
use reconcile::recovery::{Difference, Home, Rehoming};

use crate::{
    drivers::maas::Status,
    model::{Machine, MachinePhase, Node, NodePhase, Receipt},
};

#[derive(Debug)]
pub enum Fate {
    /// It is still at work for the lease on record.
    Unchanged,
    /// Nobody has it. Someone may have had it, though, and no erase after that is on record.
    Vacant,
    /// The same, once MAAS has finished erasing it.
    Erasing,
    /// It runs a node that the records lack, or have as unfinished.
    Adopted(Box<Receipt>),
    /// Someone may have it, and this is why it cannot be left to them.
    Taken(&'static str),
}

/// What MAAS says of a machine.
pub struct Evidence {
    /// `None` if MAAS has lost it.
    pub status: Option<Status>,
    /// Whether it names the lease on record.
    pub has_recorded_lease: bool,
    /// One whose lease it names, with that lease's record.
    pub receipt: Option<(Receipt, Option<Node>)>,
}

pub struct Case {
    pub machine: Machine,
    /// The one that has it on record, and has not begun to give it back.
    pub node: Option<Node>,
    pub fate: Fate,
    /// Beyond any that was lost.
    pub generation: u64,
}

impl Fate {
    pub fn of(machine: &Machine, node: Option<&Node>, evidence: Evidence) -> Self {
        let Evidence { status, has_recorded_lease, receipt } = evidence;
        let Some(status) = status else {
            // The survey quarantines a machine that MAAS has lost.
            return if machine.lease.is_some() { Self::Unchanged } else { Self::Vacant };
        };
        if let Some((receipt, its_node)) = receipt
            && its_node.is_none_or(|it| is_behind(&it, &receipt))
        {
            return Self::Adopted(receipt.into());
        }
        let is_deployed = status == Status::Deployed;
        match node {
            // MAAS lets go of a machine for a reinstall too, and its other disks keep their data.
            Some(node) if node.lacks_system || node.is_reinstalling() => {
                Self::Taken("its node was being reinstalled")
            }
            _ if status == Status::Ready => Self::Vacant,
            _ if has_recorded_lease && machine.phase != MachinePhase::Leased => Self::Unchanged,
            _ if status == Status::Erasing => Self::Erasing,
            Some(node) if has_recorded_lease && node.active_at.is_none() && is_deployed => {
                Self::Taken("its node may have become ACTIVE without leaving a receipt")
            }
            Some(node) if has_recorded_lease && node.active_at.is_some() && !is_deployed => {
                Self::Taken("MAAS no longer shows its node as deployed")
            }
            _ if has_recorded_lease => Self::Unchanged,
            // MAAS may still be commissioning it.
            _ if machine.is_new && status == Status::Other => Self::Vacant,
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
        match &self.fate {
            Fate::Unchanged => None,
            Fate::Vacant | Fate::Erasing | Fate::Taken(_) => Some(self.towards(None)),
            Fate::Adopted(receipt) => Some(self.towards(Some(receipt))),
        }
    }

    /// Where it must be, if its node has run on undisturbed.
    pub fn residence(&self) -> Option<Rehoming> {
        let node = self.node.as_ref().filter(|node| node.phase == NodePhase::Active)?;
        matches!(self.fate, Fate::Unchanged).then(|| self.towards(Receipt::of(node).as_ref()))
    }

    fn towards(&self, receipt: Option<&Receipt>) -> Rehoming {
        let home = |Receipt { owner, network_id, attachment, .. }: &Receipt| {
            let (owner, network_id) = (owner.clone(), network_id.clone());
            Some(Home { owner, network_id, address: attachment.ip()? })
        };
        let Machine { id, cabling, .. } = &self.machine;
        Rehoming {
            machine_id: id.clone(),
            generation: self.generation,
            ports: cabling.ports.iter().cloned().collect(),
            guids: cabling.ib_guids.iter().cloned().collect(),
            ib_address: cabling.ib_address,
            home: receipt.and_then(home),
        }
    }

    /// Vacant machines are too many to name.
    pub fn difference(&self) -> Option<Difference> {
        let (found, remedy) = match &self.fate {
            Fate::Unchanged | Fate::Vacant | Fate::Erasing => return None,
            Fate::Adopted(receipt) => {
                let Receipt { node_id, owner, active_at, .. } = &**receipt;
                let (owner, since) = (name(owner), stamp(*active_at));
                (
                    format!("It runs node {node_id} of {owner}, ACTIVE since {since}."),
                    "Adopt the node, and bill it from then.",
                )
            }
            Fate::Taken(why) => (
                format!("It may hold a tenant's work, and {why}."),
                "Quarantine it, running and unerased, outside every tenant's network and storage.",
            ),
        };
        Some(Difference::new(format!("machine {}", self.machine.id), found, remedy))
    }
}

pub fn name(owner: &Owner) -> String {
    format!("{}/{}", owner.tenant_id, owner.project_id)
}

fn stamp(time: Time) -> String {
    time.format("%FT%TZ").to_string()
}

#[cfg(test)]
mod tests {
    use domain::{NetworkId, NodeId, OrderId, time};

    use super::*;
    use crate::model::{Details, Flavor, Image};

    fn leased() -> (Machine, Node) {
        let name: domain::FlavorName = "h100-8".parse().unwrap();
        let details = Details {
            id: "m1".parse().unwrap(),
            flavor: name.clone(),
            cabling: Default::default(),
            topology: Default::default(),
            mac_address: None,
            bmc: None,
        };
        let mut machine = Machine { is_new: false, ..Machine::new(details, true) };
        let owner =
            Owner { tenant_id: "acme".parse().unwrap(), project_id: "lab".parse().unwrap() };
        let flavor =
            Flavor { name, gpu_model: String::new(), gpu_count: 8, vcpus: 8, memory_gb: 8 };
        let image =
            Image { name: "ubuntu".parse().unwrap(), version: 1, maas_image: String::new() };
        let (order, hold) = ((OrderId::generate(), owner), machine.next_hold());
        let node =
            Node::new(NodeId::generate(), order, (flavor, image), NetworkId::generate(), hold);
        machine.lease_to(&node.id, &node.owner.tenant_id);
        (machine, node)
    }

    #[test]
    fn without_a_receipt_only_a_node_that_is_plainly_as_recorded_keeps_its_machine() {
        let (machine, staging) = leased();
        let active =
            Node { phase: NodePhase::Active, active_at: Some(time::now()), ..staging.clone() };
        let reinstalling = Node { lacks_system: true, ..active.clone() };
        for (node, status, has_recorded_lease, expected) in [
            (&active, Status::Deployed, true, "Unchanged"),
            (&active, Status::Deployed, false, "Taken"),
            (&active, Status::Other, true, "Taken"),
            (&active, Status::Erasing, true, "Erasing"),
            (&active, Status::Ready, false, "Vacant"),
            (&reinstalling, Status::Ready, false, "Taken"),
            (&staging, Status::Deploying, true, "Unchanged"),
            (&staging, Status::Deployed, true, "Taken"),
        ] {
            let evidence = Evidence { status: Some(status), has_recorded_lease, receipt: None };
            let fate = format!("{:?}", Fate::of(&machine, Some(node), evidence));
            assert!(fate.starts_with(expected), "{:?} and {status:?}: {fate}", node.phase);
        }
    }
}
