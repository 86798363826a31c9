//! The one physical world that every device acts on, and the site that runs it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::faults::Faults;
use crate::host::{self, Machine};
use crate::inventory::{Inventory, MachineId};
use crate::journal::{Journal, Journaled, Rows, Table};
use crate::keys::Keys;
use crate::ndfc::{MANAGEMENT_VLAN, PROVISIONING_VLAN};
use crate::{
    Config, Delays, idp, keycloak, kubernetes, lustre, maas, ndfc, panos, paths, portal, redfish,
    ufm,
};

/// Everything that survives a restart.
#[derive(Default)]
pub struct World {
    gpu_machines: u32,
    machines: Table<MachineId, Machine>,
    pub maas: maas::Region,
    pub ndfc: ndfc::Fabric,
    pub ufm: ufm::Subnet,
    /// Those of the machines that have had InfiniBand traffic.
    pub counters: Table<MachineId, ufm::Counters>,
    pub panos: panos::Firewall,
    pub lustre: lustre::Filesystem,
    pub keycloak: keycloak::Realms,
    pub clusters: kubernetes::Clusters,
    pub objects: kubernetes::Objects,
    /// The portal's realms whose key was ever rotated.
    pub rotations: Table<String, idp::Generations>,
    /// By order of arrival, from zero.
    pub inbox: Table<usize, Arc<portal::Call>>,
    /// Likewise, each machine as a deployment found it.
    pub deployments: Table<usize, Value>,
    pub faults: Faults,
    pub watch: paths::Watch,
}

impl World {
    pub fn machine(&self, id: MachineId) -> &Machine {
        &self.machines[&id]
    }

    pub fn machine_mut(&mut self, id: MachineId) -> &mut Machine {
        self.machines.get_or_insert_with(id, Machine::default)
    }

    /// Those of the network card that the machine has now.
    pub fn mac_addresses(&self, id: MachineId) -> [String; 2] {
        id.mac_addresses(self.maas.record(id).nic_swaps)
    }

    /// The physical truth about a machine.
    pub fn summary(&self, id: MachineId) -> Value {
        let machine = self.machine(id);
        let (shared, tenant): (Vec<u16>, Vec<u16>) = (self.ndfc.vlans(id).into_iter())
            .partition(|vlan| [MANAGEMENT_VLAN, PROVISIONING_VLAN].contains(vlan));
        json!({
            "machine_id": id.to_string(),
            "flavor": id.flavor().name,
            "powered": machine.powered,
            "disk_dirty": machine.disk.is_some(),
            "vlans": tenant,
            "shared_vlans": shared,
            "pkeys": self.ufm.pkeys(id).iter().map(ToString::to_string).collect::<Value>(),
            "nodemap": self.lustre.nodemap_of(id),
        })
    }

    /// Remembers what a deployment is about to overwrite, so that a dirty machine can be caught.
    pub fn note_deployment(&mut self, id: MachineId) {
        let mut found = self.summary(id);
        found["agent_name"] = json!(self.maas.record(id).agent_name());
        self.deployments.insert(self.deployments.len(), found);
    }

    /// Rebuilds the look-ups that the journal leaves out.
    pub fn reindex(&mut self) {
        self.maas.reindex();
        self.ndfc.reindex();
        self.ufm.reindex();
        self.panos.reindex();
        self.lustre.reindex();
    }

    /// Racks machines until there are `gpu_machines`. None is ever taken away, since a control
    /// plane may hold it.
    fn grow_to(&mut self, gpu_machines: u32) -> Inventory {
        self.gpu_machines = self.gpu_machines.max(gpu_machines);
        let inventory = Inventory::new(self.gpu_machines);
        for id in inventory.machines() {
            if !self.machines.contains_key(&id) {
                self.machines.insert(id, Machine::default());
                self.maas.enlist(id);
            }
        }
        inventory
    }
}

/// One line of the journal.
#[derive(Deserialize, Serialize)]
pub struct Changes {
    gpu_machines: u32,
    machines: Rows<MachineId, Machine>,
    maas: <maas::Region as Journaled>::Changes,
    ndfc: <ndfc::Fabric as Journaled>::Changes,
    ufm: <ufm::Subnet as Journaled>::Changes,
    #[serde(default)]
    ufm_settings: ufm::Settings,
    #[serde(default)]
    counters: Rows<MachineId, ufm::Counters>,
    #[serde(default)]
    panos: <panos::Firewall as Journaled>::Changes,
    lustre: <lustre::Filesystem as Journaled>::Changes,
    #[serde(default)]
    keycloak: <keycloak::Realms as Journaled>::Changes,
    #[serde(default)]
    clusters: <kubernetes::Clusters as Journaled>::Changes,
    #[serde(default)]
    objects: <kubernetes::Objects as Journaled>::Changes,
    #[serde(default)]
    rotations: Rows<String, idp::Generations>,
    inbox: Rows<usize, Arc<portal::Call>>,
    deployments: Rows<usize, Value>,
    faults: Faults,
    #[serde(default)]
    watch: <paths::Watch as Journaled>::Changes,
}

impl Journaled for World {
    type Changes = Changes;

    fn take_changes(&mut self) -> Changes {
        Changes {
            gpu_machines: self.gpu_machines,
            machines: self.machines.take_changes(),
            maas: self.maas.take_changes(),
            ndfc: self.ndfc.take_changes(),
            ufm: self.ufm.take_changes(),
            ufm_settings: self.ufm.settings.clone(),
            counters: self.counters.take_changes(),
            panos: self.panos.take_changes(),
            lustre: self.lustre.take_changes(),
            keycloak: self.keycloak.take_changes(),
            clusters: self.clusters.take_changes(),
            objects: self.objects.take_changes(),
            rotations: self.rotations.take_changes(),
            inbox: self.inbox.take_changes(),
            deployments: self.deployments.take_changes(),
            faults: self.faults.clone(),
            watch: self.watch.take_changes(),
        }
    }

    fn replay(&mut self, changes: Changes) {
        self.gpu_machines = changes.gpu_machines;
        self.machines.replay(changes.machines);
        self.maas.replay(changes.maas);
        self.ndfc.replay(changes.ndfc);
        self.ufm.replay(changes.ufm);
        self.ufm.settings = changes.ufm_settings;
        self.counters.replay(changes.counters);
        self.panos.replay(changes.panos);
        self.lustre.replay(changes.lustre);
        self.keycloak.replay(changes.keycloak);
        self.clusters.replay(changes.clusters);
        self.objects.replay(changes.objects);
        self.rotations.replay(changes.rotations);
        self.inbox.replay(changes.inbox);
        self.deployments.replay(changes.deployments);
        self.faults = changes.faults;
        self.watch.replay(changes.watch);
    }
}

/// The world, locked for a change. A watch sees the outcome before the lock is released.
pub struct WorldGuard<'a> {
    inventory: Inventory,
    world: MutexGuard<'a, World>,
}

impl Deref for WorldGuard<'_> {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for WorldGuard<'_> {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Drop for WorldGuard<'_> {
    fn drop(&mut self) {
        paths::observe(self.inventory, &mut self.world);
    }
}

/// A running world, with its settings and its background work.
pub struct Site {
    pub config: Config,
    pub inventory: Inventory,
    pub keys: Keys,
    pub keycloak_tokens: keycloak::Tokens,
    pub logins: idp::Logins,
    pub ndfc_tokens: ndfc::Tokens,
    pub bmc_sessions: redfish::Sessions,
    pub api_servers: kubernetes::Servers,
    /// Closes every SSH connection that is open.
    pub ssh_hangup: Notify,
    pub journal: Journal,
    delays: Mutex<Delays>,
    world: Mutex<World>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Site {
    /// Loads the saved world, and takes up whatever was under way in it.
    pub fn open(config: Config) -> anyhow::Result<Arc<Self>> {
        let (journal, mut world) = Journal::open(&config.dir)?;
        let site = Arc::new(Self {
            inventory: world.grow_to(config.machines),
            keys: Keys::new(&config.dir),
            keycloak_tokens: keycloak::Tokens::default(),
            logins: Default::default(),
            ndfc_tokens: ndfc::Tokens::default(),
            bmc_sessions: redfish::Sessions::default(),
            api_servers: kubernetes::Servers::default(),
            ssh_hangup: Notify::new(),
            journal,
            delays: Mutex::new(config.delays),
            world: Mutex::new(world),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            config,
        });
        let mut world = site.write();
        world.lustre.restart(site.config.lustre_version);
        kubernetes::resume(&site, &world);
        ndfc::resume(&site, &world);
        panos::resume(&site, &mut world.panos);
        for id in site.inventory.machines() {
            maas::resume(&site, &world, id);
            host::supervise(&site, &mut world, id);
        }
        drop(world);
        Ok(site)
    }

    pub fn delays(&self) -> Delays {
        *self.delays.lock()
    }

    /// What is under way keeps the delay that it started with.
    pub fn set_delays(&self, delays: Delays) {
        *self.delays.lock() = delays;
    }

    pub fn read(&self) -> impl Deref<Target = World> {
        self.world.lock()
    }

    /// Locks the world for a change, which the journal will soon hold.
    pub fn write(&self) -> WorldGuard<'_> {
        let world = self.world.lock();
        self.journal.note_change();
        WorldGuard { inventory: self.inventory, world }
    }

    /// For the journal alone.
    pub fn take_changes(&self) -> Changes {
        self.world.lock().take_changes()
    }

    /// Runs `work` until it ends or the simulator stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// Runs `work` on a thread. That cannot be cancelled, so stopping waits for it.
    pub fn spawn_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let site = self.clone();
        self.tasks.spawn_blocking(move || work(&site))
    }

    /// Changes the world once a device has taken its time.
    pub fn after(
        self: &Arc<Self>,
        delay: Duration,
        change: impl FnOnce(&Arc<Self>, &mut World) + Send + 'static,
    ) {
        let site = self.clone();
        self.spawn(async move {
            tokio::time::sleep(delay).await;
            change(&site, &mut site.write());
        });
    }

    pub fn cancel(&self) {
        self.stopping.cancel();
    }

    pub async fn shut_down(&self) {
        self.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
