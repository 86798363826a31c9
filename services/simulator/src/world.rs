//! The one physical world that every device acts on, and the site that runs it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::faults::Faults;
use crate::host::{self, Machine};
use crate::inventory::{Inventory, MachineId};
use crate::snapshot::{self, Progress};
use crate::{Config, Delays, idp, lustre, maas, ndfc, portal, ufm};

/// Everything that survives a restart.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct World {
    gpu_machines: u32,
    machines: Vec<Machine>,
    pub maas: maas::Region,
    pub ndfc: ndfc::Fabric,
    pub ufm: ufm::Subnet,
    pub lustre: lustre::Filesystem,
    pub inbox: Vec<Arc<portal::Call>>,
    pub faults: Faults,
}

impl World {
    pub fn machine(&self, id: MachineId) -> &Machine {
        &self.machines[id.index()]
    }

    pub fn machine_mut(&mut self, id: MachineId) -> &mut Machine {
        &mut self.machines[id.index()]
    }

    /// Racks machines until there are `gpu_machines`. None is ever taken away, since a control
    /// plane may hold it.
    fn grow_to(&mut self, gpu_machines: u32) -> Inventory {
        self.gpu_machines = self.gpu_machines.max(gpu_machines);
        let inventory = Inventory::new(self.gpu_machines);
        self.machines.resize_with(inventory.count(), Machine::default);
        self.maas.enlist(inventory);
        inventory
    }
}

/// A running world, with its settings and its background work.
pub struct Site {
    pub config: Config,
    pub inventory: Inventory,
    pub realms: idp::Realms,
    pub ndfc_tokens: ndfc::Tokens,
    /// Closes every SSH connection that is open.
    pub ssh_hangup: Notify,
    pub progress: Progress,
    delays: Mutex<Delays>,
    world: Mutex<World>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Site {
    /// Loads the last snapshot, and takes up whatever was under way in it.
    pub fn open(config: Config) -> anyhow::Result<Arc<Self>> {
        let mut world = snapshot::load(&config.dir)?.unwrap_or_default();
        let site = Arc::new(Self {
            inventory: world.grow_to(config.machines),
            realms: idp::Realms::new(&config.dir),
            ndfc_tokens: ndfc::Tokens::default(),
            ssh_hangup: Notify::new(),
            progress: Progress::default(),
            delays: Mutex::new(config.delays),
            world: Mutex::new(world),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            config,
        });
        let mut world = site.write();
        world.lustre.restart(site.config.lustre_version);
        ndfc::resume(&site, &world);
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

    pub fn read(&self) -> impl std::ops::Deref<Target = World> {
        self.world.lock()
    }

    /// Locks the world for a change, which the next snapshot will hold.
    pub fn write(&self) -> MutexGuard<'_, World> {
        let world = self.world.lock();
        self.progress.note_change();
        world
    }

    /// Runs `work` until it ends or the simulator stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work));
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
