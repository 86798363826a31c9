//! What is wanted, and how far it has come. No I/O.

mod machine;
mod network;
mod plan;
mod setback;

use domain::Service;
use reconcile::Resource;
use serde::{Deserialize, Serialize};
use strum::{AsRefStr, VariantNames};

pub use machine::{Cabling, Errand, Machine, Placement, Seat, Wish};
pub use network::{Ending, Network, Phase};
pub use plan::{Layout, PKey, Partition, Plan, Purpose, Segment, Vlan, Vni};
pub use setback::Setback;

/// A device with one writer. Whoever holds the claim on its record is that writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, AsRefStr, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Device {
    Ndfc,
    Ufm,
}

impl Device {
    pub const ALL: [Self; 2] = [Self::Ndfc, Self::Ufm];

    /// What to call it in front of a tenant.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Ndfc => "the Ethernet fabric",
            Self::Ufm => "the InfiniBand fabric",
        }
    }
}

impl Resource for Device {
    const KIND: &'static str = "writers";
    const SERVICE: Service = Service::NetworkManager;
    const PHASES: &'static [&'static str] = Device::VARIANTS;
    type Id = Self;

    fn id(&self) -> &Self {
        self
    }

    fn phase(&self) -> &'static str {
        match self {
            Self::Ndfc => "ndfc",
            Self::Ufm => "ufm",
        }
    }
}
