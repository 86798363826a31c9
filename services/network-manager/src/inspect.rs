//! Compares what devices say with the records. Tenants' reports and the patrol share it.
//!
//! Whatever is being changed is excused, and no text names anything of another tenant.

mod ethernet;
mod firewall;
mod infiniband;
mod inspector;
mod site;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use domain::{MachineId, NetworkId, Port, Result, Scope, TenantId};
use proto::common::v1::{ForeignMember, Inspection, IsolationLayer, Wall};
use reconcile::patrol::Finding;

pub use self::{ethernet::Fabric, inspector::Inspector, site::check_site};
use crate::{
    drivers::{
        Devices,
        panos::Shelves,
        ufm::{Members, Subnet},
    },
    firewall::Linked,
    model::{Device, Machine, Network, PKey, Phase, Plan, Seat, Segment},
    store::{SpareState, Store},
};

/// The records of one tenant, or of all.
pub struct Books {
    pub networks: HashMap<NetworkId, Network>,
    pub machines: Vec<Machine>,
    spares: Vec<Plan>,
    /// Machines as they were when the device was read, if they have changed since.
    moved: Vec<Machine>,
    /// Likewise the networks.
    changed: BTreeSet<NetworkId>,
}

/// What one device says.
pub enum Reading {
    Ndfc(Fabric),
    Ufm(Subnet),
    Panos(Shelves),
}

#[derive(Default)]
pub struct Comparison {
    /// The warm VRFs are no tenant's.
    inspections: BTreeMap<Option<TenantId>, Inspection>,
    pub repairs: Repairs,
}

/// The drift that lies in objects of ours.
#[derive(Default, PartialEq)]
pub struct Repairs {
    pub stray_ports: Vec<(Segment, BTreeSet<Port>)>,
    pub stray_guids: BTreeMap<PKey, Members>,
    pub vrfs: Vec<Plan>,
    /// Networks, by name.
    pub undeployed: BTreeSet<String>,
    pub partitions: BTreeSet<PKey>,
    pub links: BTreeSet<NetworkId>,
    /// Links with a change pending, whose present rules a foreign one overrules.
    pub overruled: BTreeSet<NetworkId>,
    pub machines: BTreeSet<MachineId>,
}

impl Books {
    pub async fn read(store: &Store, scope: &Scope, with_machines: bool) -> Result<Self> {
        let machines = if with_machines { store.seated_machines(scope).await? } else { Vec::new() };
        let spares = if *scope == Scope::Platform { store.spares().await? } else { Vec::new() };
        let spares = spares.into_iter().filter(|spare| spare.state == SpareState::Ready);
        let networks = store.planned_networks(scope).await?;
        Ok(Self {
            networks: networks.into_iter().map(|network| (network.id.clone(), network)).collect(),
            machines,
            spares: spares.map(|spare| spare.plan).collect(),
            moved: Vec::new(),
            changed: BTreeSet::new(),
        })
    }

    /// For a reader who is not the device's writer: excuses what differs from `earlier`.
    fn since(mut self, earlier: Self) -> Self {
        let tasks: HashMap<_, _> = self.machines.iter().map(|it| (&it.id, it)).collect();
        let known: BTreeSet<_> = earlier.machines.iter().map(|it| it.id.clone()).collect();
        self.moved =
            earlier.machines.into_iter().filter(|it| tasks.get(&it.id) != Some(&it)).collect();
        self.moved.extend(self.machines.iter().filter(|it| !known.contains(&it.id)).cloned());
        let changed = self.networks.iter().filter(|(id, it)| earlier.networks.get(id) != Some(it));
        self.changed = changed.map(|(id, _)| id.clone()).collect();
        self
    }

    /// Whether the device holds anything of these.
    pub fn concern(&self, device: Device) -> bool {
        let mut networks = self.networks.values();
        match device {
            Device::Ndfc => !self.networks.is_empty() || !self.spares.is_empty(),
            Device::Ufm => networks.any(|it| it.plan.as_ref().and_then(Plan::pkey).is_some()),
            Device::Panos => networks.any(|it| Linked::of(it).is_some()),
        }
    }

    /// Each network's plan, and whether it is at rest.
    fn plans(&self) -> impl Iterator<Item = (&Network, &Plan, bool)> {
        self.networks.values().filter_map(|network| {
            let at_rest = network.phase == Phase::Active && !self.changed.contains(&network.id);
            Some((network, network.plan.as_ref()?, at_rest))
        })
    }

    /// Each machine that has or awaits a lease. With it comes its network's plan, if it has joined
    /// and is at rest.
    fn seats(&self) -> impl Iterator<Item = (&Machine, &Seat, Option<&Plan>)> {
        let moved: BTreeSet<_> = self.moved.iter().map(|it| &it.id).collect();
        self.machines.iter().filter_map(move |machine| {
            let joined =
                machine.joining().filter(|_| machine.is_settled() && !moved.contains(&machine.id));
            let plan =
                joined.and_then(|it| self.networks.get(&it.network_id)?.require_active().ok());
            Some((machine, machine.seat.as_ref()?, plan))
        })
    }

    /// Every machine that a device may rightly show in one of these networks.
    fn guests(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().chain(&self.moved)
    }
}

impl Reading {
    pub async fn take(devices: &Devices, device: Device) -> Result<Self> {
        Ok(match device {
            Device::Ndfc => Self::Ndfc(Fabric::read(&devices.ndfc).await?),
            Device::Ufm => Self::Ufm(devices.ufm()?.subnet().await?),
            Device::Panos => Self::Panos(devices.panos()?.running().await?),
        })
    }

    pub fn compare(&self, devices: &Devices, books: &Books) -> Comparison {
        let mut out = Comparison::default();
        match (self, devices) {
            (Self::Ndfc(fabric), _) => fabric.compare(devices, books, &mut out),
            (Self::Ufm(subnet), Devices { ufm: Some(ufm), .. }) => {
                infiniband::compare(subnet, &ufm.storage, books, &mut out);
            }
            (Self::Panos(running), Devices { panos: Some(panos), .. }) => {
                firewall::compare(running, &panos.config, books, &mut out);
            }
            // Neither can have been read without its driver.
            (Self::Ufm(_) | Self::Panos(_), _) => {}
        }
        out
    }
}

impl Comparison {
    pub fn findings(&self) -> BTreeSet<Finding> {
        let all = self.inspections.iter();
        all.flat_map(|(tenant_id, found)| Finding::all_in(tenant_id.as_ref(), found)).collect()
    }

    fn of(&mut self, tenant_id: Option<&TenantId>) -> &mut Inspection {
        self.inspections.entry(tenant_id.cloned()).or_default()
    }

    fn add_wall(&mut self, tenant_id: Option<&TenantId>, wall: Wall) {
        self.of(tenant_id).walls.push(wall);
    }

    fn add_machine(&mut self, id: &MachineId, tenant_id: &TenantId, wall: Wall) {
        self.repairs.machines.extend(wall.has_drifted().then(|| id.clone()));
        self.of(Some(tenant_id)).machines.push(wall);
    }

    /// `network` is `None` for a warm VRF.
    fn add_foreign(&mut self, network: Option<&Network>, found_in: &str, member: String) {
        let (layer, found_in) = (IsolationLayer::Vrf.into(), found_in.to_owned());
        let project_ids = network.map(Network::audience).unwrap_or_default();
        let stray = ForeignMember { layer, found_in, member, project_ids };
        self.of(network.map(|it| &it.tenant_id)).foreign_members.push(stray);
    }
}

impl Repairs {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
