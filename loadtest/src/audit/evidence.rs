//! Waits for quiet, and gathers every side's account of the same moment.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::{
    Journal, devices::Devices, journal::Sighting, records::Records, secrets, stores::Stores,
    trail::Trail, views::Views,
};
use crate::site::Site;

/// Each look reads every database whole, which must not starve the work that we wait for.
const PAUSE: Duration = Duration::from_millis(700);

#[derive(Clone)]
pub struct Evidence {
    pub journal: Journal,
    pub views: Views,
    pub records: Records,
    pub devices: Devices,
    pub trail: Trail,
    /// Each child's output, by name.
    pub logs: BTreeMap<String, String>,
    /// The site's own secrets, each with a name.
    pub secrets: BTreeSet<(String, String)>,
}

impl Evidence {
    /// Work that is still under way after `patience` stays in the evidence, as a violation.
    pub async fn gather(site: &Site, journal: Journal, patience: Duration) -> Result<Self> {
        let stores = Stores::locate(site).await?;
        let give_up_at = Instant::now() + patience;
        let (records, views, devices, trail) = loop {
            let insist = Instant::now() > give_up_at;
            match snapshot(site, &stores, insist).await {
                Ok(Some(snapshot)) => break snapshot,
                Err(error) if insist => return Err(error.context("the site does not recover")),
                Ok(None) | Err(_) => sleep(PAUSE).await,
            }
        };
        let log = |child: &String| Ok((child.clone(), site.log(child)?));
        let logs = site.manifest.pids.keys().map(log).collect::<Result<_>>()?;
        let secrets = secrets::collect(site, &devices).await?;
        Ok(Self { journal, views, records, devices, trail, logs, secrets })
    }

    /// Each machine as it was seen during the run, and as it is now.
    pub fn sightings(&self) -> impl Iterator<Item = Sighting> {
        let now = self.records.machines.iter().filter_map(|record| {
            let hardware = self.devices.machines.get(&record.id)?.clone();
            Some(Sighting { record: record.clone(), hardware })
        });
        self.journal.sightings.iter().cloned().chain(now)
    }
}

/// `None` unless the records were at rest, and the same, before and after the rest was read.
async fn snapshot(
    site: &Site,
    stores: &Stores,
    insist: bool,
) -> Result<Option<(Records, Views, Devices, Trail)>> {
    let at_rest = |records: &Records| records.unsettled().next().is_none();
    let before = Records::parse(stores.dump().await?)?;
    if !at_rest(&before) && !insist {
        return Ok(None);
    }
    let operator = site.operator().await?;
    let views = Views::read(&operator).await?;
    let mut devices = Devices::read(&site.sim).await?;
    devices.containers = super::apps::containers(&site.sim, &views).await?;
    let after = Records::parse(stores.dump().await?)?;
    let still = at_rest(&after) && after.versions() == before.versions();
    if !still && !insist {
        return Ok(None);
    }
    // Last, because an entry that is on its way between two tables can slip through one dump.
    Ok(Some((after, views, devices, Trail::read(&operator).await?)))
}
