//! The service's queries.

use std::collections::HashMap;

use domain::{FlavorName, ImageName, NodeId, OrderId, Scope, page::Page};
use futures::TryStreamExt;
use mongodb::{
    Collection,
    bson::{Document, doc},
};
use proto::baremetal::v1::{MachineState, NodeState};
use reconcile::{Record, Records, Resource};
use serde::{Deserialize, de::DeserializeOwned};
use store::{
    Mongo, Result,
    mongo::{Tx, owned_within},
};

use crate::model::{Flavor, Image, Machine, MachinePhase, Node, NodePhase, Order};

#[derive(Clone)]
pub struct Store {
    pub db: Mongo,
    pub orders: Records<Order, Mongo>,
    pub nodes: Records<Node, Mongo>,
    pub machines: Records<Machine, Mongo>,
}

impl Store {
    pub async fn open(config: &store::Config) -> anyhow::Result<Self> {
        let db = Mongo::connect(config).await?;
        let text = || doc! { "$type": "string" };
        for (kind, field, among) in [
            (Order::KIND, "resource.repeat_key", text()),
            (Machine::KIND, "resource.cabling.ib_address", text()),
            (Machine::KIND, "resource.cabling.ib_guids", text()),
            (Machine::KIND, "resource.cabling.ports", doc! { "$exists": true }),
        ] {
            db.unique(kind, doc! { field: 1 }, doc! { field: among }).await?;
        }
        let by_wear = doc! { "resource.phase": 1, "resource.flavor": 1, "resource.generation": 1 };
        db.index(Machine::KIND, by_wear).await?;
        for field in ["resource.owner.tenant_id", "resource.order_id", "resource.phase"] {
            db.index(Node::KIND, doc! { field: 1, "_id": 1 }).await?;
        }
        for catalog in ["flavors", "images"] {
            db.unique(catalog, doc! { "name": 1 }, Document::new()).await?;
        }
        Ok(Self {
            orders: Records::open(&db).await?,
            nodes: Records::open(&db).await?,
            machines: Records::open(&db).await?,
            db,
        })
    }

    pub async fn node(&self, scope: &Scope, id: &NodeId) -> Result<Option<Record<Node>>> {
        Ok(self.nodes.get(id).await?.filter(|node| scope.covers(&node.resource.owner)))
    }

    pub async fn list_nodes(
        &self,
        scope: &Scope,
        order_id: Option<&OrderId>,
        state: NodeState,
        page: &Page,
    ) -> Result<Vec<Record<Node>>> {
        let mut filter = owned_within(scope, "resource.owner");
        filter.extend(nodes_in(state));
        if let Some(order_id) = order_id {
            filter.insert("resource.order_id", order_id.as_str());
        }
        paged(self.nodes.collection(), filter, "_id", page).await
    }

    /// Whether any of an order's nodes has neither failed nor been released.
    pub async fn order_lives(&self, scope: &Scope, order_id: &str) -> Result<bool> {
        let mut filter = owned_within(scope, "resource.owner");
        filter.extend(doc! { "resource.order_id": order_id, "resource.ending": null });
        Ok(self.nodes.collection().find_one(filter).await?.is_some())
    }

    /// Up to `limit` nodes that their tenant still has, or is yet to get.
    pub async fn held_nodes(&self, scope: &Scope, limit: i64) -> Result<Vec<Record<Node>>> {
        let mut filter = owned_within(scope, "resource.owner");
        filter.extend(doc! { "$or": [
            { "resource.ending": null },
            { "resource.phase": name(NodePhase::Draining) },
        ] });
        Ok(self.nodes.collection().find(filter).limit(limit).await?.try_collect().await?)
    }

    pub async fn count_unended_nodes(&self, scope: &Scope) -> Result<u64> {
        let mut filter = owned_within(scope, "resource.owner");
        filter.insert("resource.phase", doc! { "$ne": name(NodePhase::Ended) });
        Ok(self.nodes.collection().count_documents(filter).await?)
    }

    pub async fn draining_nodes(&self) -> Result<Vec<Record<Node>>> {
        let filter = doc! { "resource.phase": name(NodePhase::Draining) };
        Ok(self.nodes.collection().find(filter).await?.try_collect().await?)
    }

    pub async fn delete_order(&self, tx: &mut Tx, id: &OrderId) -> Result<()> {
        let orders = self.orders.collection();
        orders.delete_one(doc! { "_id": id.as_str() }).session(tx.session()).await?;
        Ok(())
    }

    /// Fails at once as contended if another transaction is choosing machines of this flavor.
    /// Otherwise a stream of small orders could abort a large one for ever.
    pub async fn take_turn_at(&self, tx: &mut Tx, flavor: &FlavorName) -> Result<()> {
        let (flavors, turn) = (self.flavors(), doc! { "$inc": { "turns": 1_i64 } });
        flavors.update_one(doc! { "name": flavor.as_str() }, turn).session(tx.session()).await?;
        Ok(())
    }

    /// Up to `limit` free machines, the least used first.
    pub async fn free_machines(
        &self,
        tx: &mut Tx,
        flavor: &FlavorName,
        limit: u32,
    ) -> Result<Vec<Record<Machine>>> {
        let mut filter = machines_in(MachineState::Available);
        filter.insert("resource.flavor", flavor.as_str());
        let machines = self.machines.collection();
        let find = machines.find(filter).sort(doc! { "resource.generation": 1 });
        let mut found = find.limit(limit.into()).batch_size(limit).session(tx.session()).await?;
        Ok(found.stream(tx.session()).try_collect().await?)
    }

    pub async fn free_counts(&self) -> Result<HashMap<FlavorName, u32>> {
        #[derive(Deserialize)]
        struct Count {
            #[serde(rename = "_id")]
            flavor: FlavorName,
            count: u32,
        }
        let pipeline = [
            doc! { "$match": machines_in(MachineState::Available) },
            doc! { "$group": { "_id": "$resource.flavor", "count": { "$sum": 1 } } },
        ];
        let counts = self.machines.collection().aggregate(pipeline).with_type::<Count>().await?;
        Ok(counts.map_ok(|row| (row.flavor, row.count)).try_collect().await?)
    }

    pub async fn list_machines(
        &self,
        state: MachineState,
        page: &Page,
    ) -> Result<Vec<Record<Machine>>> {
        paged(self.machines.collection(), machines_in(state), "_id", page).await
    }

    /// The registered machines that share an id, a port, a GUID or an address with any of these.
    pub async fn machines_overlapping(
        &self,
        tx: &mut Tx,
        machines: &[Machine],
    ) -> Result<Vec<Record<Machine>>> {
        let cablings = || machines.iter().map(|machine| &machine.cabling);
        let ids: Vec<_> = machines.iter().map(|machine| machine.id.as_str()).collect();
        let ports: Vec<_> = cablings().flat_map(|cabling| &cabling.ports).collect();
        let guids: Vec<_> = cablings().flat_map(|cabling| cabling.guids()).collect();
        let addresses: Vec<_> = cablings().map(|cabling| cabling.address()).collect();
        let filter = doc! { "$or": [
            { "_id": { "$in": ids } },
            { "resource.cabling.ports": { "$in": mongodb::bson::serialize_to_bson(&ports)? } },
            { "resource.cabling.ib_guids": { "$in": guids } },
            { "resource.cabling.ib_address": { "$in": addresses } },
        ] };
        let mut found = self.machines.collection().find(filter).session(tx.session()).await?;
        Ok(found.stream(tx.session()).try_collect().await?)
    }

    pub async fn flavor(&self, name: &FlavorName) -> Result<Option<Flavor>> {
        Ok(self.flavors().find_one(doc! { "name": name.as_str() }).await?)
    }

    pub async fn list_flavors(&self, page: &Page) -> Result<Vec<Flavor>> {
        paged(self.flavors(), Document::new(), "name", page).await
    }

    pub async fn put_flavor(&self, flavor: &Flavor) -> Result<()> {
        let named = doc! { "name": flavor.name.as_str() };
        self.flavors().replace_one(named, flavor).upsert(true).await?;
        Ok(())
    }

    pub async fn image(&self, name: &ImageName) -> Result<Option<Image>> {
        Ok(self.images().find_one(doc! { "name": name.as_str() }).await?)
    }

    pub async fn list_images(&self, page: &Page) -> Result<Vec<Image>> {
        paged(self.images(), Document::new(), "name", page).await
    }

    pub async fn put_image(&self, image: &Image) -> Result<()> {
        self.images().replace_one(doc! { "name": image.name.as_str() }, image).upsert(true).await?;
        Ok(())
    }

    fn flavors(&self) -> Collection<Flavor> {
        self.db.collection("flavors")
    }

    fn images(&self) -> Collection<Image> {
        self.db.collection("images")
    }
}

async fn paged<T: DeserializeOwned + Send + Sync>(
    collection: Collection<T>,
    mut filter: Document,
    key: &str,
    page: &Page,
) -> Result<Vec<T>> {
    filter.insert(key, doc! { "$gt": &page.after });
    let found = collection.find(filter).sort(doc! { key: 1 }).limit(page.fetch_limit()).await?;
    Ok(found.try_collect().await?)
}

fn name(phase: impl Into<&'static str>) -> &'static str {
    phase.into()
}

/// [`Node::state`] as a filter.
fn nodes_in(state: NodeState) -> Document {
    let (active, ended) = (name(NodePhase::Active), name(NodePhase::Ended));
    let pending = doc! { "resource.phase": name(NodePhase::Staging), "resource.faults": [] };
    match state {
        NodeState::Unspecified => Document::new(),
        NodeState::Pending => pending,
        NodeState::Provisioning => doc! {
            "resource.phase": { "$nin": [active, ended] },
            "resource.ending": { "$ne": "Released" },
            "$nor": [pending],
        },
        NodeState::Active => doc! { "resource.phase": active },
        NodeState::Releasing => {
            doc! { "resource.phase": { "$ne": ended }, "resource.ending": "Released" }
        }
        NodeState::Released => doc! { "resource.phase": ended, "resource.ending": "Released" },
        NodeState::Failed => {
            doc! { "resource.phase": ended, "resource.ending": { "$ne": "Released" } }
        }
    }
}

/// [`Machine::state`] as a filter.
fn machines_in(state: MachineState) -> Document {
    use MachinePhase::*;
    match state {
        MachineState::Unspecified => Document::new(),
        MachineState::Onboarding => doc! { "resource.phase": name(Onboarding) },
        MachineState::Available => doc! { "resource.phase": name(Available) },
        MachineState::Leased => doc! { "resource.phase": name(Leased) },
        MachineState::Cleaning => {
            let phases = [PoweringOff, Detaching, StartingErase, Erasing].map(name);
            doc! { "resource.phase": { "$in": phases.as_slice() }, "resource.fault": null }
        }
        MachineState::Quarantined => doc! { "resource.fault": { "$ne": null } },
    }
}
