//! Watches the machines during the run, since an end state hides a wrong that has passed.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use anyhow::Result;
use futures::TryStreamExt;
use mongodb::{
    bson::{Document, doc},
    options::ReadConcern,
};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{sleep, timeout};

use super::rig::{BAREMETAL_MANAGER, Rig};
use crate::audit::{Journal, devices, journal::Sighting, records::MachineRecord};

const INTERVAL: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Versioned {
    resource: MachineRecord,
    version: u64,
}

pub async fn machines(rig: &Rig, journal: &Mutex<Journal>) -> Infallible {
    loop {
        // MongoDB is often away, which only costs a look.
        if let Ok(Ok(sightings)) = timeout(PATIENCE, look(rig)).await {
            journal.lock().sightings.extend(sightings);
        }
        sleep(INTERVAL).await;
    }
}

/// A record that is the same before and after the hardware was read held at that very moment.
async fn look(rig: &Rig) -> Result<Vec<Sighting>> {
    let before = records(rig, ReadConcern::majority()).await?;
    let mut hardware = devices::hardware(&rig.stack.sim).await?;
    // A deposed primary must not vouch for a record that its successor has changed.
    let after = records(rig, ReadConcern::linearizable()).await?;
    let sighting = |Versioned { resource, .. }: &Versioned| {
        Some(Sighting { hardware: hardware.remove(&resource.id)?, record: resource.clone() })
    };
    Ok(before.intersection(&after).filter_map(sighting).collect())
}

async fn records(rig: &Rig, concern: ReadConcern) -> Result<BTreeSet<Versioned>> {
    let machines = rig.stores.mongo(BAREMETAL_MANAGER)?.collection("machines");
    let fields = doc! { "version": 1, "resource.id": 1, "resource.phase": 1, "resource.lease": 1 };
    let all = machines.find(Document::new()).projection(fields).read_concern(concern);
    Ok(all.await?.try_collect().await?)
}
