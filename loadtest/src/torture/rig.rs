//! The site under torture: two of every service, reached through proxies, and impatient.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    time::Duration,
};

use anyhow::Result;
use devstack::{
    ports::{self, Port},
    replica_names,
};
use mongodb::bson::doc;
use tokio::time::sleep;

use super::proxy::Proxy;
use crate::{
    audit::stores::Stores,
    site::{Spec, Stack},
};

pub const EDGE: &str = "edge";
pub const BAREMETAL_MANAGER: &str = "baremetal-manager";
const ORCHESTRATOR: &str = "compass-orchestrator";
/// Every service that another calls.
pub const PEERS: [&str; 8] = [
    "orbiter-auth",
    BAREMETAL_MANAGER,
    ORCHESTRATOR,
    "network-manager",
    "storage-plugin",
    "orbiter-metering",
    "alert-relay",
    "site-manager",
];
/// The services that run the control loop.
pub const WORKERS: [&str; 6] = [
    "orbiter-auth",
    BAREMETAL_MANAGER,
    ORCHESTRATOR,
    "network-manager",
    "storage-plugin",
    "alert-relay",
];

pub const REPLICAS: u8 = 2;
pub const MONGO_MEMBERS: u8 = 3;
/// Few enough that each serves many tenants in turn.
const MACHINES: u32 = 48;
/// How long a worker's claim lasts.
pub const CLAIM: Duration = Duration::from_secs(3);

/// Slow devices leave faults time to strike mid-operation, and quick retries reach dead letters.
const SETTINGS: &str = "
prometheus = false
simulator.delays = { deploy = '400ms', erase = '400ms', fabric = '100ms', slow = '1500ms' }
baremetal-manager.deadlines.drain = '5s'
compass-orchestrator.deadlines = { step = '60s', drain = '20s', jobs = '20s' }
    network-manager.patrol_every = '5s'
storage-plugin.storage = { grace = '5s', patrol_every = '5s', measure_every = '5s' }
orbiter-auth.audit.pending_timeout = '5s'
alert-relay.portal = { first_backoff = '50ms', max_backoff = '400ms' }
alert-relay.delivery = { first_backoff = '50ms', max_backoff = '400ms', probe_every = '3s' }
baremetal-manager.healing = { window = '20s', retry = '1s' }
";

pub struct Rig {
    pub stack: Stack,
    pub stores: Stores,
    /// The way to each replica of each peer, by its name.
    pub links: BTreeMap<String, Proxy>,
    /// The ways of nodes' and clusters' agents, each to both replicas.
    pub agents: Vec<Proxy>,
    _ports: Vec<Port>,
}

impl Rig {
    pub async fn start(gpuaas: &Path) -> Result<Self> {
        let mut overrides = Overrides::default();
        let mut links = BTreeMap::new();
        for peer in PEERS {
            let mut ways = Vec::new();
            for replica in replicas(peer) {
                let proxy = Proxy::start(vec![overrides.listen(&replica, "mesh")?]).await?;
                ways.push(proxy.address().to_string());
                links.insert(replica, proxy);
            }
            let key = format!("mesh.peers.{}", peer.replace('-', "_"));
            for caller in PEERS.into_iter().chain([EDGE]) {
                overrides.set(caller, &key, ways.join(","));
            }
        }
        let mut agents = Vec::new();
        for service in [BAREMETAL_MANAGER, ORCHESTRATOR] {
            let listeners = replicas(service).map(|it| overrides.listen(&it, "agents"));
            let proxy = Proxy::start(listeners.collect::<Result<_>>()?).await?;
            overrides.set(service, "agents.endpoint", proxy.address());
            agents.push(proxy);
        }
        for worker in WORKERS {
            overrides.set(worker, "reconcile.claim", format!("{CLAIM:?}"));
            overrides.set(worker, "reconcile.sweep", "1s");
        }

        let stack = Stack::start(&Spec {
            replicas: REPLICAS,
            mongo_members: MONGO_MEMBERS,
            overrides: overrides.text + SETTINGS,
            ..Spec::new(gpuaas, MACHINES)
        })
        .await?;
        let stores = Stores::locate(&stack).await?;
        Ok(Self { stack, stores, links, agents, _ports: overrides.ports })
    }

    /// Keeps a dead replica's transactions from outlasting its claims, as in production. A member
    /// forgets this when it restarts, so whichever is primary is told again and again.
    pub async fn shorten_transactions(&self) -> Infallible {
        let seconds = CLAIM.as_secs().cast_signed();
        let command = doc! { "setParameter": 1, "transactionLifetimeLimitSeconds": seconds };
        loop {
            let _ = self.stores.mongo_admin().run_command(command.clone()).await;
            sleep(Duration::from_secs(1)).await;
        }
    }
}

pub fn replicas(service: &str) -> impl Iterator<Item = String> {
    replica_names(service).take(REPLICAS.into())
}

#[derive(Default)]
struct Overrides {
    text: String,
    ports: Vec<Port>,
}

impl Overrides {
    fn set(&mut self, child: &str, key: &str, value: impl std::fmt::Display) {
        self.text += &format!("{child}.{key} = '{value}'\n");
    }

    /// Chooses where a child listens, so that a proxy can be there before it starts.
    fn listen(&mut self, child: &str, section: &str) -> Result<SocketAddr> {
        let port = ports::pick()?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port.number()));
        self.set(child, &format!("{section}.listen"), address);
        self.ports.push(port);
        Ok(address)
    }
}
