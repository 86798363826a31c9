//! Turns orders that have their quota into leases.
//!
//! All orders of a flavor want the same least used machines. So those that come together share one
//! transaction instead of aborting each other, and replicas take turns.

use std::{sync::Arc, vec};

use domain::{Code, Error, FlavorName, NetworkId, NodeId, OrderId};
use mesh::{RepeatKey, context::Origin};
use proto::baremetal::v1::AllocateResponse;
use reconcile::{Change, Record};
use store::{Batch, Database, Result, Transaction, idempotency};
use tokio::sync::Mutex;

use super::Wish;
use crate::{
    model::{Hold, Machine, Node, NodePhase, Order, OrderPhase},
    store::Store,
};

pub(super) struct Leasing {
    pub(super) store: Store,
    pub(super) flavor: FlavorName,
    /// A slow batch gets another started beside it. Unless they queue, new ones can starve it.
    pub(super) turn: Mutex<()>,
}

pub(super) struct Draft {
    pub(super) wish: Arc<Wish>,
    pub(super) order_id: OrderId,
    pub(super) network_id: NetworkId,
    pub(super) node_ids: Vec<NodeId>,
    pub(super) repeat_key: Option<RepeatKey>,
    pub(super) origin: Origin,
}

type FreeMachines = vec::IntoIter<Record<Machine>>;

/// What the accepted orders come to.
#[derive(Default)]
struct Writes {
    orders: Vec<Change<Order>>,
    machines: Vec<Change<Machine>>,
    nodes: Vec<Record<Node>>,
}

impl Batch for Leasing {
    type Item = Draft;
    type Answer = domain::Result<AllocateResponse>;

    async fn run(&self, drafts: &[Draft]) -> Result<Vec<Self::Answer>> {
        let _turn = self.turn.lock().await;
        match store::retry(|| self.lease(drafts)).await {
            // No order is at fault, so halving the batch would only make each wait as long again.
            Err(busy @ store::Error::Contended) => Ok(vec![Err(busy.into()); drafts.len()]),
            settled => settled,
        }
    }
}

impl Leasing {
    async fn lease(&self, drafts: &[Draft]) -> Result<Vec<domain::Result<AllocateResponse>>> {
        let Store { db, orders, nodes, machines } = &self.store;
        let mut tx = db.begin().await?;
        self.store.take_turn_at(&mut tx, &self.flavor).await?;
        let wanted = drafts.iter().map(|draft| u32::from(draft.wish.count)).sum();
        let mut free = self.store.free_machines(&mut tx, &self.flavor, wanted).await?.into_iter();
        let ids: Vec<_> = drafts.iter().map(|draft| &draft.order_id).collect();
        let stored = orders.get_all_in(&mut tx, &ids).await?;

        let (mut writes, mut answers) = (Writes::default(), Vec::new());
        for draft in drafts {
            let order = stored.get(draft.order_id.as_str());
            let accept = async { draft.accept(order, &mut free, &mut writes) };
            answers.push(draft.origin.clone().run("leasing", None, accept).await);
        }
        let keyed = (drafts.iter().zip(&answers))
            .filter_map(|(draft, answer)| draft.repeat_key.as_ref().zip(answer.as_ref().ok()));
        idempotency::remember(db, &mut tx, &Vec::from_iter(keyed)).await?;
        orders.update_all(&mut tx, &writes.orders).await?;
        machines.update_all(&mut tx, &writes.machines).await?;
        nodes.insert_all(&mut tx, &writes.nodes).await?;
        tx.commit().await?;
        Ok(answers)
    }
}

impl Draft {
    /// A refusal takes no machine and adds no write.
    fn accept(
        &self,
        order: Option<&Record<Order>>,
        free: &mut FreeMachines,
        writes: &mut Writes,
    ) -> domain::Result<AllocateResponse> {
        let order = order
            .filter(|order| order.resource.phase == OrderPhase::Admitting)
            .ok_or_else(|| Error::unavailable("the order took too long; try again"))?;
        let (flavor, count, available) = (&self.wish.flavor.name, self.node_ids.len(), free.len());
        if available < count {
            let detail = format!(
                "not enough {flavor} machines: {count} requested, and {available} available"
            );
            return Err(Error::new(Code::NoCapacity, detail));
        }

        writes.orders.push(order.change(|order| order.decide(OrderPhase::Accepted)));
        let mut nodes = Vec::new();
        for (node_id, machine) in self.node_ids.iter().zip(free) {
            let node = Record::new(self.node(node_id, machine.resource.next_hold()));
            nodes.push(Node::view(&node));
            writes.nodes.push(node);
            writes.machines.push(machine.change(|machine| machine.lease_to(node_id)));
        }
        let (node_id, state) =
            nodes.first().map(|first| (first.node_id.clone(), first.state)).unwrap_or_default();
        Ok(AllocateResponse { order_id: self.order_id.to_string(), node_id, state, nodes })
    }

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
