//! Turns orders that have their quota into leases.
//!
//! All orders of a flavor want the same least used machines. So those that come together share one
//! transaction instead of aborting each other, and replicas take turns.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use domain::{Code, Error, FlavorName, MachineId, NetworkId, NodeId, OrderId};
use mesh::{RepeatKey, context::Origin};
use proto::{baremetal::v1::AllocateResponse, metering::v1::ReserveRequest};
use reconcile::{Change, Record};
use store::{Batch, Database, Result, Transaction, idempotency, mongo::Tx};
use tokio::sync::Mutex;

use super::Wish;
use crate::{
    model::{Entry, Happening, Hold, Machine, MachinePhase, Node, Order, OrderPhase},
    placement::Pool,
    store::Store,
};

/// Reading the free machines costs more than all else, so a batch that follows another this closely
/// takes over what that one left, if it was read no longer ago than that.
const CLOSELY: Duration = Duration::from_millis(100);
const LONGEST_REUSE: Duration = Duration::from_secs(1);

pub(super) struct Leasing {
    store: Store,
    flavor: FlavorName,
    /// A slow batch gets another started beside it. Unless they queue, new ones can starve it.
    turn: Mutex<()>,
    rest: parking_lot::Mutex<Option<Rest>>,
}

/// What the last batch left of its pool.
struct Rest {
    pool: Pool,
    read_at: Instant,
    left_at: Instant,
}

pub(super) struct Draft {
    pub(super) wish: Arc<Wish>,
    pub(super) order_id: OrderId,
    pub(super) network_id: NetworkId,
    pub(super) node_ids: Vec<NodeId>,
    pub(super) repeat_key: Option<RepeatKey>,
    pub(super) origin: Origin,
}

/// An order, and the machines that were chosen for it.
type Choice<'a> = (&'a Record<Order>, Vec<MachineId>);

/// What the accepted orders come to.
#[derive(Default)]
pub(super) struct Writes {
    pub(super) orders: Vec<Change<Order>>,
    machines: Vec<Change<Machine>>,
    nodes: Vec<Record<Node>>,
    history: Vec<Entry>,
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
    pub(super) fn new(store: Store, flavor: FlavorName) -> Self {
        Self { store, flavor, turn: ().into(), rest: None.into() }
    }

    /// Reservations are kept by counting, so they need the exact pool.
    async fn usable_rest(&self, tx: &mut Tx) -> Result<Option<Rest>> {
        let is_recent =
            |it: &Rest| it.left_at.elapsed() < CLOSELY && it.read_at.elapsed() < LONGEST_REUSE;
        let Some(rest) = self.rest.lock().take().filter(is_recent) else { return Ok(None) };
        Ok(self.store.owed(Some(tx), &self.flavor).await?.is_empty().then_some(rest))
    }

    async fn lease(&self, drafts: &[Draft]) -> Result<Vec<domain::Result<AllocateResponse>>> {
        let Store { db, orders, machines, .. } = &self.store;
        let mut tx = db.begin().await?;
        self.store.take_turn_at(&mut tx, &self.flavor).await?;
        let (mut pool, read_at, is_exact) = match self.usable_rest(&mut tx).await? {
            Some(Rest { pool, read_at, .. }) => (pool, read_at, false),
            None => (self.store.pool(&mut tx, &self.flavor).await?, Instant::now(), true),
        };
        let ids: Vec<_> = drafts.iter().map(|draft| &draft.order_id).collect();
        let stored = orders.get_all_in(&mut tx, &ids).await?;
        let choices: Vec<_> = drafts
            .iter()
            .map(|draft| draft.choose(stored.get(draft.order_id.as_str()), &mut pool))
            .collect();
        let chosen: Vec<_> = choices.iter().flatten().flat_map(|(_, machines)| machines).collect();
        let chosen = machines.get_all_in(&mut tx, &chosen).await?;
        let is_free = |id: &MachineId| {
            let machine = chosen.get(id.as_str()).map(|record| &record.resource);
            machine
                .is_some_and(|it| it.phase == MachinePhase::Available && it.flavor == self.flavor)
        };
        let holds = |choice: &domain::Result<Choice>| {
            choice.as_ref().is_ok_and(|(_, machines)| machines.iter().all(is_free))
        };
        if !is_exact && !choices.iter().all(holds) {
            // The next try reads the pool anew.
            return Err(store::Error::Contended);
        }

        let (mut writes, mut answers) = (Writes::default(), Vec::new());
        for (draft, choice) in drafts.iter().zip(choices) {
            let accept = async { draft.accept(choice?, &chosen, &mut writes) };
            answers.push(draft.origin.clone().run("leasing", None, accept).await);
        }
        let keyed = (drafts.iter().zip(&answers))
            .filter_map(|(draft, answer)| draft.repeat_key.as_ref().zip(answer.as_ref().ok()));
        idempotency::remember(db, &mut tx, &Vec::from_iter(keyed)).await?;
        writes.apply(&self.store, &mut tx).await?;
        tx.commit().await?;
        *self.rest.lock() = Some(Rest { pool, read_at, left_at: Instant::now() });
        Ok(answers)
    }
}

impl Writes {
    pub(super) async fn apply(&self, store: &Store, tx: &mut Tx) -> Result<()> {
        store.orders.update_all(tx, &self.orders).await?;
        store.machines.update_all(tx, &self.machines).await?;
        store.nodes.insert_all(tx, &self.nodes).await?;
        store.note(tx, &self.history).await
    }
}

impl Draft {
    pub(super) fn reservation(&self) -> ReserveRequest {
        let Wish { owner, flavor, .. } = &*self.wish;
        ReserveRequest {
            order_id: self.order_id.to_string(),
            tenant_id: owner.tenant_id.to_string(),
            project_id: owner.project_id.to_string(),
            node_ids: self.node_ids.iter().map(NodeId::to_string).collect(),
            gpus_per_node: flavor.gpu_count,
            vcpus_per_node: flavor.vcpus,
            flavor: flavor.name.to_string(),
            more: Vec::new(),
        }
    }

    /// A refusal takes no machine.
    pub(super) fn choose<'a>(
        &self,
        order: Option<&'a Record<Order>>,
        pool: &mut Pool,
    ) -> domain::Result<Choice<'a>> {
        let order = order
            .filter(|order| order.resource.phase == OrderPhase::Admitting)
            .ok_or_else(|| Error::unavailable("the order took too long; try again"))?;
        let Wish { owner, flavor, count, placement, .. } = &*self.wish;
        let machines =
            pool.take(&owner.tenant_id, (*count).into(), *placement).ok_or_else(|| {
                let (flavor, available) = (&flavor.name, pool.available_to(&owner.tenant_id));
                let detail = format!(
                    "not enough {flavor} machines: {count} requested, and {available} available"
                );
                Error::new(Code::NoCapacity, detail)
            })?;
        Ok((order, machines))
    }

    pub(super) fn accept(
        &self,
        (order, ids): Choice<'_>,
        machines: &HashMap<String, Record<Machine>>,
        writes: &mut Writes,
    ) -> domain::Result<AllocateResponse> {
        let machines: Option<Vec<_>> = ids.iter().map(|id| machines.get(id.as_str())).collect();
        let machines = machines.ok_or_else(|| Error::internal("a free machine has no record"))?;
        let tenant_id = &self.wish.owner.tenant_id;
        writes.orders.push(order.change(|order| order.decide(OrderPhase::Accepted)));
        let (mut nodes, mut groups) = (Vec::new(), BTreeMap::new());
        for (node_id, record) in self.node_ids.iter().zip(machines) {
            let machine = &record.resource;
            *groups
                .entry(machine.topology.group(self.wish.placement.by).to_owned())
                .or_default() += 1;
            nodes.push(Node::view(
                writes.nodes.push_mut(Record::new(self.node(node_id, machine.next_hold()))),
            ));
            writes.machines.push(record.change(|machine| machine.lease_to(node_id, tenant_id)));
            writes.history.push(
                Entry::new(&machine.id, Happening::Leased, tenant_id.as_str()).of(Some(node_id)),
            );
        }
        let (node_id, state) =
            nodes.first().map(|first| (first.node_id.clone(), first.state)).unwrap_or_default();
        Ok(AllocateResponse { order_id: self.order_id.to_string(), node_id, state, nodes, groups })
    }

    fn node(&self, id: &NodeId, hold: Hold) -> Node {
        let Wish { owner, flavor, image, labels, protected, cluster_id, .. } = &*self.wish;
        let (order, system) =
            ((self.order_id.clone(), owner.clone()), (flavor.clone(), image.clone()));
        let plain = Node::new(id.clone(), order, system, self.network_id.clone(), hold);
        Node {
            labels: labels.clone(),
            protected: *protected,
            auto_replace: self.wish.auto_replace,
            cluster_id: cluster_id.clone(),
            ..plain
        }
    }
}
