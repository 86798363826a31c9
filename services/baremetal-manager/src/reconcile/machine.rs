//! Brings a machine into the pool: when it is new, and after every lease.
//!
//! `clean` rests on this file. A machine that has had a lease becomes available only from
//! `Erasing`, which it enters only after it was seen detached and MAAS was seen erasing it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use domain::{Error, NodeId, Result, time};
use reconcile::{Outcome, Workflow};
use store::Mongo;

use super::{Site, ask_again};
use crate::{
    drivers::{Settling, maas::Status},
    model::{Machine, MachinePhase},
};

/// How long detaching waits for the power to go off.
const POWER_OFF_PATIENCE: Duration = Duration::from_secs(10);

pub struct MachineFlow(pub Arc<Site>);

type Step = reconcile::Step<Infallible>;

impl Workflow for MachineFlow {
    type Resource = Machine;
    type Database = Mongo;
    type Effect = Infallible;

    async fn step(&self, machine: &mut Machine, step: &mut Step) -> Result<Outcome> {
        match machine.phase {
            MachinePhase::Onboarding => self.onboard(machine, step).await,
            MachinePhase::PoweringOff => self.power_off(machine, step).await,
            MachinePhase::Detaching => self.detach(machine).await,
            MachinePhase::StartingErase => self.start_erase(machine, step).await,
            MachinePhase::Erasing => self.await_erase(machine, step).await,
            MachinePhase::Available | MachinePhase::Leased | MachinePhase::Quarantined => {
                Ok(Outcome::Done)
            }
        }
    }

    fn deadline(&self, machine: &Machine) -> Option<Duration> {
        match machine.phase {
            MachinePhase::Available | MachinePhase::Leased | MachinePhase::Quarantined => None,
            MachinePhase::Erasing => Some(self.0.deadlines.erase),
            _ => Some(self.0.deadlines.other),
        }
    }

    fn fail(&self, machine: &mut Machine, reason: String, _: &mut Step) {
        machine.fail(reason);
    }
}

impl MachineFlow {
    async fn onboard(&self, machine: &mut Machine, step: &Step) -> Result<Outcome> {
        match self.0.maas.host(&machine.id).await? {
            None => return Ok(Outcome::Fail("MAAS does not know the machine".into())),
            Some(host) if host.status != Status::Ready => {
                return Ok(step.poll(format!("MAAS to say Ready, not {}", host.status_name)));
            }
            Some(_) => {}
        }
        Ok(match self.0.peers.park(machine).await? {
            Settling::Waiting(reason) | Settling::Obstructed(reason) => ask_again(reason),
            Settling::Settled(_) => advance(machine, MachinePhase::Available),
        })
    }

    /// First, because leaving a nodemap unmounts nobody.
    async fn power_off(&self, machine: &mut Machine, step: &Step) -> Result<Outcome> {
        // Billing has stopped, so neither an absent MAAS nor a broken BMC may prolong access.
        if step.elapsed() >= POWER_OFF_PATIENCE {
            self.0.peers.park(machine).await?;
        }
        let (maas, id) = (&self.0.maas, &machine.id);
        // If MAAS no longer names our lease, the erase step finds out what became of the machine.
        // An erase under way, as after a restore, runs no tenant's system and must not be cut off.
        if let Some(host) = maas.held(id, lease(machine)?).await?
            && !matches!(host.status, Status::Erasing | Status::Releasing)
        {
            if host.status == Status::Deploying {
                maas.abort(id, &step.claim).await?;
            }
            if !maas.is_off(id).await? {
                maas.power_off(id, &step.claim).await?;
                if !maas.is_off(id).await? {
                    return Ok(step.poll("the machine to power off"));
                }
            }
        }
        Ok(advance(machine, MachinePhase::Detaching))
    }

    async fn detach(&self, machine: &mut Machine) -> Result<Outcome> {
        Ok(match self.0.peers.park(machine).await? {
            Settling::Waiting(reason) | Settling::Obstructed(reason) => ask_again(reason),
            Settling::Settled(_) => advance(machine, MachinePhase::StartingErase),
        })
    }

    /// A machine found Ready here proves nothing, since a release need not erase. It is allocated
    /// again and erased under our eyes.
    async fn start_erase(&self, machine: &mut Machine, step: &Step) -> Result<Outcome> {
        let (maas, id) = (&self.0.maas, &machine.id);
        let Some(host) = maas.hold(id, lease(machine)?, &step.claim).await? else {
            return Ok(match maas.host(id).await? {
                Some(host)
                    if matches!(
                        host.status,
                        Status::Releasing | Status::Erasing | Status::Ready
                    ) =>
                {
                    step.poll("MAAS to finish releasing the machine")
                }
                _ => quarantine(machine, "the machine is no longer ours in MAAS".into()),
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
            machine.erase_seen_at = Some(time::now());
            advance(machine, MachinePhase::Erasing)
        } else {
            step.poll("MAAS to begin erasing the machine")
        })
    }

    async fn await_erase(&self, machine: &mut Machine, step: &Step) -> Result<Outcome> {
        let Some(host) = self.0.maas.host(&machine.id).await? else {
            return Ok(quarantine(machine, "the machine vanished from MAAS while erasing".into()));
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
            Status::Ready if machine.fault.is_some() => advance(machine, MachinePhase::Quarantined),
            Status::Ready => {
                machine.lease = None;
                advance(machine, MachinePhase::Available)
            }
            _ => quarantine(machine, format!("the erase failed: MAAS says {}", host.status_name)),
        })
    }
}

fn advance(machine: &mut Machine, phase: MachinePhase) -> Outcome {
    machine.phase = phase;
    Outcome::Advance
}

fn quarantine(machine: &mut Machine, fault: String) -> Outcome {
    machine.fault = Some(match machine.fault.take() {
        Some(earlier) if earlier != fault => format!("{earlier}; then {fault}"),
        _ => fault,
    });
    advance(machine, MachinePhase::Quarantined)
}

fn lease(machine: &Machine) -> Result<&NodeId> {
    machine.lease.as_ref().ok_or_else(|| Error::internal("a machine is being cleaned of no lease"))
}
