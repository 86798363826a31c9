//! Spreads calls over the replicas of one service.
//!
//! Each replica's health is watched over the connection that its calls use. So one that is
//! stopping, dead or silent leaves the rotation before calls have to fail on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::SocketAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use arc_swap::{ArcSwap, ArcSwapOption};
use domain::Service;
use pki::{Credentials, Roots};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{
    Streaming,
    body::Body,
    transport::{self, Channel},
};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus,
    health_client::HealthClient,
};
use tower::{ServiceExt, util::Oneshot};

use crate::{client::Propagate, retry::jitter};

/// How quickly changes among the replicas are noticed.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// How often names are resolved again.
    pub discovery: Duration,
    pub reconnect: Duration,
    /// A silent replica is found out within this and the ping's time-out.
    pub ping: Duration,
    /// Behind one virtual address, only a new connection can reach a new replica.
    pub connection_age: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            discovery: Duration::from_secs(10),
            reconnect: Duration::from_millis(500),
            ping: Duration::from_secs(5),
            connection_age: Duration::from_mins(5),
        }
    }
}

/// Finds the addresses behind a `host:port`.
pub trait Resolver: Send + Sync + 'static {
    fn resolve(&self, name: &str) -> impl Future<Output = io::Result<Vec<SocketAddr>>> + Send;
}

/// The system's own resolver.
pub struct Dns;

impl Resolver for Dns {
    async fn resolve(&self, name: &str) -> io::Result<Vec<SocketAddr>> {
        Ok(tokio::net::lookup_host(name).await?.collect())
    }
}

/// Holds a replica's connection while it says that it is serving.
type Slot = Arc<ArcSwapOption<Channel>>;

/// Marked when a replica leaves the rotation. In a rolling restart another has just come up, and
/// is needed now rather than at the next regular look.
type Departures = watch::Sender<()>;

#[derive(Clone)]
pub struct Replicas(Arc<Rotation>);

struct Rotation {
    slots: ArcSwap<Vec<(SocketAddr, Slot)>>,
    turn: AtomicUsize,
    /// Tried while no replica is known to serve, as just after either side has started.
    first: Channel,
    first_address: String,
    dialer: Dialer,
}

#[derive(Clone)]
pub struct Dialer {
    pub service: Service,
    pub roots: Roots,
    pub credentials: Credentials,
    pub pace: Pace,
}

impl Dialer {
    fn dial(&self, address: &str) -> pki::Result<Channel> {
        let Self { service, roots, credentials, pace } = self;
        pki::tls::channel_pinging(pace.ping, address, *service, roots, Some(credentials))
    }

    /// A new connection to the one replica at `address`.
    pub fn channel(&self, address: &str) -> pki::Result<crate::Channel> {
        Ok(Replicas::beginning_with(self, address)?.channel())
    }
}

impl Replicas {
    /// `addresses` is one or more `host:port`, separated by commas. A host may have many addresses.
    pub fn discover(dialer: Dialer, resolver: impl Resolver, addresses: &str) -> pki::Result<Self> {
        let names: Vec<_> = addresses.split(',').map(|name| name.trim().to_owned()).collect();
        // Dialling is lazy, so this only checks that each is well formed.
        names.iter().try_for_each(|name| dialer.dial(name).map(drop))?;
        let first = names.first().ok_or(pki::Error::BadAddress(addresses.into()))?;
        let replicas = Self::beginning_with(&dialer, first)?;
        tokio::spawn(discover(Arc::downgrade(&replicas.0), dialer, resolver, names));
        Ok(replicas)
    }

    fn beginning_with(dialer: &Dialer, address: &str) -> pki::Result<Self> {
        Ok(Self(Arc::new(Rotation {
            slots: ArcSwap::default(),
            turn: 0.into(),
            first: dialer.dial(address)?,
            first_address: address.to_owned(),
            dialer: dialer.clone(),
        })))
    }

    pub fn channel(&self) -> crate::Channel {
        crate::Channel::new(self.clone(), Propagate)
    }

    /// A new connection to the next replica, for a stream whose reader may stall. On a shared one it
    /// would use up the flow-control window of every other call.
    pub fn private_channel(&self) -> pki::Result<crate::Channel> {
        let address = self.next_serving().map(|(address, _)| address.to_string());
        self.0.dialer.channel(address.as_ref().unwrap_or(&self.0.first_address))
    }

    fn next(&self) -> Channel {
        self.next_serving().map_or_else(|| self.0.first.clone(), |(_, it)| Channel::clone(&it))
    }

    fn next_serving(&self) -> Option<(SocketAddr, Arc<Channel>)> {
        let slots = self.0.slots.load();
        let mut serving: Vec<_> = slots
            .iter()
            .filter_map(|(address, slot)| Some((*address, slot.load_full()?)))
            .collect();
        let index = self.0.turn.fetch_add(1, Ordering::Relaxed).checked_rem(serving.len())?;
        Some(serving.swap_remove(index))
    }
}

impl tower::Service<http::Request<Body>> for Replicas {
    type Response = http::Response<Body>;
    type Error = transport::Error;
    type Future = Oneshot<Channel, http::Request<Body>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        self.next().oneshot(request)
    }
}

/// Keeps one watcher for each address that the names resolve to, until nobody calls any more.
async fn discover(
    rotation: Weak<Rotation>,
    dialer: Dialer,
    resolver: impl Resolver,
    names: Vec<String>,
) {
    let (departures, mut departed) = watch::channel(());
    let mut resolved = BTreeMap::<&str, Vec<SocketAddr>>::new();
    let mut watched = BTreeMap::<SocketAddr, (Slot, AbortOnDropHandle<()>)>::new();
    loop {
        for name in &names {
            // While DNS is away, the last answer stands.
            if let Ok(addresses) = resolver.resolve(name).await {
                resolved.insert(name, addresses);
            }
        }
        let addresses: BTreeSet<_> = resolved.values().flatten().copied().collect();
        watched.retain(|address, _| addresses.contains(address));
        for address in addresses {
            watched.entry(address).or_insert_with(|| {
                let slot = Slot::default();
                let watcher =
                    follow(dialer.clone(), address, Arc::clone(&slot), departures.clone());
                (slot, AbortOnDropHandle::new(tokio::spawn(watcher)))
            });
        }
        let slots =
            Arc::new(watched.iter().map(|(at, (slot, _))| (*at, Arc::clone(slot))).collect());
        match rotation.upgrade() {
            Some(rotation) => rotation.slots.store(slots),
            None => return,
        }
        let _ = timeout(dialer.pace.discovery, departed.changed()).await;
    }
}

/// Keeps `slot` filled for as long as the replica at `address` serves.
async fn follow(dialer: Dialer, address: SocketAddr, slot: Slot, departures: Departures) {
    let Pace { reconnect, connection_age, .. } = dialer.pace;
    let mut departed = departures.subscribe();
    loop {
        let renewed = dialer.credentials.swapped();
        if let Some((channel, mut health)) = connect(&dialer, address).await {
            slot.store(Some(Arc::new(channel)));
            // The old connection serves on until the new one is up. The replica would end it when
            // the certificate that we showed expires.
            tokio::select! {
                () = renewed => continue,
                () = sleep(connection_age - jitter(connection_age)) => continue,
                () = async { while is_serving(&mut health).await {} } => {}
            }
        }
        if slot.swap(None).is_some() {
            tracing::info!(peer = %dialer.service, %address, "a replica left the rotation");
            departures.send_replace(());
            departed.mark_unchanged();
        }
        let _ = timeout(reconnect - jitter(reconnect), departed.changed()).await;
    }
}

async fn connect(
    dialer: &Dialer,
    address: SocketAddr,
) -> Option<(Channel, Streaming<HealthCheckResponse>)> {
    let channel = dialer.dial(&address.to_string()).ok()?;
    let mut client = HealthClient::new(channel.clone());
    let mut health = client.watch(HealthCheckRequest::default()).await.ok()?.into_inner();
    is_serving(&mut health).await.then_some((channel, health))
}

/// Waits for the replica's next word on its health.
async fn is_serving(health: &mut Streaming<HealthCheckResponse>) -> bool {
    matches!(health.message().await, Ok(Some(said)) if said.status() == ServingStatus::Serving)
}
