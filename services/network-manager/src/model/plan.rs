//! The identifiers of one network, all chosen before any device hears of it.

use std::{fmt, net::Ipv4Addr, ops::RangeInclusive};

use domain::{NetworkId, TenantId};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

/// Cut into a /30 for each VLAN, between the firewall and a VPC's router.
pub const HANDOFFS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 18);

pub fn overlap(one: Ipv4Net, other: Ipv4Net) -> bool {
    one.contains(&other) || other.contains(&one)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Vlan(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Vni(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PKey(pub u32);

impl fmt::Display for PKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub vrf: Segment,
    pub control_plane: Segment,
    pub gpu_worker: Segment,
    pub load_balancer: Segment,
    pub reserved: Segment,
    pub layout: Layout,
    /// Absent on a site without InfiniBand, and once teardown has let go of it.
    pub partition: Option<Partition>,
}

/// A VRF or a network, as NDFC knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub name: String,
    pub vlan: Vlan,
    pub vni: Vni,
}

/// Shared by all the networks of one tenant.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    pub pkey: PKey,
    /// The key was seen unused on UFM after we drew it, so what is there now is our doing.
    pub ours: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    ControlPlane,
    GpuWorker,
    LoadBalancer,
    Reserved,
}

impl Purpose {
    pub const ALL: [Self; 4] =
        [Self::ControlPlane, Self::GpuWorker, Self::LoadBalancer, Self::Reserved];
    /// The networks that a joined machine's ports carry.
    pub const JOINED: [Self; 3] = [Self::ControlPlane, Self::GpuWorker, Self::LoadBalancer];

    pub fn name_in(self, vrf: &str) -> String {
        let suffix = match self {
            Self::ControlPlane => "cp",
            Self::GpuWorker => "gpu",
            Self::LoadBalancer => "lb",
            Self::Reserved => "rsv",
        };
        format!("{vrf}-{suffix}")
    }
}

impl Plan {
    /// At most 28 characters. The tenant's part is a hint for operators; the VNI, which has one
    /// holder, keeps names apart; and the id's tail tells this holder from the next.
    pub fn vrf_name(tenant_id: Option<&TenantId>, network_id: &NetworkId, Vni(vni): Vni) -> String {
        let tenant = tenant_id.map_or("warm", TenantId::as_str);
        let hint: String = tenant.chars().filter(char::is_ascii_alphanumeric).take(10).collect();
        let id: String = network_id.as_str().chars().filter(char::is_ascii_alphanumeric).collect();
        format!("{}-{vni}-{}", hint.to_ascii_lowercase(), &id[id.len().saturating_sub(8)..])
    }

    pub fn segment(&self, purpose: Purpose) -> &Segment {
        match purpose {
            Purpose::ControlPlane => &self.control_plane,
            Purpose::GpuWorker => &self.gpu_worker,
            Purpose::LoadBalancer => &self.load_balancer,
            Purpose::Reserved => &self.reserved,
        }
    }

    /// The firewall's address on the reserved VLAN, next to the fabric's gateway.
    pub fn firewall_address(&self) -> Ipv4Net {
        let gateway = self.layout.gateway(Purpose::Reserved);
        Ipv4Net::new_assert((gateway.addr().to_bits() + 1).into(), gateway.prefix_len())
    }

    /// The firewall's address towards the VPC, and that of the VPC's router.
    pub fn handoff(&self) -> [Ipv4Net; 2] {
        let start = HANDOFFS.addr().to_bits() + 4 * self.reserved.vlan.0;
        [1, 2].map(|host| Ipv4Net::new_assert((start + host).into(), 30))
    }

    pub fn pkey(&self) -> Option<PKey> {
        self.partition.map(|partition| partition.pkey)
    }
}

/// A network's block of addresses: the workers get its first half, the others an eighth each.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub base: u32,
    pub worker_prefix: u8,
}

impl Layout {
    /// The first addresses of a subnet are left to the gateway and other equipment.
    const FIRST_HOST: u32 = 10;

    pub fn block_prefix(worker_prefix: u8) -> u8 {
        worker_prefix - 1
    }

    pub fn block(self) -> Ipv4Net {
        Ipv4Net::new_assert(self.base.into(), Self::block_prefix(self.worker_prefix))
    }

    /// The subnet's first address, with its prefix length.
    pub fn gateway(self, purpose: Purpose) -> Ipv4Net {
        let (eighths, prefix) = match purpose {
            Purpose::GpuWorker => (0, self.worker_prefix),
            Purpose::ControlPlane => (4, self.worker_prefix + 2),
            Purpose::LoadBalancer => (5, self.worker_prefix + 2),
            Purpose::Reserved => (6, self.worker_prefix + 2),
        };
        let start = self.base + eighths * (self.worker_size() / 4);
        Ipv4Net::new_assert(Ipv4Addr::from(start + 1), prefix)
    }

    /// The offsets in the worker subnet that machines may have.
    pub fn hosts(self) -> RangeInclusive<u32> {
        Self::FIRST_HOST..=self.worker_size() - 2
    }

    /// The addresses of the load-balancer subnet that clusters may have, as numbers.
    pub fn virtual_addresses(self) -> RangeInclusive<u32> {
        let subnet = self.gateway(Purpose::LoadBalancer);
        subnet.network().to_bits() + Self::FIRST_HOST..=subnet.broadcast().to_bits() - 1
    }

    pub fn address(self, host: u32) -> Ipv4Net {
        Ipv4Net::new_assert(Ipv4Addr::from(self.base + host), self.worker_prefix)
    }

    fn worker_size(self) -> u32 {
        1 << (32 - self.worker_prefix)
    }
}
