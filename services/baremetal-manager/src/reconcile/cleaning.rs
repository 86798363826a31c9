//! The only teardown, after every lease and every burn-in.
//!
//! `clean` rests on this file. A machine loses its lease, and so can be offered, only in `Erasing`,
//! which it enters only after it was seen detached and MAAS was seen erasing it.

use std::time::Duration;

use domain::{Result, time};
use reconcile::Outcome;

use super::machine::{MachineFlow, Step, advance, lease};
use crate::{
    drivers::{Settling, maas::Status},
    model::{Entry, Erasure, Happening, Machine, MachinePhase},
};

/// How long detaching waits for the power to go off.
const POWER_OFF_PATIENCE: Duration = Duration::from_secs(10);

impl MachineFlow {
    /// First, because leaving a nodemap unmounts nobody.
    pub(super) async fn power_off(&self, machine: &mut Machine, step: &Step) -> Result<Outcome> {
        // Billing has stopped, so neither an absent MAAS nor a broken BMC may prolong access.
        if step.elapsed() >= POWER_OFF_PATIENCE {
            self.0.peers.park(machine).await?;
        }
        let (maas, id) = (&self.0.maas, &machine.id);
        // If MAAS no longer names our lease, the erase step finds out what became of the machine.
        // An erase under way, as after a restore, runs no tenant's system and must not be cut off.
        if let Some(host) = maas.held(id, lease(machine)?).await?
            && !host.status.is_letting_go()
        {
            if host.status == Status::Deploying {
                maas.abort(id, &step.claim).await?;
            }
            if !maas.switch_off(id, &step.claim).await? {
                return Ok(step.poll("the machine to power off"));
            }
        }
        Ok(advance(machine, MachinePhase::Detaching))
    }

    pub(super) async fn detach(&self, machine: &mut Machine) -> Result<Outcome> {
        Ok(match self.0.peers.park(machine).await? {
            Settling::Waiting(reason) | Settling::Obstructed(reason) => Outcome::ask_again(reason),
            Settling::Settled(_) => advance(machine, MachinePhase::StartingErase),
        })
    }

    /// A machine found Ready here proves nothing, since a release need not erase. It is allocated
    /// again and erased under our eyes.
    pub(super) async fn start_erase(
        &self,
        machine: &mut Machine,
        step: &mut Step,
    ) -> Result<Outcome> {
        let (maas, id) = (&self.0.maas, &machine.id);
        let Some(host) = maas.hold(id, lease(machine)?, &step.claim).await? else {
            return Ok(match maas.host(id).await? {
                Some(host) if host.status.is_letting_go() || host.status == Status::Ready => {
                    step.poll("MAAS to finish releasing the machine")
                }
                _ => give_up(machine, "the machine is no longer ours in MAAS", step),
            });
        };
        let erasing = match host.status {
            // Ours, begun by an attempt whose reply was lost.
            Status::Erasing => true,
            // MAAS would ignore a request to erase now.
            Status::Releasing => false,
            _ => maas.erase(id, &step.claim).await?,
        };
        Ok(if erasing {
            machine.erase_started_at = Some(time::now());
            machine.erase_seen_at = machine.erase_started_at;
            advance(machine, MachinePhase::Erasing)
        } else {
            step.poll("MAAS to begin erasing the machine")
        })
    }

    pub(super) async fn await_erase(
        &self,
        machine: &mut Machine,
        step: &mut Step,
    ) -> Result<Outcome> {
        let Some(host) = self.0.maas.host(&machine.id).await? else {
            return Ok(give_up(machine, "the machine vanished from MAAS while erasing", step));
        };
        let (now, limit) = (time::now(), self.0.deadlines.unwatched_erase);
        let watched = machine.erase_seen_at.is_some_and(|seen| now < seen + limit);
        Ok(match host.status {
            Status::Erasing => {
                machine.erase_seen_at = Some(now);
                step.poll("MAAS to erase the disks")
            }
            Status::Releasing => step.poll("MAAS to finish releasing the machine"),
            // While we were not looking, it may have failed and been released by hand.
            Status::Ready if !watched => advance(machine, MachinePhase::StartingErase),
            Status::Ready => {
                let erasure = Erasure::Verified { started_at: machine.erase_started_at.take() };
                step.stage(
                    Entry::new(&machine.id, Happening::Erased, "")
                        .of(machine.node_id())
                        .recording(erasure),
                );
                (machine.lease, machine.trial) = (None, None);
                machine.settle();
                let is_idle =
                    machine.phase == MachinePhase::Available && machine.maintenance.is_none();
                if is_idle { Outcome::Done } else { Outcome::Advance }
            }
            _ => {
                give_up(machine, &format!("the erase failed: MAAS says {}", host.status_name), step)
            }
        })
    }
}

/// The machine keeps its lease, as the mark of whose data may be on it.
fn give_up(machine: &mut Machine, fault: &str, step: &mut Step) -> Outcome {
    let erasure = Erasure::Failed { started_at: machine.erase_started_at.take() };
    step.stage(
        Entry::new(&machine.id, Happening::EraseFailed, fault)
            .of(machine.node_id())
            .recording(erasure),
    );
    machine.quarantine(fault);
    advance(machine, MachinePhase::Quarantined)
}
