//! The hardware and its cabling. Every name and address is a function of a machine's number, and
//! can be turned back into it, so a look-up costs the same on a site of any size.

use std::fmt;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

const CPU_MACHINES: u32 = 4;
const MACHINES_PER_RACK: u32 = 32;
const MACHINES_PER_NVLINK_DOMAIN: u32 = 8;
const HOSTS_PER_SUBNET: u32 = 250;
const FIRST_HOST_GUID: u64 = 0x0002_c903_0100_0000;
const GUIDS_PER_MACHINE: u64 = 8;

/// The InfiniBand ports of the Lustre servers.
pub const STORAGE_GUIDS: [Guid; 2] = [Guid(0x0002_c903_00ff_0001), Guid(0x0002_c903_00ff_0002)];
/// The ports that the firewall's `ethernet1/1` is cabled to.
pub const FIREWALL_LINKS: [(Switch, Port); 2] = [(Switch(0), Port(48)), (Switch(1), Port(48))];
pub const GPU_MODEL: &str = "NVIDIA H100 80GB HBM3";

#[derive(Debug)]
pub struct Flavor {
    pub name: &'static str,
    pub gpus: u32,
    pub cpus: u32,
    pub memory_mib: u32,
    pub ib_ports: u64,
}

pub const H100_8: Flavor =
    Flavor { name: "h100-8", gpus: 8, cpus: 224, memory_mib: 2048 * 1024, ib_ports: 8 };
pub const CPU_32: Flavor =
    Flavor { name: "cpu-32", gpus: 0, cpus: 32, memory_mib: 256 * 1024, ib_ports: 1 };

/// All the machines of a site.
#[derive(Clone, Copy, Debug)]
pub struct Inventory {
    count: u32,
}

impl Inventory {
    pub fn new(gpu_machines: u32) -> Self {
        Self { count: gpu_machines + CPU_MACHINES }
    }

    /// The GPU machines, then the others.
    pub fn machines(self) -> impl Iterator<Item = MachineId> {
        (CPU_MACHINES..self.count).chain(0..CPU_MACHINES).map(MachineId)
    }

    pub fn switches(self) -> impl Iterator<Item = Switch> {
        (0..self.count.div_ceil(MACHINES_PER_RACK) * 2).map(Switch)
    }

    fn numbered(self, number: u32) -> Option<MachineId> {
        (number < self.count).then_some(MachineId(number))
    }

    pub fn machine(self, system_id: &str) -> Option<MachineId> {
        let id = self.numbered(system_id.strip_prefix('m')?.parse().ok()?)?;
        (id.to_string() == system_id).then_some(id)
    }

    pub fn machine_named(self, hostname: &str) -> Option<MachineId> {
        self.machine(hostname.strip_prefix("host-")?)
    }

    /// By its boot address.
    pub fn machine_at(self, address: Ipv4Addr) -> Option<MachineId> {
        let [_, _, subnet, host] = address.octets().map(u32::from);
        let id = self.numbered(subnet * HOSTS_PER_SUBNET + host.checked_sub(1)?)?;
        (id.boot_address() == address).then_some(id)
    }

    pub fn machine_with_guid(self, guid: Guid) -> Option<MachineId> {
        let offset = guid.0.checked_sub(FIRST_HOST_GUID)?;
        let id = self.numbered((offset / GUIDS_PER_MACHINE).try_into().ok()?)?;
        (offset % GUIDS_PER_MACHINE < id.flavor().ib_ports).then_some(id)
    }

    pub fn machine_on(self, switch: Switch, port: Port) -> Option<MachineId> {
        let slot = port.0.checked_sub(1).filter(|slot| *slot < MACHINES_PER_RACK)?;
        self.numbered(switch.rack() * MACHINES_PER_RACK + slot)
    }

    pub fn switch(self, serial: &str) -> Option<Switch> {
        let switch = Switch(serial.strip_prefix("SIM")?.parse().ok()?);
        let installed = switch.rack() < self.count.div_ceil(MACHINES_PER_RACK);
        (installed && switch.to_string() == serial).then_some(switch)
    }
}

/// A machine. It displays as its system id in MAAS.
///
/// The CPU machines have the lowest numbers, so a site can grow without renaming anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct MachineId(u32);

impl MachineId {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn flavor(self) -> &'static Flavor {
        if self.0 < CPU_MACHINES { &CPU_32 } else { &H100_8 }
    }

    pub fn hostname(self) -> String {
        format!("host-{self}")
    }

    /// One link to each leaf of the rack's vPC pair.
    pub fn links(self) -> [(Switch, Port); 2] {
        let leaf = Switch(self.0 / MACHINES_PER_RACK * 2);
        let port = Port(self.0 % MACHINES_PER_RACK + 1);
        [(leaf, port), (leaf.peer(), port)]
    }

    /// Its rack, which has one InfiniBand leaf. Rack 0 holds the CPU machines.
    pub fn rack(self) -> u32 {
        self.group_of(MACHINES_PER_RACK).unwrap_or(0)
    }

    pub fn nvlink_domain(self) -> Option<u32> {
        self.group_of(MACHINES_PER_NVLINK_DOMAIN)
    }

    /// GPU machines form full groups, numbered from 1.
    fn group_of(self, size: u32) -> Option<u32> {
        Some(self.0.checked_sub(CPU_MACHINES)? / size + 1)
    }

    /// After so many swaps of its network card. `World::mac_addresses` gives the present ones.
    pub fn mac_addresses(self, swaps: u8) -> [String; 2] {
        let [_, high, middle, low] = self.0.to_be_bytes();
        [0, 1].map(|link| format!("02:{swaps:02x}:{high:02x}:{middle:02x}:{low:02x}:{link:02x}"))
    }

    pub fn guids(self) -> impl Iterator<Item = Guid> {
        let first = FIRST_HOST_GUID + u64::from(self.0) * GUIDS_PER_MACHINE;
        (first..first + self.flavor().ib_ports).map(Guid)
    }

    pub fn gpu_uuids(self) -> impl Iterator<Item = String> {
        (0..self.flavor().gpus)
            .map(move |slot| format!("GPU-{:08x}-0000-4000-8000-{slot:012x}", self.0))
    }

    /// The address that MAAS hands out at deployment.
    pub fn boot_address(self) -> Ipv4Addr {
        self.address_in(Ipv4Addr::new(10, 250, 0, 0))
    }

    /// The address of the machine's Lustre NID, on `o2ib`.
    pub fn ib_address(self) -> Ipv4Addr {
        self.address_in(Ipv4Addr::new(10, 251, 0, 0))
    }

    fn address_in(self, network: Ipv4Addr) -> Ipv4Addr {
        let (subnet, host) = (self.0 / HOSTS_PER_SUBNET, self.0 % HOSTS_PER_SUBNET + 1);
        Ipv4Addr::from_bits(network.to_bits() + subnet * 256 + host)
    }
}

impl fmt::Display for MachineId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "m{:05}", self.0)
    }
}

/// A leaf switch. It displays as its serial number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct Switch(u32);

impl Switch {
    pub fn number(self) -> u32 {
        self.0
    }

    fn rack(self) -> u32 {
        self.0 / 2
    }

    /// The other leaf of the vPC pair.
    pub fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }

    pub fn name(self) -> String {
        format!("leaf{}", self.0 + 1)
    }
}

impl fmt::Display for Switch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SIM{:08}", self.0)
    }
}

/// A front port of a leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct Port(u32);

impl Port {
    pub fn parse(name: &str) -> Option<Self> {
        let number = name.strip_prefix("Ethernet1/")?.parse().ok()?;
        (1..=48).contains(&number).then_some(Self(number))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ethernet1/{}", self.0)
    }
}

/// An InfiniBand port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct Guid(u64);

impl Guid {
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("0x").unwrap_or(text);
        let valid = (16..=20).contains(&text.len()) && !digits.starts_with('+');
        u64::from_str_radix(digits, 16).ok().filter(|_| valid).map(Self)
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
