//! What services tell each other, and the operator, when their records are older than the devices.
//!
//! After a restore no loop runs. Each service compares, and changes nothing until the operator has
//! accepted every [`Difference`]. Accepting can be repeated after a crash.

use std::{collections::BTreeSet, net::Ipv4Addr, time::Duration};

use domain::{MachineId, NetworkId, Owner, Port, PortGuid, time};
use mongodb::bson::{doc, serialize_to_bson};
use serde::Serialize;
use sqlx::{AssertSqlSafe, types::Json};
use store::{Mongo, Postgres, Result, hold::Gap};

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
    /// Carries every record across the gap.
    ///
    /// Its version goes beyond those that were lost, or whoever saw one of those would take the next
    /// change for old news. Work under way gets its time anew, or it would fail at its first step.
    pub async fn resume(&self, gap: Gap) -> Result<()> {
        let leap = doc! { "$inc": { "version": i64::try_from(gap.leap()).unwrap_or_default() } };
        self.collection().update_many(doc! {}, leap).await?;
        let now = serialize_to_bson(&time::now())?;
        let anew = doc! { "$set": { "progress.since": now, "progress.deadline": null } };
        self.collection().update_many(doc! { "due_at": { "$ne": null } }, anew).await?;
        Ok(())
    }
}

impl<R: Resource> Records<R, Postgres> {
    /// As on MongoDB.
    pub async fn resume(&self, gap: Gap) -> Result<()> {
        let statement = format!(
            "UPDATE {} SET version = version + $1, progress = CASE WHEN due_at IS NULL THEN progress
                 ELSE progress || jsonb_build_object('since', $2::jsonb, 'deadline', null) END",
            R::KIND
        );
        let statement = sqlx::query(AssertSqlSafe(statement));
        let statement = statement.bind(i64::try_from(gap.leap()).unwrap_or_default());
        statement.bind(Json(time::now())).execute(self.db().pool()).await?;
        Ok(())
    }
}
