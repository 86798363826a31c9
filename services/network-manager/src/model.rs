//! What is wanted, and how far it has come. No I/O.

mod link;
mod machine;
mod network;
mod plan;
mod rule;
mod setback;
mod traffic;

use domain::Service;
use reconcile::Resource;
use serde::{Deserialize, Serialize};
use strum::{AsRefStr, VariantNames};

pub use link::{Link, Policy, Vpc};
pub use machine::{Cabling, Errand, Machine, Placement, Seat, Wish};
pub use network::{Ending, Network, Phase};
pub use plan::{HANDOFFS, Layout, PKey, Partition, Plan, Purpose, Segment, Vlan, Vni, overlap};
pub use rule::{Action, Direction, Ports, Protocol, Rule};
pub use setback::{Setback, Standing};
pub use traffic::{Sample, Traffic};

/// A device with one writer. Whoever holds the claim on its record is that writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, AsRefStr, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Device {
    Ndfc,
    Ufm,
    Panos,
}

impl Device {
    pub const ALL: [Self; 3] = [Self::Ndfc, Self::Ufm, Self::Panos];

    /// What to call it in front of a tenant.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Ndfc => "the Ethernet fabric",
            Self::Ufm => "the InfiniBand fabric",
            Self::Panos => "the firewall",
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
            Self::Panos => "panos",
        }
    }
}
