//! What operators and faults do to a machine. None of it takes a machine from its tenant.

use std::time::Duration;

use domain::{Error, NodeId, Result, time};

use super::{Details, Machine, MachinePhase, Window};
use crate::model::{Outage, Receipt};

const MAX_OUTAGES: usize = 16;

impl Machine {
    pub fn quarantine(&mut self, fault: &str) {
        match &mut self.fault {
            Some(earlier) if earlier.contains(fault) => {}
            Some(earlier) => *earlier += &format!("; then {fault}"),
            None => self.fault = Some(fault.to_owned()),
        }
        self.settle();
    }

    /// For a fault seen under a tenant. Only our own burn-in says whether it is real.
    ///
    /// Its finding will say nothing of faults that began more than `longest` before this one.
    pub fn suspect(&mut self, outage: Outage, longest: Duration) {
        self.proven = false;
        self.outages.retain(|earlier| outage.from < earlier.from + longest);
        self.outages.push(outage);
        self.outages.drain(..self.outages.len().saturating_sub(MAX_OUTAGES));
        self.settle();
    }

    /// Ends a quarantine. The new generation makes every device be read back again.
    pub fn restore(&mut self) -> Result<()> {
        if self.fault.take().is_none() {
            return Err(self.is("not quarantined"));
        }
        (self.proven, self.retiring) = (false, false);
        if self.phase != MachinePhase::Leased {
            self.generation += 1;
            self.phase = MachinePhase::PoweringOff;
            self.settle();
        }
        Ok(())
    }

    /// Whatever is on record, it must pass a burn-in from its start, and with that an erase.
    pub fn doubt(&mut self) {
        self.proven = false;
        if matches!(self.phase, MachinePhase::StartingBurnIn | MachinePhase::BurningIn) {
            self.phase = MachinePhase::PoweringOff;
        }
        self.settle();
    }

    /// For an erase that records which were lost have begun.
    pub fn await_erase(&mut self, lease: NodeId) {
        (self.phase, self.lease, self.trial) = (MachinePhase::Erasing, Some(lease), None);
        (self.erase_started_at, self.erase_seen_at) = (None, None);
    }

    /// Quarantines it under a lease that MAAS does not name, so that nothing powers it off or
    /// erases it until an operator has released it there.
    pub fn impound(&mut self, lease: NodeId, fault: &str) {
        (self.phase, self.lease) = (MachinePhase::Quarantined, Some(lease));
        (self.trial, self.holder, self.proven) = (None, None, false);
        self.quarantine(fault);
    }

    /// For a lease that began in records that were lost.
    pub fn adopt(&mut self, receipt: &Receipt) {
        (self.phase, self.lease) = (MachinePhase::Leased, Some(receipt.node_id.clone()));
        (self.trial, self.is_new) = (None, false);
        self.holder = Some(receipt.owner.tenant_id.clone());
        self.boot_mac = Some(receipt.enrollment.boot_mac.clone());
    }

    pub fn approve(&mut self) {
        self.approved = true;
        self.settle();
    }

    /// `None` lifts it.
    pub fn set_cordon(&mut self, reason: Option<String>) {
        self.cordon = reason;
        self.settle();
    }

    /// `None` ends it.
    pub fn set_maintenance(&mut self, window: Option<Window>) {
        let earlier = std::mem::replace(&mut self.maintenance, window);
        self.proven &= earlier.is_none_or(|window| time::now() < window.starts_at);
        self.settle();
    }

    pub fn retire(&mut self, disks_destroyed: bool) -> Result<()> {
        use MachinePhase::*;
        let is_stuck =
            self.fault.is_some() && matches!(self.phase, StartingErase | Erasing | Quarantined);
        match self.phase {
            Leased => return Err(self.is("leased; cordon it, and retire it after the lease")),
            _ if is_stuck && (disks_destroyed || self.node_id().is_none()) => {
                (self.lease, self.trial) = (None, None);
            }
            _ if disks_destroyed && self.node_id().is_some() => {
                return Err(self.is("still being cleaned; leave disks_destroyed out"));
            }
            Quarantined => {
                return Err(self.is("not erased; restore it, or destroy its disks and say so"));
            }
            StartingBurnIn | BurningIn => self.phase = PoweringOff,
            _ => {}
        }
        self.retiring = true;
        self.settle();
        Ok(())
    }

    /// Other hardware needs another burn-in, and so does a retired machine that comes back.
    pub fn correct(&mut self, details: Details, approved: bool) -> Result<()> {
        if self.phase == MachinePhase::Retired {
            let (generation, cordon) = (self.generation + 1, self.cordon.take());
            *self = Self { generation, cordon, ..Self::new(details, approved) };
            return Ok(());
        }
        let Details { flavor, cabling, topology, mac_address, bmc, .. } = details;
        let is_unchecked = |mac| Some(mac) != self.mac_address.as_ref() && !self.macs.contains(mac);
        if (&flavor, &cabling) != (&self.flavor, &self.cabling)
            || mac_address.as_ref().is_some_and(is_unchecked)
        {
            if self.is_attached() {
                return Err(self.is("in service with other details"));
            }
            self.generation += 1;
            // A burn-in under way would judge what is no longer there.
            self.doubt();
        }
        (self.flavor, self.cabling, self.topology) = (flavor, cabling, topology);
        (self.mac_address, self.bmc) = (mac_address, bmc);
        self.settle();
        Ok(())
    }

    fn is(&self, what: &str) -> Error {
        Error::conflict(format!("machine {} is {what}", self.id))
    }
}
