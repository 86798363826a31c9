use domain::Service;
use reconcile::Resource;
use serde::{Deserialize, Serialize};
use strum::{AsRefStr, IntoStaticStr, VariantNames};

/// Work for the whole site. Its record holds nothing but the claim of the one replica that does it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, AsRefStr, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Duty {
    /// Writes the NFS exports.
    Gateway,
    Patrol,
}

impl Resource for Duty {
    const KIND: &'static str = "duties";
    const SERVICE: Service = Service::StoragePlugin;
    const PHASES: &'static [&'static str] = Self::VARIANTS;

    type Id = Self;

    fn id(&self) -> &Self {
        self
    }

    fn phase(&self) -> &'static str {
        self.into()
    }
}
