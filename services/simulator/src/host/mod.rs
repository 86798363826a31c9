//! A physical machine: its power, its disk, and the agent that runs on it.

mod cloud_init;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use agent::{Bootstrap, Gpu, Host};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use self::cloud_init::{CloudConfig, decode as decode_base64};
use crate::inventory::{GPU_MODEL, MachineId};
use crate::ndfc::MANAGEMENT_VLAN;
use crate::world::{Site, World};

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Machine {
    pub powered: bool,
    /// `None` is a blank disk.
    pub disk: Option<Disk>,
    pub fault: MachineFault,
    /// The GPU error that the machine has raised.
    pub xid: Option<u32>,
    /// Whether the agent has started since the last boot. It then outlives a change of VLANs.
    agent_started: bool,
    #[serde(skip)]
    agent: Option<CancellationToken>,
}

impl Machine {
    pub fn agent_running(&self) -> bool {
        self.agent.is_some()
    }

    fn stop_agent(&mut self) {
        self.agent_started = false;
        if let Some(agent) = self.agent.take() {
            agent.cancel();
        }
    }
}

/// What a deployment and its tenant leave behind.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Disk {
    pub user_data: Arc<str>,
    pub drained: bool,
    agent_state: Option<Arc<str>>,
}

impl Disk {
    pub fn installed_with(user_data: Arc<str>) -> Self {
        Self { user_data, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MachineFault {
    #[default]
    None,
    Deploy,
    Erase,
    Xid,
    /// Deploys, but never enrols.
    NoAgent,
    /// Reports one GPU too few.
    GpuMissing,
}

/// Starts or stops the machine's agent. Call it after any change to power, status, VLANs or faults.
pub fn supervise(site: &Arc<Site>, world: &mut World, id: MachineId) {
    let machine = world.machine(id);
    let up = world.maas.is_deployed(id) && machine.powered;

    if !up || machine.fault == MachineFault::NoAgent {
        if machine.agent_started {
            world.machine_mut(id).stop_agent();
        }
    } else if machine.agent.is_none()
        && (machine.agent_started || world.ndfc.carries(id, MANAGEMENT_VLAN))
        && let Some(bootstrap) = machine.disk.as_ref().and_then(|disk| bootstrap(disk, id))
    {
        let (machine, power) = (world.machine_mut(id), CancellationToken::new());
        machine.agent_started = true;
        machine.agent = Some(power.clone());
        let host = SimulatedHost { site: site.clone(), id, power: power.clone() };
        site.spawn(async move {
            if let Some(Err(error)) = power.run_until_cancelled(agent::run(bootstrap, host)).await {
                tracing::warn!(machine = %id, "the agent gave up: {:#}", anyhow::Error::new(error));
            }
        });
    }
}

fn bootstrap(disk: &Disk, id: MachineId) -> Option<Bootstrap> {
    let file = CloudConfig::parse(&disk.user_data).file(Bootstrap::PATH)?;
    let Ok(bootstrap) = serde_json::from_slice::<Bootstrap>(&file) else {
        tracing::warn!(machine = %id, "the agent's bootstrap is malformed");
        return None;
    };
    // User data can name any address, and the simulator must not leave this computer.
    if !on_loopback(&bootstrap.endpoint) {
        tracing::warn!(machine = %id, bootstrap.endpoint, "the agent's endpoint is not on loopback");
        return None;
    }
    Some(bootstrap)
}

fn on_loopback(endpoint: &str) -> bool {
    endpoint.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
        || endpoint.strip_prefix("localhost:").is_some_and(|port| port.parse::<u16>().is_ok())
}

struct SimulatedHost {
    site: Arc<Site>,
    id: MachineId,
    power: CancellationToken,
}

impl SimulatedHost {
    /// An agent that has just lost power must not write to the next tenant's disk.
    fn with_disk<T>(&self, access: impl FnOnce(&mut Disk) -> T) -> io::Result<T> {
        let mut world = self.site.write();
        let disk = world.machine_mut(self.id).disk.as_mut().filter(|_| !self.power.is_cancelled());
        disk.map(access).ok_or_else(|| io::Error::other("the machine is off"))
    }
}

impl Host for SimulatedHost {
    async fn mac_addresses(&self) -> io::Result<Vec<String>> {
        Ok(self.id.mac_addresses().into())
    }

    async fn gpus(&self) -> io::Result<Vec<Gpu>> {
        let missing = self.site.read().machine(self.id).fault == MachineFault::GpuMissing;
        let working = self.id.gpu_uuids().skip(missing.into());
        Ok(working.map(|uuid| Gpu { uuid, model: GPU_MODEL.into() }).collect())
    }

    async fn drain(&self) -> io::Result<()> {
        self.with_disk(|disk| disk.drained = true)
    }

    async fn load_state(&self) -> io::Result<Option<String>> {
        self.with_disk(|disk| disk.agent_state.as_deref().map(str::to_owned))
    }

    async fn save_state(&self, state: &str) -> io::Result<()> {
        self.with_disk(|disk| disk.agent_state = Some(state.into()))?;
        self.site.journal.flushed().await;
        Ok(())
    }
}
