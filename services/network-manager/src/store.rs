//! The service's records in MongoDB.

mod machines;
mod networks;
mod placements;
mod pools;
mod spares;
mod traffic;
mod virtual_addresses;
mod vpcs;

use domain::Service;
use reconcile::{
    Records,
    patrol::{Drifts, Schedule},
};
use store::{Batcher, Database, Error, Mongo, Pace, Result, Transaction};

use self::placements::Placements;
pub use self::{
    machines::Finding,
    pools::{Level, Stock, Value, levels},
    spares::{Spare, SpareState},
};
use crate::model::{Device, Machine, Network};

#[derive(Clone)]
pub struct Store {
    db: Mongo,
    pub networks: Records<Network, Mongo>,
    /// No loop runs on these: the writers move them, many at a time.
    pub machines: Records<Machine, Mongo>,
    pub writers: Records<Device, Mongo>,
    pub schedule: Schedule,
    pub drifts: Drifts,
    placements: Batcher<Placements>,
}

impl Store {
    pub async fn open(config: &store::Config) -> anyhow::Result<Self> {
        let db = Mongo::connect_at(config, crate::SCHEMA).await?;
        let (networks, machines) = (Records::open(&db).await?, Records::open(&db).await?);
        let placements = Placements { networks: networks.clone(), machines: machines.clone() };
        let placements = Batcher::start(Pace::Unhurried, placements);
        let (schedule, writers) = (Schedule::new(&db), Records::open(&db).await?);
        let drifts = Drifts::open(&db, Service::NetworkManager).await?;
        let store = Self { networks, machines, writers, schedule, drifts, placements, db };
        pools::prepare(&store.db).await?;
        networks::prepare(&store.db).await?;
        machines::prepare(&store.db).await?;
        for device in Device::ALL {
            store::retry(|| store.add_writer(device)).await?;
        }
        Ok(store)
    }

    /// Tells a device's writer that there is work. It also looks by itself, now and then.
    pub async fn wake(&self, device: Device) -> Result<()> {
        self.writers.nudge(&device).await
    }

    async fn add_writer(&self, device: Device) -> Result<()> {
        let mut tx = self.db.begin().await?;
        if self.writers.get_in(&mut tx, &device).await?.is_none() {
            self.writers.insert(&mut tx, device).await.map_err(Error::lost_race)?;
        }
        tx.commit().await
    }
}
