//! Accepts an order whole, or leaves nothing of it behind.
//!
//! Quota lives in another service, so this is no single transaction: store the order, reserve under
//! its id, then claim the machines. If we die in between, the loop finds the order and cancels it.

use std::collections::BTreeMap;

use domain::{Code, NetworkId, NodeId, OrderId, Owner};
use mesh::RepeatKey;
use proto::{baremetal::v1::AllocateResponse, metering::v1::ReserveRequest};
use store::{Database, Error, Result, Transaction, idempotency};
use tokio::sync::Mutex;

use crate::{
    drivers::Peers,
    model::{Flavor, Hold, Image, Node, NodePhase, Order, OrderPhase},
    store::Store,
};

pub struct Admission {
    store: Store,
    peers: Peers,
    /// Orders all want the same least used machines, so a replica's own take turns and do not
    /// abort each other. Between replicas the transactions decide.
    turn: Mutex<()>,
}

/// A request that has passed validation.
pub struct Wish {
    pub owner: Owner,
    pub flavor: Flavor,
    pub image: Image,
    pub network_id: Option<NetworkId>,
    pub count: u16,
    pub ssh_keys: Vec<String>,
    pub user_data: Option<String>,
    pub labels: BTreeMap<String, String>,
}

struct Draft<'a> {
    wish: &'a Wish,
    order_id: OrderId,
    network_id: NetworkId,
    node_ids: Vec<NodeId>,
    repeat_key: Option<&'a RepeatKey>,
}

impl Admission {
    pub fn new(store: Store, peers: Peers) -> Self {
        Self { store, peers, turn: Mutex::default() }
    }

    /// Fails as a duplicate while a twin of the request is being admitted, or if one was.
    pub async fn admit(&self, wish: &Wish, key: Option<&RepeatKey>) -> Result<AllocateResponse> {
        let draft = Draft {
            wish,
            order_id: OrderId::generate(),
            network_id: self.peers.network(&wish.owner.tenant_id, wish.network_id.as_ref()).await?,
            node_ids: (0..wish.count).map(|_| NodeId::generate()).collect(),
            repeat_key: key,
        };
        store::retry(|| self.record(&draft)).await?;
        let admitted = self.reserve_and_claim(&draft).await;
        if admitted.is_err()
            && let Err(error) = self.cancel(&draft.order_id).await
        {
            tracing::warn!(error = domain::chain(&error), "left a refused order to the loop");
        }
        admitted
    }

    async fn record(&self, draft: &Draft<'_>) -> Result<()> {
        let Draft { wish, order_id, .. } = draft;
        let seal = |data: &String| self.store.db.sealer().seal(order_id.as_str(), data.as_bytes());
        let order = Order {
            id: order_id.clone(),
            owner: wish.owner.clone(),
            phase: OrderPhase::Admitting,
            repeat_key: draft.repeat_key.map(|key| key.id.clone()),
            ssh_keys: wish.ssh_keys.clone(),
            user_data: wish.user_data.as_ref().map(seal).transpose()?,
        };
        let mut tx = self.store.db.begin().await?;
        self.store.orders.insert(&mut tx, order).await?;
        tx.commit().await
    }

    async fn reserve_and_claim(&self, draft: &Draft<'_>) -> Result<AllocateResponse> {
        // A twin may have finished between our first look and our order taking the key.
        if let Some(key) = draft.repeat_key
            && self.store.db.find_answer(&key.id).await?.is_some()
        {
            return Err(Error::Duplicate);
        }
        let Wish { owner, flavor, .. } = draft.wish;
        let reservation = ReserveRequest {
            order_id: draft.order_id.to_string(),
            tenant_id: owner.tenant_id.to_string(),
            project_id: owner.project_id.to_string(),
            node_ids: draft.node_ids.iter().map(NodeId::to_string).collect(),
            gpus_per_node: flavor.gpu_count,
            vcpus_per_node: flavor.vcpus,
        };
        self.peers.reserve(&reservation).await?;
        let _turn = self.turn.lock().await;
        store::retry(|| self.claim(draft)).await
    }

    async fn claim(&self, draft: &Draft<'_>) -> Result<AllocateResponse> {
        let Store { db, orders, nodes, machines } = &self.store;
        let Wish { flavor, count, .. } = draft.wish;
        let mut tx = db.begin().await?;

        let order = orders.get_in(&mut tx, &draft.order_id).await?;
        let order = order
            .filter(|order| order.resource.phase == OrderPhase::Admitting)
            .ok_or_else(|| domain::Error::unavailable("the order took too long; try again"))?;
        orders.update(&mut tx, &order, |order| order.decide(OrderPhase::Accepted)).await?;

        let free = self.store.free_machines(&mut tx, &flavor.name, *count).await?;
        if free.len() < draft.node_ids.len() {
            let detail = format!(
                "not enough {} machines: {count} requested, and {} available",
                flavor.name,
                free.len()
            );
            return Err(domain::Error::new(Code::NoCapacity, detail).into());
        }
        let mut leases = Vec::new();
        for (machine, node_id) in free.iter().zip(&draft.node_ids) {
            leases.push(draft.node(node_id, machine.resource.next_hold()));
            machines.update(&mut tx, machine, |machine| machine.lease_to(node_id)).await?;
        }
        let nodes: Vec<_> =
            nodes.insert_all(&mut tx, leases).await?.iter().map(Node::view).collect();

        let (node_id, state) =
            nodes.first().map(|first| (first.node_id.clone(), first.state)).unwrap_or_default();
        let reply =
            AllocateResponse { order_id: draft.order_id.to_string(), node_id, state, nodes };
        if let Some(key) = draft.repeat_key {
            idempotency::remember(db, &mut tx, key, &reply).await?;
        }
        tx.commit().await?;
        Ok(reply)
    }

    /// Waits for the loop to return the quota, so that a refused caller finds it unused.
    async fn cancel(&self, id: &OrderId) -> Result<()> {
        let Store { db, orders, .. } = &self.store;
        store::retry(|| async {
            let mut tx = db.begin().await?;
            // A commit whose reply was lost may have accepted the order after all.
            if let Some(order) = orders.get_in(&mut tx, id).await?
                && order.resource.phase == OrderPhase::Admitting
            {
                orders
                    .update(&mut tx, &order, |order| order.decide(OrderPhase::Cancelling))
                    .await?;
            }
            tx.commit().await
        })
        .await?;
        orders.wait_for(id, |order| order.phase == OrderPhase::Accepted).await.map(drop)
    }
}

impl Draft<'_> {
    fn node(&self, id: &NodeId, hold: Hold) -> Node {
        Node {
            id: id.clone(),
            order_id: self.order_id.clone(),
            owner: self.wish.owner.clone(),
            flavor: self.wish.flavor.clone(),
            image: self.wish.image.clone(),
            network_id: self.network_id.clone(),
            labels: self.wish.labels.clone(),
            phase: NodePhase::Staging,
            hold,
            faults: Vec::new(),
            attachment: None,
            enrollment: None,
            isolation: Vec::new(),
            ending: None,
            active_at: None,
            billed_until: None,
        }
    }
}
