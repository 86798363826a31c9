//! A network's own loop. It hands each phase to a device's writer, and minds the deadline.

use std::{convert::Infallible, time::Duration};

use domain::Result;
use reconcile::{Outcome, Step, Workflow};
use store::Mongo;

use crate::{
    model::{Device, Ending, Link, Network, Phase},
    store::Store,
};

const SETUP_DEADLINE: Duration = Duration::from_secs(10 * 60);
/// A writer's result wakes the loop, so this is only a backstop.
const REMINDER: Duration = Duration::from_secs(30);

pub struct Networks {
    store: Store,
}

impl Networks {
    pub fn new(store: Store) -> Self {
        Self { store }
    }

    async fn hand_over(&self, network: &Network, device: Device) -> Result<Outcome> {
        self.store.wake(device).await?;
        let reason = network.setback.as_ref().map_or(device.describe(), |setback| &setback.reason);
        Ok(Outcome::wait(reason, REMINDER))
    }

    async fn drain(&self, network: &mut Network, step: &Step<Infallible>) -> Result<Outcome> {
        if let Some(link) = &network.link {
            return self.await_link(link).await;
        }
        if network.is_default && self.store.has_ordered_networks(&network.tenant_id).await? {
            return Ok(step.poll("the tenant's other networks to be deleted"));
        }
        match self.store.machines_in(&network.id).await? {
            0 => network.advance(),
            held => return Ok(step.poll(format!("machines to leave the network ({held} left)"))),
        }
        Ok(Outcome::Advance)
    }

    async fn await_link(&self, link: &Link) -> Result<Outcome> {
        self.store.wake_all(link.awaited()).await?;
        Ok(link.waiting_for().map_or(Outcome::Done, |reason| Outcome::wait(reason, REMINDER)))
    }
}

impl Workflow for Networks {
    type Resource = Network;
    type Database = Mongo;
    type Effect = Infallible;

    async fn step(&self, network: &mut Network, step: &mut Step<Infallible>) -> Result<Outcome> {
        match network.phase {
            Phase::CreatingVrf | Phase::RemovingVrf => self.hand_over(network, Device::Ndfc).await,
            Phase::CheckingPartition | Phase::CreatingPartition | Phase::RemovingPartition => {
                self.hand_over(network, Device::Ufm).await
            }
            Phase::Draining => self.drain(network, step).await,
            Phase::Active if let Some(link) = &network.link => self.await_link(link).await,
            Phase::Active | Phase::Failed | Phase::Deleted => Ok(Outcome::Done),
        }
    }

    fn deadline(&self, network: &Network) -> Option<Duration> {
        network.phase.is_setup().then_some(SETUP_DEADLINE)
    }

    fn fail(&self, network: &mut Network, reason: String, _: &mut Step<Infallible>) {
        if network.phase.is_setup() {
            network.end(Ending::Failed(reason));
        }
    }
}
