//! Watches the machines during the run, since an end state hides a wrong that has passed.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use anyhow::Result;
use futures::TryStreamExt;
use mongodb::{
    bson::{Document, doc},
    options::ReadConcern,
};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{sleep, timeout};

use super::rig::{BAREMETAL_MANAGER, Rig};
use crate::audit::{
    Journal, devices,
    journal::Sighting,
    records::{self, MachineRecord, Walls},
};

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
        if let Ok(Ok((sightings, walls))) = timeout(PATIENCE, look(rig)).await {
            let mut journal = journal.lock();
            journal.sightings.extend(sightings);
            for (tenant, access) in walls {
                journal.walls.entry(tenant).or_default().extend(access);
            }
        }
        sleep(INTERVAL).await;
    }
}

/// A record that is the same before and after the hardware was read held at that very moment.
async fn look(rig: &Rig) -> Result<(Vec<Sighting>, Walls)> {
    let before = records(rig, ReadConcern::majority()).await?;
    // A lease that was just seen came after its tenant's walls, and they outlast its memberships.
    let (networks, directories) = tokio::try_join!(
        resources(rig, "network-manager", "networks"),
        resources(rig, "storage-plugin", "directories"),
    )?;
    let mut hardware = devices::hardware(&rig.stack.sim).await?;
    // A deposed primary must not vouch for a record that its successor has changed.
    let after = records(rig, ReadConcern::linearizable()).await?;
    let sighting = |Versioned { resource, .. }: &Versioned| {
        Some(Sighting { hardware: hardware.remove(&resource.id)?, record: resource.clone() })
    };
    let sightings = before.intersection(&after).filter_map(sighting).collect();
    Ok((sightings, records::walls(&networks, &directories)))
}

async fn records(rig: &Rig, concern: ReadConcern) -> Result<BTreeSet<Versioned>> {
    let machines = rig.stores.mongo(BAREMETAL_MANAGER)?.collection("machines");
    let fields = doc! { "version": 1, "resource.id": 1, "resource.phase": 1, "resource.lease": 1 };
    let all = machines.find(Document::new()).projection(fields).read_concern(concern);
    Ok(all.await?.try_collect().await?)
}

async fn resources<T>(rig: &Rig, service: &str, kind: &str) -> Result<Vec<T>>
where
    T: DeserializeOwned + Send + Sync,
{
    #[derive(Deserialize)]
    struct Record<T> {
        resource: T,
    }
    let collection = rig.stores.mongo(service)?.collection::<Record<T>>(kind);
    let all = collection.find(Document::new()).projection(doc! { "resource": 1 }).await?;
    Ok(all.map_ok(|record| record.resource).try_collect().await?)
}
