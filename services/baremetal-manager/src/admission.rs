//! Accepts an order whole, or leaves nothing of it behind.
//!
//! Quota lives in another service, so this is no single transaction: store the order, reserve under
//! its id, then claim the machines. If we die in between, the loop finds the order and cancels it.

mod for_clusters;
mod leasing;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use domain::{ClusterId, Code, FlavorName, NetworkId, NodeId, OrderId, Owner};
use mesh::{RepeatKey, context::Origin};
use parking_lot::Mutex;
use proto::baremetal::v1::AllocateResponse;
use store::{Batcher, Database, Error, Pace, Result};

use self::leasing::{Draft, Leasing};
use crate::{
    drivers::Peers,
    model::{Flavor, Image, Order, OrderPhase, Setup},
    placement::Placement,
    store::Store,
};

/// With this many small orders under way at once, they are waiting for each other or for the store.
const CROWD: usize = 4;
/// An order of more nodes takes a while anyway.
const SMALL_ORDER: u16 = 8;

pub struct Admission {
    store: Store,
    peers: Peers,
    /// One for each flavor, so that a wait for one holds up no other.
    leasing: Mutex<HashMap<FlavorName, Batcher<Leasing>>>,
    /// Each small order holds a clone while it is admitted.
    small_orders: Arc<()>,
}

/// A request that has passed validation.
pub struct Wish {
    pub owner: Owner,
    pub cluster_id: Option<ClusterId>,
    pub flavor: Flavor,
    pub image: Image,
    pub network_id: Option<NetworkId>,
    pub count: u16,
    pub ssh_keys: Vec<String>,
    pub user_data: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub placement: Placement,
    pub protected: bool,
    pub auto_replace: bool,
}

impl Admission {
    pub fn new(store: Store, peers: Peers) -> Self {
        Self { store, peers, leasing: Mutex::default(), small_orders: Arc::default() }
    }

    /// Fails as a duplicate while a twin of the request is being admitted, or if one was.
    pub async fn admit(
        &self,
        wish: &Arc<Wish>,
        key: Option<&RepeatKey>,
    ) -> Result<AllocateResponse> {
        let place = (wish.count <= SMALL_ORDER).then(|| Arc::clone(&self.small_orders));
        if place.as_ref().is_some_and(|place| Arc::strong_count(place) > CROWD) {
            self.store.nodes.give_way();
        }
        let draft = Draft {
            wish: Arc::clone(wish),
            order_id: OrderId::generate(),
            network_id: self.peers.network(&wish.owner, wish.network_id.as_ref()).await?,
            node_ids: (0..wish.count).map(|_| NodeId::generate()).collect(),
            repeat_key: key.cloned(),
            origin: Origin::current(),
        };
        store::retry(|| self.record(&draft)).await?;
        let order_id = draft.order_id.clone();
        let admitted = self.reserve_and_lease(draft).await;
        if let Err(error) = &admitted {
            self.withdraw(order_id, error).await;
        }
        admitted
    }

    async fn withdraw(&self, order_id: OrderId, error: &Error) {
        let cancelling = Origin::current().run("cancellation", None, {
            let store = self.store.clone();
            async move { cancel(&store, &order_id).await }
        });
        let cancelling = tokio::spawn(cancelling);
        // Any other refused caller should find its quota unused.
        if !matches!(error, Error::Refused(refusal) if refusal.code == Code::QuotaExceeded) {
            let _ = cancelling.await;
        }
    }

    async fn record(&self, draft: &Draft) -> Result<()> {
        let Draft { wish, order_id, .. } = draft;
        let seal = |data: &String| self.store.db.sealer().seal(order_id.as_str(), data.as_bytes());
        let order = Order {
            id: order_id.clone(),
            owner: wish.owner.clone(),
            phase: OrderPhase::Admitting,
            repeat_key: draft.repeat_key.as_ref().map(|key| key.id.clone()),
            setup: Setup {
                ssh_keys: wish.ssh_keys.clone(),
                user_data: wish.user_data.as_ref().map(seal).transpose()?,
            },
            quota_returned: false,
        };
        self.store.orders.create(order).await
    }

    async fn reserve_and_lease(&self, draft: Draft) -> Result<AllocateResponse> {
        // A twin may have finished between our first look and our order taking the key.
        if let Some(key) = &draft.repeat_key
            && self.store.db.find_answer(&key.id).await?.is_some()
        {
            return Err(Error::Duplicate);
        }
        self.peers.reserve(&draft.reservation()).await?;
        Ok(self.leasing_of(&draft.wish.flavor.name).submit(draft).await??)
    }

    fn leasing_of(&self, flavor: &FlavorName) -> Batcher<Leasing> {
        let leasing = || Leasing::new(self.store.clone(), flavor.clone());
        let mut all = self.leasing.lock();
        all.entry(flavor.clone()).or_insert_with(|| Batcher::start(Pace::Urgent, leasing())).clone()
    }
}

/// Hands the order to the loop, and waits a moment for that to return the quota.
async fn cancel(Store { orders, .. }: &Store, id: &OrderId) {
    let decide = || async {
        match orders.get_unhurried(id).await? {
            Some(order) if order.resource.phase == OrderPhase::Admitting => {
                orders.save(order.change(|order| order.decide(OrderPhase::Cancelling))).await
            }
            // A commit whose reply was lost has accepted the order after all.
            _ => Ok(()),
        }
    };
    let cancelled = async {
        store::retry(decide).await?;
        orders
            .wait_for(id, |order| order.quota_returned || order.phase == OrderPhase::Accepted)
            .await
    };
    if let Err(error) = cancelled.await {
        tracing::warn!(error = domain::chain(&error), "left a refused order to the loop");
    }
}
