//! A cluster's order: several flavors at once, under ids that its orchestrator chose.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use domain::{NodeId, OrderId, Owner};
use mesh::context::Origin;
use proto::metering::v1::{ReserveRequest, ReservedNodes};
use store::{Database, Error, Result, Transaction};

use super::{
    Admission, Wish, cancel,
    leasing::{Draft, Writes},
};
use crate::model::{Order, OrderPhase, Setup};

impl Admission {
    /// All the parts have one owner, network and setup. Each comes with its nodes' ids.
    pub async fn admit_parts(
        &self,
        order_id: &OrderId,
        parts: Vec<(Wish, Vec<NodeId>)>,
    ) -> Result<()> {
        let (first, _) = parts.first().ok_or_else(no_node)?;
        let network_id = self.peers.network(&first.owner, first.network_id.as_ref()).await?;
        let draft = |(wish, node_ids)| Draft {
            wish: Arc::new(wish),
            order_id: order_id.clone(),
            network_id: network_id.clone(),
            node_ids,
            repeat_key: None,
            origin: Origin::current(),
        };
        let drafts: Vec<_> = parts.into_iter().map(draft).collect();
        let (first, rest) = drafts.split_first().ok_or_else(no_node)?;
        match store::retry(|| self.record(first)).await {
            Err(Error::Duplicate) if self.is_accepted(order_id).await? => return Ok(()),
            recorded => recorded?,
        }

        let more = rest.iter().map(Draft::reservation).map(|it| {
            let ReserveRequest { node_ids, gpus_per_node, vcpus_per_node, flavor, .. } = it;
            ReservedNodes { node_ids, gpus_per_node, vcpus_per_node, flavor }
        });
        let reservation = ReserveRequest { more: more.collect(), ..first.reservation() };
        let admitted = async {
            self.peers.reserve(&reservation).await?;
            store::retry(|| self.lease_parts(order_id, &drafts)).await
        };
        let admitted = admitted.await;
        if let Err(error) = &admitted {
            self.withdraw(order_id.clone(), error).await;
        }
        admitted
    }

    /// Says whether the order was accepted, and otherwise sees to it that it never is.
    pub async fn settle(&self, id: &OrderId, owner: &Owner) -> Result<bool> {
        // Its cancellation stays with metering, which then refuses an order that comes late.
        let tombstone = Order {
            id: id.clone(),
            owner: owner.clone(),
            phase: OrderPhase::Cancelling,
            repeat_key: None,
            setup: Setup::default(),
            quota_returned: false,
        };
        match store::retry(|| self.store.orders.create(tombstone.clone())).await {
            Ok(()) => return Ok(false),
            Err(Error::Duplicate) => cancel(&self.store, id).await,
            Err(error) => return Err(error),
        }
        // In a transaction, which also sees a commit that no majority has yet.
        match self.store.orders.get_in(&mut self.store.db.begin().await?, id).await? {
            Some(order) if order.resource.phase == OrderPhase::Admitting => Err(Error::Contended),
            order => Ok(order.is_some_and(|order| order.resource.phase == OrderPhase::Accepted)),
        }
    }

    async fn is_accepted(&self, id: &OrderId) -> Result<bool> {
        let order = self.store.orders.get(id).await?;
        Ok(order.is_some_and(|order| order.resource.phase == OrderPhase::Accepted))
    }

    async fn lease_parts(&self, order_id: &OrderId, drafts: &[Draft]) -> Result<()> {
        let store = &self.store;
        let mut tx = store.db.begin().await?;
        let order = store.orders.get_in(&mut tx, order_id).await?;
        let (mut pools, mut writes) = (HashMap::new(), Writes::default());
        for draft in drafts {
            let flavor = &draft.wish.flavor.name;
            let pool = match pools.entry(flavor) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    store.take_turn_at(&mut tx, flavor).await?;
                    new.insert(store.pool(&mut tx, flavor).await?)
                }
            };
            let choice = draft.choose(order.as_ref(), pool)?;
            let machines = store.machines.get_all_in(&mut tx, &Vec::from_iter(&choice.1)).await?;
            draft.accept(choice, &machines, &mut writes)?;
        }
        // Each part has accepted the same order.
        writes.orders.truncate(1);
        writes.apply(store, &mut tx).await?;
        tx.commit().await
    }
}

fn no_node() -> domain::Error {
    domain::Error::invalid("parts", "must name a node")
}
