//! A machine while no tenant has it: see [`super::cleaning`] and [`super::burn_in`].

use std::{sync::Arc, time::Duration};

use domain::{Error, NodeId, Result, time};
use reconcile::{Outcome, Workflow};
use store::{Mongo, mongo::Tx};

use super::{Site, burn_in};
use crate::model::{Entry, Happening, Machine, MachinePhase};

pub struct MachineFlow(pub Arc<Site>);

pub(super) type Step = reconcile::Step<Entry>;

impl Workflow for MachineFlow {
    type Resource = Machine;
    type Database = Mongo;
    type Effect = Entry;

    async fn step(&self, machine: &mut Machine, step: &mut Step) -> Result<Outcome> {
        use MachinePhase::*;
        match machine.phase {
            Inspecting => self.inspect(machine, step).await,
            StartingBurnIn => self.start_burn_in(machine, step).await,
            BurningIn => self.await_burn_in(machine, step).await,
            PoweringOff => self.power_off(machine, step).await,
            Detaching => self.detach(machine).await,
            StartingErase => self.start_erase(machine, step).await,
            Erasing => self.await_erase(machine, step).await,
            Available | AwaitingApproval | Cordoned | Maintenance => {
                Ok(follow_window(machine, step))
            }
            Leased | Quarantined | Retired => Ok(Outcome::Done),
        }
    }

    fn deadline(&self, machine: &Machine) -> Option<Duration> {
        use MachinePhase::*;
        match machine.phase {
            BurningIn => Some(self.0.deadlines.burn_in),
            Erasing => Some(self.0.deadlines.erase),
            Inspecting | StartingBurnIn | PoweringOff | Detaching | StartingErase => {
                Some(self.0.deadlines.other)
            }
            Available | AwaitingApproval | Cordoned | Maintenance | Leased | Quarantined
            | Retired => None,
        }
    }

    fn fail(&self, machine: &mut Machine, reason: String, step: &mut Step) {
        use MachinePhase::*;
        // With a dead BMC it must still come to where an operator can retire it.
        if machine.phase == PoweringOff {
            machine.phase = Detaching;
        }
        match machine.phase {
            Inspecting | StartingBurnIn | BurningIn => {
                burn_in::conclude(machine, Some(reason), step)
            }
            // Cleaning goes on, and so may fail again and again.
            PoweringOff | Detaching | StartingErase | Erasing if machine.fault.is_none() => {
                step.stage(
                    Entry::new(&machine.id, Happening::Quarantined, &reason).of(machine.node_id()),
                );
                machine.quarantine(&reason);
            }
            _ => {}
        }
    }

    async fn apply(&self, tx: &mut Tx, entry: &Entry) -> store::Result<()> {
        self.0.store.note(tx, std::slice::from_ref(entry)).await
    }
}

/// An idle machine moves only as its maintenance comes and goes.
fn follow_window(machine: &mut Machine, step: &mut Step) -> Outcome {
    let Some(window) = machine.maintenance.clone() else { return Outcome::Done };
    // Read first, so that an edge which passes meanwhile is not waited past.
    let (before, is_withheld) = (machine.phase, window.withheld_from <= time::now());
    machine.settle();
    if machine.maintenance.is_none() {
        step.stage(Entry::new(&machine.id, Happening::MaintenanceEnded, window.reason));
    }
    match is_withheld {
        _ if machine.phase != before => Outcome::Advance,
        true => Outcome::wait_until("its maintenance to end", window.ends_at),
        false => Outcome::wait_until("its maintenance to come near", window.withheld_from),
    }
}

pub(super) fn advance(machine: &mut Machine, phase: MachinePhase) -> Outcome {
    machine.phase = phase;
    Outcome::Advance
}

pub(super) fn lease(machine: &Machine) -> Result<&NodeId> {
    machine.lease.as_ref().ok_or_else(|| Error::internal("a machine is at work for no lease"))
}
