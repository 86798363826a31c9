//! The service's records in MongoDB.

mod bell;
mod machines;
mod networks;
mod pools;

use std::sync::Arc;

use reconcile::Records;
use store::{Database, Error, Mongo, Result, Transaction};

use self::bell::Bell;
pub use self::{machines::Finding, pools::Stock};
use crate::model::{Device, Machine, Network};

#[derive(Clone)]
pub struct Store {
    db: Mongo,
    pub networks: Records<Network, Mongo>,
    /// No loop runs on these: the writers move them, many at a time.
    pub machines: Records<Machine, Mongo>,
    pub writers: Records<Device, Mongo>,
    bells: Arc<[Bell; Device::ALL.len()]>,
}

impl Store {
    pub async fn open(config: &store::Config) -> anyhow::Result<Self> {
        let db = Mongo::connect(config).await?;
        let store = Self {
            networks: Records::open(&db).await?,
            machines: Records::open(&db).await?,
            writers: Records::open(&db).await?,
            bells: Arc::default(),
            db,
        };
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
        self.bells[device as usize].ring(self.writers.nudge(&device)).await
    }

    async fn add_writer(&self, device: Device) -> Result<()> {
        let mut tx = self.db.begin().await?;
        if self.writers.get_in(&mut tx, &device).await?.is_none() {
            self.writers.insert(&mut tx, device).await.map_err(Error::lost_race)?;
        }
        tx.commit().await
    }
}
