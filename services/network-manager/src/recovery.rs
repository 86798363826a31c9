//! Brings networks and machines' places from a backup up to what the fabrics show.

mod links;
mod strangers;

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{anyhow, ensure};
use domain::{MachineId, Port, Scope};
use reconcile::recovery::{Difference, Home, Rehoming, sole_writer};
use store::hold::Gap;

pub(crate) use self::strangers::forget_removed;
use self::{links::StrayLinks, strangers::Strangers};
use crate::{
    Config,
    drivers::{Devices, ndfc::Object, ufm::Members},
    inspect::{Books, Fabric},
    model::{Device, Network, PKey, Phase, Plan, Purpose, Seat, Segment},
    reconcile::{Wiring, rewire},
    store::{Spare, SpareState, Stock, Store, Value},
};

const HAS_LEFT: &str = "it has left its node's network";

pub struct Recovery {
    store: Store,
    devices: Devices,
    stock: Stock,
    books: Books,
    fabric: Fabric,
    partitions: Vec<(PKey, Members)>,
    /// The warm VRFs that a tenant has taken since.
    taken_spares: Vec<Spare>,
    /// And those that such a tenant has deleted again.
    vanished_spares: Vec<Spare>,
    strangers: Strangers,
    links: StrayLinks,
}

impl Recovery {
    pub async fn compare(config: &Config) -> anyhow::Result<Self> {
        config.validate()?;
        let (devices, store) = (Devices::new(config)?, Store::open(&config.database).await?);
        let fabric = Fabric::read(&devices.ndfc).await?;
        let partitions = match &devices.ufm {
            Some(ufm) => ufm.subnet().await?.partitions.into_iter().collect(),
            None => Vec::new(),
        };
        let has_ports = |spare: &Spare| {
            Purpose::ALL.iter().any(|&it| !fabric.ports_of(spare.plan.segment(it)).is_empty())
        };
        let (taken_spares, spares): (Vec<_>, Vec<_>) =
            store.spares().await?.into_iter().partition(has_ports);
        let (spares, vanished_spares): (Vec<_>, Vec<_>) =
            spares.into_iter().partition(|spare| fabric.has_vrf(&spare.plan));

        let books = Books::read(&store, &Scope::Platform, true).await?;
        let plans = books.networks.values().filter_map(|network| network.plan.as_ref());
        let plans: Vec<_> = plans.chain(spares.iter().map(|spare| &spare.plan)).collect();
        let (stock, mut strangers) = (Stock::new(config), Strangers::default());
        let is_planned = |object: &Object| {
            let is_in = |plan: &&Plan| {
                object.is(&plan.vrf) || Purpose::ALL.iter().any(|&it| object.is(plan.segment(it)))
            };
            plans.iter().any(is_in)
        };
        for object in fabric.objects().filter(|object| !is_planned(object)) {
            strangers.add_object(&stock, object);
        }
        // A partition bears no name. It is its tenant's still if one of that tenant's VRFs stands.
        let standing = plans.iter().filter(|plan| fabric.has_vrf(plan));
        let own: BTreeSet<_> = standing.filter_map(|plan| plan.pkey()).collect();
        for (pkey, _) in partitions.iter().filter(|(pkey, _)| !own.contains(pkey)) {
            strangers.add_partition(&stock, *pkey);
        }
        let links = StrayLinks::find(&devices, &books, &stock).await?;
        Ok(Self {
            store,
            devices,
            stock,
            books,
            fabric,
            partitions,
            taken_spares,
            vanished_spares,
            strangers,
            links,
        })
    }

    /// The machines that have left their homes, as at the start of a release.
    pub fn departures(&self, residences: &[Rehoming]) -> HashMap<MachineId, &'static str> {
        let has_left = |Rehoming { ports, home, .. }: &&Rehoming| {
            let Some((plan, _)) = home.as_ref().and_then(|home| self.seat(home)) else {
                return false;
            };
            let is_elsewhere = ports.is_disjoint(&self.fabric.ports_of(&plan.gpu_worker));
            !ports.is_empty() && is_elsewhere && self.fabric.has_vrf(plan)
        };
        residences.iter().filter(has_left).map(|it| (it.machine_id.clone(), HAS_LEFT)).collect()
    }

    /// Why each of the homes that the fabric does not bear out is none.
    pub fn objections(&self, rehomings: &[Rehoming]) -> HashMap<MachineId, &'static str> {
        let moving: HashSet<_> = rehomings.iter().map(|it| &it.machine_id).collect();
        let staying = self.books.machines.iter().filter(|machine| !moving.contains(&machine.id));
        let seats = staying.flat_map(|machine| machine.seats());
        let occupied: HashSet<_> = seats.map(|seat| (&seat.network_id, seat.host)).collect();
        let objection = |rehoming: &Rehoming| {
            let Some((plan, seat)) = self.seat(rehoming.home.as_ref()?) else {
                return Some("its node's tenant or network is newer than the backup");
            };
            if !rehoming.ports.is_subset(&self.fabric.ports_of(&plan.gpu_worker)) {
                return Some(HAS_LEFT);
            }
            let is_occupied = occupied.contains(&(&seat.network_id, seat.host));
            is_occupied.then_some("another node has its node's address")
        };
        rehomings.iter().filter_map(|it| Some((it.machine_id.clone(), objection(it)?))).collect()
    }

    pub fn differences(&self) -> Vec<Difference> {
        let strangers = self.strangers.0.iter().map(|(name, values)| {
            let values = Vec::from_iter(values.iter().map(|&value| self.stock.describe(value)));
            let found = format!("No record accounts for it. It has {}.", values.join(", "));
            let remedy = "Take the machines out of it, and reserve those until it is removed.";
            Difference::new(name, found, remedy)
        });
        let vanished = self.vanished().map(|(network, is_displaced)| {
            let remedy = match is_displaced {
                true => "Fail it, since another has its VLANs, addresses or PKey now.",
                false => "Make it again. Delete it, or its tenant, if that was meant.",
            };
            let found = format!("This network of {} is gone from NDFC.", network.tenant_id);
            Difference::new(format!("network {}", network.id), found, remedy)
        });
        strangers.chain(vanished).chain(self.links.differences()).collect()
    }

    pub async fn accept(&self, rehomings: &[Rehoming], gap: Gap) -> anyhow::Result<()> {
        self.cut_off(rehomings).await?;
        self.links.remove(&self.devices).await?;
        let store = &self.store;
        // Before anything is freed, so that no value is free in between.
        store.reserve(&self.strangers.0.values().flatten().copied().collect()).await?;
        for spare in &self.taken_spares {
            store.free_spare(&spare.id).await?;
        }
        for spare in &self.vanished_spares {
            store.move_spare(spare, SpareState::Removing).await?;
        }
        let seats = rehomings.iter().map(|rehoming| {
            (rehoming, rehoming.home.as_ref().and_then(|home| Some(self.seat(home)?.1)))
        });
        store.reseat(&Vec::from_iter(seats)).await?;
        for (network, _) in self.vanished().filter(|&(_, is_displaced)| is_displaced) {
            let is_strange =
                |pkey| self.strangers.0.values().any(|it| it.contains(&Value::PKey(pkey)));
            let displace = |network: &mut Network| network.displace(is_strange);
            store.change_network(&network.id, network.phase, displace).await?;
        }
        store.networks.resume(gap).await?;
        for device in Device::ALL {
            store.schedule.hasten(device.as_ref()).await?;
        }
        Ok(store.wake_all(Device::ALL).await?)
    }

    /// A release detaches a machine only from the networks on record, so `clean` rests on this.
    async fn cut_off(&self, rehomings: &[Rehoming]) -> anyhow::Result<()> {
        let (claim, ndfc) = (sole_writer(), &self.devices.ndfc);
        let homeless = || rehomings.iter().filter(|it| it.home.is_none());
        let ports: BTreeSet<_> = homeless().flat_map(|it| &it.ports).collect();
        let plans = self.books.networks.values().filter_map(|network| network.plan.as_ref());
        let on_record: HashMap<_, _> = plans.map(|plan| (&plan.vrf.name, plan.vrf.vni)).collect();
        let strays = |(vrf, segment): (&String, Segment)| -> (Segment, BTreeSet<Port>) {
            let mut strays = self.fabric.ports_of(&segment);
            if let Some(&vni) = on_record.get(vrf) {
                let uplinks = self.links.uplinks(&self.devices, vni);
                strays
                    .retain(|it| ports.contains(it) || uplinks.is_some_and(|all| all.contains(it)));
            }
            (segment, strays)
        };
        let strays = self.fabric.tenant_networks().map(strays).filter(|it| !it.1.is_empty());
        let strays = Vec::from_iter(strays);
        if !strays.is_empty() {
            let wirings = strays.iter().map(|(segment, ports)| Wiring::of(segment, ports, false));
            for outcome in rewire(ndfc, &claim, &ndfc.switches().await?, wirings.collect()).await? {
                outcome.map_err(|why| anyhow!("cannot detach a machine on NDFC: {why}"))?;
            }
        }

        let guids: Members = homeless().flat_map(|it| &it.guids).cloned().collect();
        for (pkey, members) in &self.partitions {
            let strays = &guids & members;
            if !strays.is_empty() && self.stock.offers(Value::PKey(*pkey)) {
                let left = self.devices.ufm()?.evict(&claim, *pkey, &strays).await?;
                ensure!(left.is_disjoint(&strays), "UFM still shows a machine in partition {pkey}");
            }
        }
        Ok(())
    }

    /// The networks that were deleted since, and whether another has taken one's place.
    fn vanished(&self) -> impl Iterator<Item = (&Network, bool)> {
        self.books.networks.values().filter_map(|network| {
            let plan = network.plan.as_ref().filter(|plan| !self.fabric.has_vrf(plan))?;
            let is_displaced = self.strangers.clash_with(&self.stock, plan);
            (is_displaced || network.phase == Phase::Active).then_some((network, is_displaced))
        })
    }

    fn seat(&self, Home { owner, network_id, address }: &Home) -> Option<(&Plan, Seat)> {
        let network = self.books.networks.get(network_id)?;
        let plan =
            network.require_active().ok().filter(|_| network.tenant_id == owner.tenant_id)?;
        let host = address.to_bits().checked_sub(plan.layout.base)?;
        let holder = (owner.tenant_id.clone(), Some(owner.project_id.clone()));
        let seat = Seat::new(holder, (network_id.clone(), plan), host);
        plan.layout.hosts().contains(&host).then_some((plan, seat))
    }
}
