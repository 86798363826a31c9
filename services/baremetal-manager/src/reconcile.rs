//! The workflows: a function for each phase.

mod burn_in;
mod cleaning;
mod machine;
mod node;
mod operate;
mod order;
mod provision;
mod retest;
mod rollout;
mod survey;

use domain::{Error, NodeId, Result};
pub use machine::MachineFlow;
pub use node::NodeFlow;
pub use order::OrderFlow;
pub use rollout::{MAX_WAVE, RolloutFlow};
use secrecy::ExposeSecret;
use store::{Database, Sealed, Sealer};
pub use survey::SurveyFlow;

use crate::{
    agents::{Releases, Switchboard},
    cloud_init::CloudInit,
    config::{BurnInConfig, Deadlines, FleetConfig, HealingConfig},
    drivers::{Maas, Peers, Redfish},
    store::Store,
};

/// What the workflows act on.
pub struct Site {
    pub store: Store,
    pub maas: Maas,
    pub redfish: Option<Redfish>,
    pub peers: Peers,
    pub switchboard: Switchboard,
    pub releases: Releases,
    pub cloud_init: CloudInit,
    pub burn_in: BurnInConfig,
    pub fleet: FleetConfig,
    pub healing: HealingConfig,
    pub deadlines: Deadlines,
}

impl Site {
    /// What an agent will prove itself with, for one lease or burn-in.
    fn new_token(&self, lease: &NodeId) -> Result<Sealed> {
        self.store
            .db
            .sealer()
            .seal(lease.as_str(), Sealer::generate_key()?.expose_secret().as_bytes())
    }

    pub fn token(&self, lease: &NodeId, token: &Sealed) -> Result<String> {
        String::from_utf8(self.store.db.sealer().open(lease.as_str(), token)?)
            .map_err(Error::internal)
    }
}
