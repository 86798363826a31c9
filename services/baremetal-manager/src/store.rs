//! The service's queries.

mod agents;
mod capacity;
mod catalog;
mod counts;
mod history;
mod installed;
mod machines;
mod nodes;
mod racks;
mod repairs;
mod revisions;
mod rollouts;
mod sightings;

use futures::TryStreamExt;
use mongodb::{
    Collection,
    bson::{Document, doc},
};
use reconcile::{Records, Resource};
use serde::{Deserialize, de::DeserializeOwned};
use store::{
    Batcher, Mongo, Pace, Result,
    mongo::{Tx, paged},
};

pub use self::{
    installed::Installed,
    machines::{Glance, MachineFilter},
};
use crate::model::{Machine, Node, Order, Rollout, Survey};

#[derive(Clone)]
pub struct Store {
    pub db: Mongo,
    pub orders: Records<Order, Mongo>,
    pub nodes: Records<Node, Mongo>,
    pub machines: Records<Machine, Mongo>,
    pub rollouts: Records<Rollout, Mongo>,
    pub surveys: Records<Survey, Mongo>,
    reports: Batcher<agents::Reports>,
    /// Whether a new machine needs no operator's approval.
    pub approves_new_machines: bool,
}

/// How many documents are alike in `key`.
#[derive(Deserialize)]
struct Tally<K> {
    #[serde(rename = "_id")]
    key: K,
    count: u32,
}

impl Store {
    pub async fn open(config: &store::Config, approves_new_machines: bool) -> anyhow::Result<Self> {
        let db = Mongo::connect_at(config, crate::SCHEMA).await?;
        let text = |field: &str| doc! { field: { "$type": "string" } };
        for (kind, field, among) in [
            (Order::KIND, "resource.repeat_key", ""),
            (Machine::KIND, "resource.cabling.ib_address", ""),
            (Machine::KIND, "resource.cabling.ib_guids", ""),
            (Machine::KIND, "resource.cabling.ports", ".switch"),
        ] {
            db.unique(kind, doc! { field: 1 }, text(&format!("{field}{among}"))).await?;
        }
        for field in ["resource.owner.tenant_id", "resource.order_id", "resource.phase"] {
            db.index(Node::KIND, doc! { field: 1, "_id": 1 }).await?;
        }
        agents::prepare(&db).await?;
        revisions::prepare(&db).await?;
        rollouts::prepare(&db).await?;
        capacity::prepare(&db).await?;
        catalog::prepare(&db).await?;
        history::prepare(&db).await?;
        repairs::prepare(&db).await?;
        let surveys = Records::open(&db).await?;
        match store::retry(|| surveys.create(Survey::default())).await {
            Ok(()) | Err(store::Error::Duplicate) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(Self {
            orders: Records::open(&db).await?,
            nodes: Records::open(&db).await?,
            machines: Records::open(&db).await?,
            rollouts: Records::open(&db).await?,
            surveys,
            reports: Batcher::start(Pace::Unhurried, agents::Reports(db.clone())),
            approves_new_machines,
            db,
        })
    }
}

/// Outside a transaction if there is none.
async fn aggregate<T: DeserializeOwned + Send + Sync, R: Send + Sync>(
    collection: Collection<R>,
    tx: Option<&mut Tx>,
    pipeline: impl IntoIterator<Item = Document>,
) -> Result<Vec<T>> {
    let query = collection.aggregate(pipeline).batch_size(100_000).with_type::<T>();
    Ok(match tx {
        Some(tx) => query.session(tx.session()).await?.stream(tx.session()).try_collect().await?,
        None => query.await?.try_collect().await?,
    })
}

fn name(phase: impl Into<&'static str>) -> &'static str {
    phase.into()
}
