//! A physical machine: its power, its disk, and the agent that runs on it.

mod cloud_init;
mod docker;
mod echo;
mod shell;
mod system;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use agent::mounts::Mount;
use agent::{Bootstrap, Release};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use self::cloud_init::{CloudConfig, decode as decode_base64};
pub use self::system::SimulatedHost;
use crate::exporters::Activity;
use crate::inventory::{Guid, MachineId};
use crate::kubernetes::Installation;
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
    /// Whether the installed system is running.
    #[serde(default)]
    booted: bool,
    /// Since the last boot.
    #[serde(default)]
    activity: Option<Activity>,
    #[serde(skip)]
    agent: Option<Arc<Wiring>>,
}

/// What joins a machine to its running agent.
#[derive(Default)]
struct Wiring {
    power: CancellationToken,
    /// Has the agent look at the hardware again, so that it never needs to poll.
    changed: Notify,
}

impl Machine {
    pub fn agent_running(&self) -> bool {
        self.agent.is_some()
    }

    /// `None` unless the installed system is running.
    pub fn activity(&self) -> Option<Activity> {
        self.activity
    }

    pub fn activity_mut(&mut self) -> Option<&mut Activity> {
        self.activity.as_mut()
    }

    pub fn has_link(&self, id: MachineId, guid: Guid) -> bool {
        self.fault != MachineFault::IbDown || id.guids().next() != Some(guid)
    }

    fn stop_agent(&mut self) {
        self.agent_started = false;
        if let Some(agent) = self.agent.take() {
            agent.power.cancel();
        }
    }
}

/// What a deployment and its tenant leave behind.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Disk {
    pub user_data: Arc<str>,
    pub drained: bool,
    pub agent_state: Option<Arc<str>>,
    #[serde(default)]
    system: System,
    #[serde(default)]
    pub kubernetes: Installation,
    #[serde(default)]
    docker: docker::Docker,
}

/// What has happened to the system since it was installed.
#[derive(Clone, Default, Deserialize, Serialize)]
struct System {
    boots: u32,
    task_results: Option<Arc<str>>,
    #[serde(default)]
    apps: Option<Arc<str>>,
    /// The agent, if it is not the image's.
    upgrade: Option<Release>,
    /// The agent before the last upgrade.
    previous: Option<Release>,
    /// The keys that the agent has set, by user.
    users: BTreeMap<String, Vec<String>>,
    /// By mount point.
    mounts: BTreeMap<String, Mount>,
}

impl Disk {
    pub fn installed_with(user_data: Arc<str>) -> Self {
        Self { user_data, ..Self::default() }
    }

    pub fn mount_at(&self, path: &str) -> Option<&Mount> {
        self.system.mounts.get(path)
    }

    fn agent(&self) -> Release {
        self.system.upgrade.clone().unwrap_or_else(system::preinstalled)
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
    /// The first InfiniBand link is down.
    IbDown,
    /// No new release of the agent starts on it.
    NoUpgrade,
    /// Its exporters are stopped.
    Exporter,
    /// kubeadm fails on it.
    Kubeadm,
    /// Its kubelet is stopped.
    Kubelet,
}

/// Adds what is on the machine's disk to its description.
pub fn describe(machine: &Machine, description: &mut Value) {
    let blank = Disk::default();
    let disk = machine.disk.as_ref().unwrap_or(&blank);
    let agent = machine.disk.as_ref().map(Disk::agent);
    description["files"] = json!(CloudConfig::parse(&disk.user_data).files());
    description["users"] = json!(disk.system.users);
    description["mounts"] = json!(disk.system.mounts);
    description["cluster"] = json!(disk.kubernetes.cluster());
    description["kubeadm_configurations"] = json!(disk.kubernetes.configurations);
    description["docker"] = json!(disk.docker);
    description["boots"] = json!(disk.system.boots);
    description["agent_version"] = json!(agent.as_ref().map(|agent| &agent.version));
    description["agent_sha256"] = json!(agent.as_ref().map(|agent| &agent.sha256));
}

/// Starts or stops the machine's agent. Call it after any change to power, status, VLANs or faults.
pub fn supervise(site: &Arc<Site>, world: &mut World, id: MachineId) {
    if let Some(cluster) =
        world.machine(id).disk.as_ref().and_then(|disk| disk.kubernetes.cluster())
    {
        site.api_servers.wake(cluster);
    }
    let up = world.maas.is_deployed(id) && world.machine(id).powered;
    if up != world.machine(id).booted {
        let machine = world.machine_mut(id);
        machine.booted = up;
        if let Some(disk) = &mut machine.disk {
            disk.system.boots += u32::from(up);
            disk.system.mounts.clear();
            disk.docker.lose_power();
        }
    }
    if up != world.machine(id).activity.is_some() {
        world.machine_mut(id).activity = up.then(Activity::begin);
    }
    if let Some(xid) = world.machine(id).xid
        && let Some(activity) = world.machine_mut(id).activity_mut()
    {
        activity.raise(xid);
    }

    let machine = world.machine(id);
    if !up || machine.fault == MachineFault::NoAgent {
        if machine.agent_started {
            world.machine_mut(id).stop_agent();
        }
    } else if let Some(agent) = &machine.agent {
        agent.changed.notify_one();
    } else if (machine.agent_started || world.ndfc.carries(id, MANAGEMENT_VLAN))
        && let Some(bootstrap) = machine.disk.as_ref().and_then(|disk| bootstrap(disk, id))
    {
        let (machine, wiring) = (world.machine_mut(id), Arc::new(Wiring::default()));
        machine.agent_started = true;
        machine.agent = Some(wiring.clone());
        let power = wiring.power.clone();
        let host = SimulatedHost { site: site.clone(), id, wiring };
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

pub fn on_loopback(endpoint: &str) -> bool {
    endpoint.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
        || endpoint.strip_prefix("localhost:").is_some_and(|port| port.parse::<u16>().is_ok())
}
