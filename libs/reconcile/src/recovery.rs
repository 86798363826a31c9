//! What services tell each other, and the operator, when their records are older than the devices.
//!
//! After a restore no loop runs. Each service compares, and changes nothing until the operator has
//! accepted every [`Difference`]. Accepting can be repeated after a crash.

use std::{collections::BTreeSet, net::Ipv4Addr, time::Duration};

use domain::{MachineId, NetworkId, Owner, Port, PortGuid};
use mongodb::bson::doc;
use serde::Serialize;
use store::{Mongo, Result, hold::Gap};

use crate::{Claim, Records, Resource};

/// One way in which the world has moved on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Difference {
    pub subject: String,
    pub found: String,
    /// What accepting does about it.
    pub remedy: String,
}

impl Difference {
    pub fn new(
        subject: impl Into<String>,
        found: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { subject: subject.into(), found: found.into(), remedy: remedy.into() }
    }
}

/// A machine that may not be where the records have it.
#[derive(Clone, Debug)]
pub struct Rehoming {
    pub machine_id: MachineId,
    pub generation: u64,
    pub ports: BTreeSet<Port>,
    pub guids: BTreeSet<PortGuid>,
    pub ib_address: Option<Ipv4Addr>,
    /// Without one, it is taken out of everything that is any tenant's.
    pub home: Option<Home>,
}

/// Where an adopted node runs.
#[derive(Clone, Debug)]
pub struct Home {
    pub owner: Owner,
    pub network_id: NetworkId,
    pub address: Ipv4Addr,
}

/// The hold has stopped every other writer, so there is nobody to lose a claim to.
pub fn sole_writer() -> Claim {
    Claim::lasting(Duration::from_hours(24))
}

impl<R: Resource> Records<R, Mongo> {
    /// Puts every version beyond those that were lost. Whoever saw one of those, as the portal did,
    /// would otherwise take the next change for old news.
    pub async fn leap(&self, gap: Gap) -> Result<()> {
        let leap = doc! { "$inc": { "version": i64::try_from(gap.leap()).unwrap_or_default() } };
        self.collection().update_many(doc! {}, leap).await?;
        Ok(())
    }
}
