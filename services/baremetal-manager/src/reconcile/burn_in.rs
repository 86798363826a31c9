//! Proves a machine: our own image is deployed on it, and the agent there tests it and reports.

use agent::BurnIn;
use domain::{Error, NodeId, Result, parse};
use reconcile::Outcome;

use super::machine::{MachineFlow, Step, advance, lease};
use crate::{
    drivers::{Settling, maas::Status},
    model::{Entry, Happening, Machine, MachinePhase, Trial},
};
use domain::time;

const TAKEN: &str = "the machine is no longer ours in MAAS";

impl MachineFlow {
    pub(super) async fn inspect(&self, machine: &mut Machine, step: &mut Step) -> Result<Outcome> {
        let Some(host) = self.0.maas.host(&machine.id).await? else {
            return Ok(Outcome::Fail("MAAS does not know the machine".into()));
        };
        // Before any port is touched, since they may be another machine's.
        if let Some(given) = machine.mac_address.as_ref().filter(|mac| !host.macs().contains(mac)) {
            return Ok(Outcome::Fail(format!("MAAS knows no port {given} on the machine")));
        }
        if host.status != Status::Ready {
            return Ok(step.poll(format!("MAAS to say Ready, not {}", host.status_name)));
        }
        if let Settling::Waiting(reason) | Settling::Obstructed(reason) =
            self.0.peers.park(machine).await?
        {
            return Ok(Outcome::ask_again(reason));
        }
        if let (Some(redfish), Some(bmc)) = (&self.0.redfish, &machine.bmc) {
            let found = redfish.read(bmc).await?;
            if let Some(changes) =
                machine.hardware.as_ref().and_then(|earlier| found.changes_since(earlier))
            {
                step.stage(Entry::new(&machine.id, Happening::HardwareChanged, changes));
            }
            machine.hardware = Some(found);
        }
        let id = parse("lease", &format!("burn-in-{}", NodeId::generate()))?;
        machine.macs = host.macs();
        machine.trial =
            Some(Trial { token: self.0.new_token(&id)?, findings: None, gpus_failed: false });
        (machine.boot_mac, machine.hostname, machine.lease) =
            (host.boot_mac(), host.hostname, Some(id));
        Ok(advance(machine, MachinePhase::StartingBurnIn))
    }

    pub(super) async fn start_burn_in(
        &self,
        machine: &mut Machine,
        step: &Step,
    ) -> Result<Outcome> {
        let (site, id, lease) = (&self.0, &machine.id, lease(machine)?);
        let Some(host) = site.maas.hold(id, lease, &step.claim).await? else {
            return Ok(Outcome::Fail(TAKEN.into()));
        };
        // In any other state, an earlier attempt went through.
        if host.status == Status::Allocated {
            let burn_in = BurnIn { machine_id: id.clone(), level: site.burn_in.level };
            let user_data = site.cloud_init.for_burn_in(
                lease,
                site.token(lease, &trial(machine)?.token)?,
                burn_in,
            )?;
            site.maas.deploy(id, &site.burn_in.maas_image, &user_data, &step.claim).await?;
        }
        Ok(advance(machine, MachinePhase::BurningIn))
    }

    /// The agent's report changes the record, which wakes this step.
    pub(super) async fn await_burn_in(
        &self,
        machine: &mut Machine,
        step: &mut Step,
    ) -> Result<Outcome> {
        if let &Trial { findings: Some(ref findings), gpus_failed, .. } = trial(machine)? {
            let fault = (!findings.is_empty()).then(|| findings.join("; "));
            if fault.is_none() {
                machine.tested_at = Some(time::now());
            }
            // Sound GPUs refute what was suspected, whatever else is wrong.
            machine.outages.retain(|_| gpus_failed);
            machine.outages.iter_mut().for_each(|outage| outage.confirmed = true);
            conclude(machine, fault, step);
            return Ok(Outcome::Advance);
        }
        Ok(match self.0.maas.held(&machine.id, lease(machine)?).await? {
            Some(host) if host.status == Status::Deploying => {
                step.poll("MAAS to install the burn-in image")
            }
            Some(host) if host.status == Status::Deployed => {
                Outcome::wait("the agent's burn-in report", self.0.deadlines.other)
            }
            Some(host) => Outcome::Fail(format!(
                "the machine failed to deploy: MAAS says {}",
                host.status_name
            )),
            None => Outcome::Fail(TAKEN.into()),
        })
    }
}

/// Passed or not, whatever was deployed is erased.
pub(super) fn conclude(machine: &mut Machine, fault: Option<String>, step: &mut Step) {
    machine.proven = fault.is_none();
    if machine.lease.is_some() {
        machine.phase = MachinePhase::PoweringOff;
    }
    match fault {
        None => step.stage(Entry::new(&machine.id, Happening::BurnInPassed, "")),
        Some(fault) => {
            machine.quarantine(&format!("burn-in failed: {fault}"));
            step.stage(Entry::new(&machine.id, Happening::BurnInFailed, fault));
        }
    }
}

fn trial(machine: &Machine) -> Result<&Trial> {
    machine
        .trial
        .as_ref()
        .ok_or_else(|| Error::internal("a machine is in a burn-in that never began"))
}
