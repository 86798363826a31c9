//! PostgreSQL, MongoDB, Valkey and Prometheus as supervised children, or as existing servers.

mod mongo;
pub(crate) mod postgres;
pub(crate) mod prometheus;
mod valkey;

use std::net::Ipv4Addr;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use url::Url;

use crate::install::{self, Package};
use crate::{Process, Supervisor, ports, replica_names};
pub use mongo::MongoDb;
pub use postgres::Postgres;
pub use prometheus::Prometheus;
pub use valkey::Redis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Postgres,
    MongoDb,
    Redis,
    Prometheus,
}

/// Where each store listens on 127.0.0.1. The ports of an existing server are ignored.
#[derive(Clone, Debug)]
pub struct StorePorts {
    pub postgres: u16,
    /// One for each member of the replica set.
    pub mongodb: Vec<u16>,
    pub redis: u16,
}

/// How much the stores must hold. The default suits a test.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub postgres_connections: u32,
    pub postgres_cache_mb: u32,
    pub mongodb_cache_mb: u32,
    pub mongodb_oplog_mb: u32,
}

impl Default for Capacity {
    fn default() -> Self {
        Self {
            postgres_connections: 200,
            postgres_cache_mb: 32,
            mongodb_cache_mb: 256,
            mongodb_oplog_mb: 128,
        }
    }
}

/// The services' three stores, ready for use. [`Prometheus`] starts by itself.
#[derive(Clone)]
pub struct Stores {
    pub postgres: Postgres,
    pub mongodb: MongoDb,
    pub redis: Redis,
}

impl Stores {
    /// Installs the stores if need be, starts them as one group, and waits until all are ready.
    ///
    /// Each server keeps its data in `dir/NAME`, from which it resumes, and logs to
    /// `dir/logs/NAME.log`. A store whose [`Store::url_variable`] is set is neither installed nor
    /// started.
    pub async fn start(
        supervisor: &mut Supervisor,
        dir: &Path,
        ports: StorePorts,
        capacity: Capacity,
    ) -> Result<Self> {
        let StorePorts { postgres, mongodb, redis } = ports;
        let wanted: [(Store, &[u16]); 3] =
            [(Store::Postgres, &[postgres]), (Store::MongoDb, &mongodb), (Store::Redis, &[redis])];
        launch(supervisor, dir, &wanted, capacity).await?;
        Ok(Self {
            postgres: Postgres::locate(postgres)?,
            mongodb: MongoDb::locate(&mongodb)?,
            redis: Redis::locate(redis)?,
        })
    }
}

/// Runs a server on each port of each of `wanted`, unless an existing one is named for that store.
pub(crate) async fn launch(
    supervisor: &mut Supervisor,
    dir: &Path,
    wanted: &[(Store, &[u16])],
    capacity: Capacity,
) -> Result<()> {
    let (mut ours, mut servers) = (Vec::new(), Vec::new());
    for &(store, ports) in wanted {
        if store.existing_server()?.is_none() {
            ours.push(store);
            for (name, &port) in replica_names(store.name()).zip(ports) {
                ports::ensure_free(port, &name).await?;
                servers.push((Server { store, name, port }, ports));
            }
        }
    }
    install::install(&ours).await?;

    let mut group = Vec::new();
    for (server, _) in &servers {
        let (server, dir) = (server.clone(), path::absolute(dir)?);
        group.push(spawn_blocking(move || server.prepare(&dir, capacity)).await??);
    }
    supervisor.start(group).await?;

    let supervisor = &*supervisor;
    let ready = servers.iter().map(|(it, set)| supervisor.ready(&it.name, || it.probe(set)));
    try_join_all(ready).await?;
    Ok(())
}

impl Store {
    pub const ALL: [Self; 4] = [Self::Postgres, Self::MongoDb, Self::Redis, Self::Prometheus];

    /// The name of its first child, its data directory and its log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::MongoDb => "mongodb",
            Self::Redis => "redis",
            Self::Prometheus => "prometheus",
        }
    }

    /// The environment variable that names an existing server to use instead.
    pub fn url_variable(self) -> &'static str {
        match self {
            Self::Postgres => "GPUAAS_POSTGRES_URL",
            Self::MongoDb => "GPUAAS_MONGODB_URL",
            Self::Redis => "GPUAAS_REDIS_URL",
            Self::Prometheus => "GPUAAS_PROMETHEUS_URL",
        }
    }

    /// Installs it if need be, and gives the directory of its programs.
    pub async fn programs(self) -> Result<PathBuf> {
        install::install_own(&[self]).await?;
        Ok(install::prefix(self)?.join("bin"))
    }

    pub(crate) fn package(self) -> Package {
        match self {
            Self::Postgres => Package { name: "postgresql", version: "18.6" },
            Self::MongoDb => Package { name: "mongodb", version: "8.3.7" },
            Self::Redis => Package { name: "valkey-server", version: "9.1.0" },
            Self::Prometheus => Package { name: "prometheus", version: "2.34.0" },
        }
    }

    pub(crate) fn existing_server(self) -> Result<Option<String>> {
        match env::var(self.url_variable()) {
            Ok(url) => Ok(Some(url).filter(|url| !url.is_empty())),
            Err(env::VarError::NotPresent) => Ok(None),
            // Not the error itself, which would quote the password.
            Err(env::VarError::NotUnicode(_)) => {
                anyhow::bail!("{} is not UTF-8", self.url_variable())
            }
        }
    }

    fn parse_url(self, url: &str) -> Result<Url> {
        url.parse().with_context(|| format!("{} is not a URL", self.url_variable()))
    }
}

/// One process of a store.
#[derive(Clone)]
struct Server {
    store: Store,
    name: String,
    port: u16,
}

impl Server {
    /// Makes the data directory fit to start from, and describes the process.
    fn prepare(&self, dir: &Path, capacity: Capacity) -> Result<Process> {
        let &Self { store, ref name, port } = self;
        let prefix = install::prefix(store)?;
        let data = dir.join(name);
        let log = dir.join("logs").join(name).with_extension("log");
        let program = |file| Process::new(name, prefix.join("bin").join(file), log);
        let prepared = match store {
            Store::Postgres => postgres::prepare_data(&prefix, &data),
            Store::MongoDb | Store::Redis | Store::Prometheus => fs::create_dir_all(&data),
        };
        prepared.with_context(|| format!("cannot prepare {}", data.display()))?;
        Ok(match store {
            Store::Postgres => postgres::configure(program("postgres"), &data, port, capacity),
            Store::MongoDb => mongo::configure(program("mongod"), &data, port, capacity),
            Store::Redis => valkey::configure(program("valkey-server"), &data, port),
            Store::Prometheus => prometheus::configure(program("prometheus"), &data, port),
        })
    }

    /// `set` holds the ports of all servers of this store.
    async fn probe(&self, set: &[u16]) -> Result<()> {
        // Drivers meet a closed port with backoffs far longer than a start-up.
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
        match self.store {
            Store::Postgres => postgres::probe(self.port).await,
            Store::MongoDb => mongo::probe(self.port, set).await,
            Store::Redis => valkey::probe(self.port).await,
            Store::Prometheus => prometheus::probe(self.port).await,
        }
    }
}
