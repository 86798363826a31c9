//! A device's one writer. Each pass starts from the records and from what the device shows, and
//! remembers nothing, so a crash or a changed wish needs no handling of its own.

use std::{convert::Infallible, sync::Arc, time::Duration};

use domain::{Error, Result, time};
use parking_lot::Mutex;
use reconcile::{Claim, Outcome, Record, Resource, Step, Workflow, sabotage};
use store::Mongo;
use tokio::time::{Instant, sleep_until};

use super::{firewall, members, partition, patrol, ports, spares, uplink, vrf};
use crate::recovery;
use crate::{
    drivers::Devices,
    firewall::Linked,
    model::{Device, Ending, Errand, Link, Machine, Network, Phase, Setback},
    store::{Finding, Stock, Store},
};

/// Finds work whose wake-up was lost in a crash.
const BACKSTOP: Duration = Duration::from_secs(10);
/// Networks are handled one by one, so machines get a turn after this long.
const NETWORKS_TURN: Duration = Duration::from_secs(2);
/// A pass reads the whole fabric, however few machines it moves. So the next one waits four times as long
/// as it took, up to this, and finds more to merge.
const LONGEST_REST: Duration = Duration::from_secs(1);

/// A report that shows drift brings the next round forward, but not closer than this to the last.
const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);

/// A link's substep.
const LINKING: &str = "LINKING";

pub struct Writers {
    store: Store,
    devices: Arc<Devices>,
    stock: Arc<Stock>,
    patrol_every: Duration,
    rested_at: [Mutex<Instant>; Device::ALL.len()],
    next_round_at: [Mutex<Instant>; Device::ALL.len()],
}

impl Writers {
    pub fn new(
        store: Store,
        devices: Arc<Devices>,
        stock: Arc<Stock>,
        patrol_every: Duration,
    ) -> Self {
        let now = || Device::ALL.map(|_| Mutex::new(Instant::now()));
        Self { store, devices, stock, patrol_every, rested_at: now(), next_round_at: now() }
    }

    /// Returns how soon there may be more to do.
    async fn serve_networks(&self, claim: &Claim, device: Device) -> Result<Duration> {
        let mut waiting = self.store.networks_awaiting(device).await?;
        waiting.sort_by_key(|record| record.progress.since);
        let (due, pause) = due(waiting, |record| record.resource.setback.as_ref());
        let started = Instant::now();
        for Record { resource, origin, .. } in due {
            origin
                .run(resource.phase.name(), None, self.serve_network(claim, device, &resource))
                .await?;
            if started.elapsed() > NETWORKS_TURN {
                break;
            }
        }
        Ok(pause)
    }

    async fn serve_network(&self, claim: &Claim, device: Device, network: &Network) -> Result<()> {
        let Network { id, phase, .. } = network;
        let name = substep(device, phase.name());
        let result = sabotage::substep(name, network, || self.do_phase(claim, network)).await;
        if let Err(error) = &result {
            tracing::warn!(network_id = %id, error = domain::chain(error), "a network had a setback");
        }
        let conclude = |network: &mut Network| match &result {
            Ok(()) => network.advance(),
            Err(refusal) if phase.is_setup() && !refusal.is_transient() => {
                network.end(Ending::Failed(refusal.detail.clone()));
            }
            Err(error) => {
                network.setback =
                    Some(Setback::after(network.setback.as_ref(), error.detail.clone()));
            }
        };
        claim.fence(async { Ok(self.store.change_network(id, *phase, conclude).await?) }).await
    }

    async fn do_phase(&self, claim: &Claim, network: &Network) -> Result<()> {
        let (store, devices @ Devices { ndfc, shared, .. }) = (&self.store, &*self.devices);
        let Network { id, phase, plan, .. } = network;
        let plan = plan.as_ref().ok_or_else(|| Error::internal("a network in hand has no plan"))?;
        match (phase, plan.partition) {
            (Phase::CreatingVrf, _) => match ndfc.flaw_of(shared).await? {
                Some(flaw) => Err(Error::conflict(flaw)),
                None => vrf::create(ndfc, claim, plan).await,
            },
            (Phase::RemovingVrf, _) => vrf::remove(ndfc, claim, plan).await,
            (Phase::CheckingPartition, Some(it)) => {
                partition::check(devices.ufm()?, store, id, it).await
            }
            (Phase::CreatingPartition, Some(it)) => {
                partition::create(devices.ufm()?, claim, it).await
            }
            (Phase::RemovingPartition, Some(it)) => {
                partition::remove(devices.ufm()?, claim, store, id, it).await
            }
            _ => Err(Error::internal(format!("a writer has nothing to do in {}", phase.name()))),
        }
    }

    /// Returns how soon there may be more to do.
    async fn serve_machines(&self, claim: &Claim, device: Device) -> Result<Duration> {
        let rested_at = &self.rested_at[device as usize];
        let start_at = *rested_at.lock();
        sleep_until(start_at).await;

        let started = Instant::now();
        let waiting = self.store.machines_awaiting(device).await?;
        let (machines, pause) = due(waiting, |machine| machine.standing(device).setback());
        if !machines.is_empty() {
            let name = |machine: &Machine| substep(device, machine.errand().into());
            let work = |machines| self.findings(claim, device, machines);
            let findings =
                sabotage::substeps(machines, name, work, |it, error| setback(it, &error)).await;
            claim.fence(async { Ok(self.store.note_findings(device, &findings).await?) }).await?;
            *rested_at.lock() = Instant::now() + LONGEST_REST.min(started.elapsed() * 4);
        }
        Ok(pause)
    }

    async fn findings(
        &self,
        claim: &Claim,
        device: Device,
        machines: Vec<Machine>,
    ) -> Vec<Finding> {
        self.move_machines(claim, device, &machines).await.unwrap_or_else(|error| {
            tracing::warn!(?device, error = domain::chain(&error), "cannot move machines");
            machines.iter().map(|machine| setback(machine, &error)).collect()
        })
    }

    async fn move_machines(
        &self,
        claim: &Claim,
        device: Device,
        machines: &[Machine],
    ) -> Result<Vec<Finding>> {
        // Read after the machines: a network that is still active cannot drain without seeing them.
        let seats: Vec<_> = machines.iter().flat_map(Machine::seats).collect();
        let networks = self.store.networks_of(&seats).await?;
        let devices @ Devices { ndfc, shared, .. } = &*self.devices;
        match device {
            Device::Ndfc => ports::apply(ndfc, claim, shared, &networks, machines).await,
            Device::Ufm => members::apply(devices.ufm()?, claim, &networks, machines).await,
            Device::Panos => Ok(Vec::new()),
        }
    }

    /// Returns how soon there may be more to do.
    async fn serve_links(&self, claim: &Claim, device: Device) -> Result<Duration> {
        let waiting = self.store.links_awaiting(device).await?;
        let waiting = waiting.into_iter().map(|record| record.resource).collect();
        let (networks, pause) =
            due(waiting, |it: &Network| it.link.as_ref()?.standing(device).setback());
        if !networks.is_empty() {
            let name = |_: &Network| substep(device, LINKING);
            let work = |networks| self.link(claim, device, networks);
            let failure = |it: &Network, error: Error| (it.clone(), Err(error.detail));
            for (network, finding) in sabotage::substeps(networks, name, work, failure).await {
                claim
                    .fence(async { Ok(self.store.note_link(device, &network, &finding).await?) })
                    .await?;
            }
        }
        Ok(pause)
    }

    async fn link(
        &self,
        claim: &Claim,
        device: Device,
        networks: Vec<Network>,
    ) -> Vec<(Network, Result<(), String>)> {
        let links: Vec<_> = networks.iter().filter_map(Linked::of).collect();
        let applied = async {
            let panos = self.devices.panos()?;
            match device {
                Device::Panos => firewall::apply(panos, claim, &links).await,
                _ => {
                    uplink::apply(&self.devices.ndfc, claim, &panos.config.switch_ports, &links)
                        .await
                }
            }
        };
        let findings = applied.await.unwrap_or_else(|error| {
            tracing::warn!(?device, error = domain::chain(&error), "cannot link networks");
            vec![Err(error.detail); links.len()]
        });
        networks.into_iter().filter(|it| Linked::of(it).is_some()).zip(findings).collect()
    }

    /// Returns how soon there may be more to do.
    async fn serve_spares(&self, claim: &Claim) -> Duration {
        match spares::tend(&self.devices.ndfc, claim, &self.store, &self.stock).await {
            Ok(true) => return Duration::ZERO,
            Ok(false) => {}
            Err(error) => {
                tracing::warn!(error = domain::chain(&error), "cannot tend the warm VRFs")
            }
        }
        BACKSTOP
    }

    /// Returns how soon the next round is due. One that fails waits for that.
    async fn patrol(&self, claim: &Claim, device: Device) -> Result<Duration> {
        let (schedule, next_at) = (&self.store.schedule, &self.next_round_at[device as usize]);
        let rest = next_at.lock().duration_since(Instant::now());
        let pause = schedule.due_in(device.as_ref(), self.patrol_every).await?.max(rest);
        if !pause.is_zero() {
            return Ok(pause);
        }
        schedule.begin(device.as_ref()).await?;
        let Self { devices, store, stock, .. } = self;
        let round = async {
            patrol::walk(devices, claim, store, device).await?;
            recovery::forget_removed(devices, store, stock, device).await
        };
        if let Err(error) = round.await {
            tracing::warn!(?device, error = domain::chain(&error), "cannot patrol a device");
        }
        *next_at.lock() = Instant::now() + BETWEEN_ROUNDS;
        Ok(BETWEEN_ROUNDS)
    }
}

impl Workflow for Writers {
    type Resource = Device;
    type Database = Mongo;
    type Effect = Infallible;

    async fn step(&self, device: &mut Device, step: &mut Step<Infallible>) -> Result<Outcome> {
        let (claim, device, mut pause) = (&step.claim, *device, BACKSTOP);
        if device != Device::Panos {
            pause = pause.min(self.serve_networks(claim, device).await?);
            pause = pause.min(self.serve_machines(claim, device).await?);
        }
        if Link::DEVICES.contains(&device) {
            pause = pause.min(self.serve_links(claim, device).await?);
        }
        if device == Device::Ndfc {
            pause = pause.min(self.serve_spares(claim).await);
        }
        Ok(match pause.min(self.patrol(claim, device).await?) {
            Duration::ZERO => Outcome::Advance,
            pause => Outcome::wait("work", pause),
        })
    }

    fn deadline(&self, _: &Device) -> Option<Duration> {
        None
    }

    /// A writer has no end: it tries again.
    fn fail(&self, _: &mut Device, _: String, _: &mut Step<Infallible>) {}

    fn substeps() -> Vec<String> {
        let of = |device| {
            let phases = Phase::of(device).iter().map(|phase| phase.name());
            let errands = Errand::of(device).iter().map(<&str>::from);
            let linking = Link::DEVICES.contains(&device).then_some(LINKING);
            phases.chain(errands).chain(linking).map(move |name| substep(device, name))
        };
        Device::ALL.into_iter().flat_map(of).collect()
    }
}

fn setback(machine: &Machine, error: &Error) -> Finding {
    Finding::new(machine, Err(error.detail.clone()))
}

fn substep(device: Device, name: &str) -> String {
    format!("{}/{}/{name}", Device::SERVICE, device.as_ref())
}

/// Those that are not backing off, and the time until the next look: none if any are due.
fn due<T>(mut waiting: Vec<T>, setback: impl Fn(&T) -> Option<&Setback>) -> (Vec<T>, Duration) {
    let now = time::now();
    let time_left = |item: &T| {
        setback(item).and_then(|setback| (setback.retry_at - now).to_std().ok()).unwrap_or_default()
    };
    let pause = waiting.iter().map(time_left).fold(BACKSTOP, Duration::min);
    waiting.retain(|item| time_left(item).is_zero());
    (waiting, pause)
}
