//! Where a machine's ports belong, and where they may still be.
//!
//! A machine first leaves every network that it has joined before, on both devices. Only when both
//! writers have read that back are those addresses freed, and may it join another.

use std::{collections::BTreeSet, time::Duration};

use domain::{
    Error, MachineId, NetworkId, Port, PortGuid, ProjectId, Result, Service, TenantId,
    time::{self, Time},
};
use reconcile::Resource;
use serde::{Deserialize, Serialize};

use super::{Device, Layout, PKey, Plan, Standing, Vlan};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub id: MachineId,
    pub generation: u64,
    pub placement: Placement,
    pub cabling: Cabling,
    /// Absent while parked.
    pub seat: Option<Seat>,
    pub leaving: Vec<Footprint>,
    /// Grows whenever the writers' task changes, which voids their findings about the last one.
    pub task: u64,
    pub ndfc: Standing,
    pub ufm: Standing,
    /// UFM does not know one of the ports that it should join with.
    pub miscabled: bool,
}

/// In the order that one generation goes through them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Placement {
    Staged,
    Joined,
    Parked,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cabling {
    pub ports: BTreeSet<Port>,
    pub guids: BTreeSet<PortGuid>,
}

/// An address in a tenant's network, with what its holder needs to know of that network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub tenant_id: TenantId,
    pub network_id: NetworkId,
    pub host: u32,
    pub layout: Layout,
    pub vlan: Vlan,
    pub pkey: Option<PKey>,
    /// Who pays for the traffic, and from when.
    pub project_id: Option<ProjectId>,
    pub since: Time,
}

impl Seat {
    pub fn new(
        (tenant_id, project_id): (TenantId, Option<ProjectId>),
        (network_id, plan): (NetworkId, &Plan),
        host: u32,
    ) -> Self {
        let (layout, vlan, pkey) = (plan.layout, plan.gpu_worker.vlan, plan.pkey());
        Self { tenant_id, network_id, host, layout, vlan, pkey, project_id, since: time::now() }
    }
}

/// What an earlier join may have left on the devices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    pub seat: Seat,
    pub cabling: Cabling,
}

/// What the writers have to do for a machine.
#[derive(Clone, Copy, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Errand {
    Leaving,
    Joining,
    /// Onto the shared networks.
    Parking,
}

impl Errand {
    pub fn of(device: Device) -> &'static [Self] {
        match device {
            Device::Ndfc => &[Self::Leaving, Self::Joining, Self::Parking],
            Device::Ufm => &[Self::Leaving, Self::Joining],
            Device::Panos => &[],
        }
    }
}

/// One request to place a machine.
#[derive(Clone, Debug)]
pub struct Wish {
    pub machine_id: MachineId,
    pub generation: u64,
    pub placement: Placement,
    pub cabling: Cabling,
    /// Absent when parking.
    pub network: Option<(TenantId, NetworkId)>,
    pub project_id: Option<ProjectId>,
}

impl Machine {
    /// A machine of which nothing is known yet.
    pub fn unplaced(id: MachineId) -> Self {
        Self {
            id,
            generation: 0,
            placement: Placement::Parked,
            cabling: Cabling::default(),
            seat: None,
            leaving: Vec::new(),
            task: 0,
            ndfc: Standing::FRESH,
            ufm: Standing::Verified,
            miscabled: false,
        }
    }

    /// One that was seen in its seat, or on no tenant's network. The writers read that back.
    pub fn found(id: MachineId, generation: u64, cabling: Cabling, seat: Option<Seat>) -> Self {
        let placement = if seat.is_some() { Placement::Joined } else { Placement::Parked };
        let mut machine = Self { generation, placement, cabling, seat, ..Self::unplaced(id) };
        machine.begin_task();
        machine
    }

    /// Whether this very wish is the one on record.
    pub fn follows(&self, wish: &Wish) -> bool {
        (self.generation, self.placement, &self.cabling, self.network())
            == (wish.generation, wish.placement, &wish.cabling, wish.network.clone())
    }

    /// Refuses a different wish that comes too late, or that contradicts its own generation.
    pub fn admit(&self, wish: &Wish) -> Result<()> {
        let Self { id, generation, placement, .. } = self;
        let same_lease = wish.generation == *generation && wish.placement != Placement::Parked;
        let problem = if (wish.generation, wish.placement) < (*generation, *placement) {
            "cannot go back"
        } else if same_lease && wish.network != self.network() {
            "cannot change its network"
        } else if same_lease && *placement == Placement::Joined {
            "cannot change its cabling"
        } else {
            return Ok(());
        };
        Err(Error::conflict(format!(
            "machine {id} is {placement} at generation {generation}, and {problem}"
        )))
    }

    /// Takes on an admitted wish. The seat that it had is left behind, if it was ever joined.
    pub fn place(&mut self, wish: &Wish, seat: Option<Seat>) {
        let was_joined = self.placement == Placement::Joined;
        if let Some(seat) = self.seat.take().filter(|_| was_joined) {
            self.leaving.push(Footprint { seat, cabling: self.cabling.clone() });
        }
        // Staging needs nothing of the switches that parking did not. Parking is always read back,
        // because someone may have changed the ports by hand, say during a repair.
        let moves =
            was_joined || wish.placement != Placement::Staged || wish.cabling != self.cabling;
        self.ndfc = Standing::pending_if(moves || self.ndfc != Standing::Verified);
        (self.generation, self.placement) = (wish.generation, wish.placement);
        (self.cabling, self.seat) = (wish.cabling.clone(), seat);
        self.begin_task();
    }

    /// Notes what a writer found when it read its device back.
    pub fn note(&mut self, device: Device, finding: Result<(), String>) {
        match device {
            Device::Ndfc => self.ndfc.note(finding),
            Device::Ufm => self.ufm.note(finding),
            Device::Panos => {}
        }
        if self.is_settled() && !self.leaving.is_empty() {
            self.leaving.clear();
            self.ndfc = Standing::pending_if(self.placement == Placement::Joined);
            self.begin_task();
        }
    }

    fn begin_task(&mut self) {
        let partitioned =
            |seat: &Seat, cabling: &Cabling| seat.pkey.is_some() && !cabling.guids.is_empty();
        self.task += 1;
        self.miscabled = false;
        self.ufm = Standing::pending_if(
            self.leaving.iter().any(|old| partitioned(&old.seat, &old.cabling))
                || self.joining().is_some_and(|seat| partitioned(seat, &self.cabling)),
        );
    }

    /// The seat whose network the writers may now put the machine on.
    pub fn joining(&self) -> Option<&Seat> {
        self.seat
            .as_ref()
            .filter(|_| self.placement == Placement::Joined && self.leaving.is_empty())
    }

    pub fn errand(&self) -> Errand {
        match self.joining() {
            Some(_) => Errand::Joining,
            None if self.leaving.is_empty() => Errand::Parking,
            None => Errand::Leaving,
        }
    }

    /// Each network that it may be on, with the ports that may be there.
    pub fn footprints(&self) -> impl Iterator<Item = (&Seat, &Cabling)> {
        let present = self.joining().map(|seat| (seat, &self.cabling));
        present.into_iter().chain(self.leaving.iter().map(|old| (&old.seat, &old.cabling)))
    }

    /// Every address that it holds.
    pub fn seats(&self) -> impl Iterator<Item = &Seat> {
        self.seat.iter().chain(self.leaving.iter().map(|old| &old.seat))
    }

    pub fn standing(&self, device: Device) -> &Standing {
        match device {
            Device::Ndfc => &self.ndfc,
            Device::Ufm => &self.ufm,
            Device::Panos => &Standing::Verified,
        }
    }

    /// The devices that do not show the placement yet.
    pub fn awaited(&self) -> impl Iterator<Item = Device> {
        Device::ALL.into_iter().filter(|&device| *self.standing(device) != Standing::Verified)
    }

    pub fn is_settled(&self) -> bool {
        self.awaited().next().is_none()
    }

    fn network(&self) -> Option<(TenantId, NetworkId)> {
        self.seat.as_ref().map(|seat| (seat.tenant_id.clone(), seat.network_id.clone()))
    }
}

impl Resource for Machine {
    const KIND: &'static str = "machines";
    const SERVICE: Service = Service::NetworkManager;
    type Id = MachineId;

    fn id(&self) -> &MachineId {
        &self.id
    }

    fn phase(&self) -> &'static str {
        match self.placement {
            _ if !self.leaving.is_empty() => "LEAVING",
            _ if !self.is_settled() => "MOVING",
            Placement::Staged => "STAGED",
            Placement::Joined => "JOINED",
            Placement::Parked => "PARKED",
        }
    }

    /// The writers move it, and no loop of its own.
    fn due_in(&self) -> Option<Duration> {
        None
    }
}
