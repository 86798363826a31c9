//! A module for each device.
//!
//! An `Unavailable` error may pass, and any other is a refusal. Details can reach tenants, so what
//! a device said goes into the error's cause, which is only logged.

pub mod counters;
pub mod ndfc;
pub mod panos;
pub mod ufm;

use domain::{Error, Result};

use self::{ndfc::Ndfc, panos::Panos, ufm::Ufm};
use crate::config::{Config, SharedNetwork};

/// Those that the site has.
pub struct Devices {
    pub ndfc: Ndfc,
    pub shared: Shared,
    pub ufm: Option<Ufm>,
    pub panos: Option<Panos>,
}

/// The networks that all tenants' machines use.
pub struct Shared {
    pub provisioning: SharedNetwork,
    pub management: SharedNetwork,
}

impl Devices {
    pub fn new(Config { ndfc, ufm, panos, .. }: &Config) -> anyhow::Result<Self> {
        let (provisioning, management) = (ndfc.provisioning.clone(), ndfc.management.clone());
        Ok(Self {
            ndfc: Ndfc::new(ndfc)?,
            shared: Shared { provisioning, management },
            ufm: ufm.as_ref().map(Ufm::new).transpose()?,
            panos: panos.as_ref().map(Panos::new).transpose()?,
        })
    }

    pub fn ufm(&self) -> Result<&Ufm> {
        self.ufm.as_ref().ok_or_else(|| Error::unavailable("this replica has no settings for UFM"))
    }

    pub fn panos(&self) -> Result<&Panos> {
        let missing = || Error::unavailable("this replica has no settings for the firewall");
        self.panos.as_ref().ok_or_else(missing)
    }
}

impl Shared {
    pub fn both(&self) -> [&SharedNetwork; 2] {
        [&self.provisioning, &self.management]
    }
}
