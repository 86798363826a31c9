//! PostgreSQL, MongoDB and Valkey as supervised children, or as existing servers.

mod mongo;
pub(crate) mod postgres;
mod valkey;

use std::net::Ipv4Addr;
use std::path::{self, Path};
use std::{env, fs};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use url::Url;

use crate::install::{self, Package};
use crate::{Process, Supervisor, ports};
pub use mongo::MongoDb;
pub use postgres::Postgres;
pub use valkey::Redis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Postgres,
    MongoDb,
    Redis,
}

/// Where each store listens on 127.0.0.1. The port of an existing server is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct StorePorts {
    pub postgres: u16,
    pub mongodb: u16,
    pub redis: u16,
}

/// The three stores, ready for use.
#[derive(Clone)]
pub struct Stores {
    pub postgres: Postgres,
    pub mongodb: MongoDb,
    pub redis: Redis,
}

impl Stores {
    /// Installs the stores if need be, starts them as one group, and waits until all are ready.
    ///
    /// Each keeps its data in `dir/NAME`, from which it resumes, and logs to `dir/logs/NAME.log`.
    /// One whose [`Store::url_variable`] is set is neither installed nor started.
    pub async fn start(supervisor: &mut Supervisor, dir: &Path, ports: StorePorts) -> Result<Self> {
        let StorePorts { postgres, mongodb, redis } = ports;
        let wanted =
            [(Store::Postgres, postgres), (Store::MongoDb, mongodb), (Store::Redis, redis)];
        launch(supervisor, dir, &wanted).await?;
        Ok(Self {
            postgres: Postgres::locate(postgres)?,
            mongodb: MongoDb::locate(mongodb)?,
            redis: Redis::locate(redis)?,
        })
    }
}

/// Runs each of `wanted` on its port, unless an existing server is named for it.
pub(crate) async fn launch(
    supervisor: &mut Supervisor,
    dir: &Path,
    wanted: &[(Store, u16)],
) -> Result<()> {
    let mut ours = Vec::new();
    for &(store, port) in wanted {
        if store.existing_server()?.is_none() {
            ports::ensure_free(port, store.name()).await?;
            ours.push((store, port));
        }
    }
    install::install(&ours.iter().map(|&(store, _)| store).collect::<Vec<_>>()).await?;

    let mut group = Vec::new();
    for &(store, port) in &ours {
        let dir = path::absolute(dir)?;
        group.push(spawn_blocking(move || store.prepare(&dir, port)).await??);
    }
    supervisor.start(group).await?;

    let supervisor = &*supervisor;
    let ready =
        |(store, port): (Store, u16)| supervisor.ready(store.name(), move || store.probe(port));
    try_join_all(ours.into_iter().map(ready)).await?;
    Ok(())
}

impl Store {
    pub const ALL: [Self; 3] = [Self::Postgres, Self::MongoDb, Self::Redis];

    /// The name of its child, its data directory and its log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::MongoDb => "mongodb",
            Self::Redis => "redis",
        }
    }

    /// The environment variable that names an existing server to use instead.
    pub fn url_variable(self) -> &'static str {
        match self {
            Self::Postgres => "GPUAAS_POSTGRES_URL",
            Self::MongoDb => "GPUAAS_MONGODB_URL",
            Self::Redis => "GPUAAS_REDIS_URL",
        }
    }

    pub(crate) fn package(self) -> Package {
        match self {
            Self::Postgres => Package { name: "postgresql", version: "18.6" },
            Self::MongoDb => Package { name: "mongodb", version: "8.3.7" },
            Self::Redis => Package { name: "valkey-server", version: "9.1.0" },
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

    /// Makes the data directory fit to start from, and describes the server.
    fn prepare(self, dir: &Path, port: u16) -> Result<Process> {
        let prefix = install::prefix(self)?;
        let data = dir.join(self.name());
        let log = dir.join("logs").join(self.name()).with_extension("log");
        let program = |name| Process::new(self.name(), prefix.join("bin").join(name), log);
        let prepared = match self {
            Self::Postgres => postgres::prepare_data(&prefix, &data),
            Self::MongoDb | Self::Redis => fs::create_dir_all(&data),
        };
        prepared.with_context(|| format!("cannot prepare {}", data.display()))?;
        Ok(match self {
            Self::Postgres => postgres::configure(program("postgres"), &data, port),
            Self::MongoDb => mongo::configure(program("mongod"), &data, port),
            Self::Redis => valkey::configure(program("valkey-server"), &data, port),
        })
    }

    async fn probe(self, port: u16) -> Result<()> {
        // Drivers meet a closed port with backoffs far longer than a start-up.
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        match self {
            Self::Postgres => postgres::probe(port).await,
            Self::MongoDb => mongo::probe(port).await,
            Self::Redis => valkey::probe(port).await,
        }
    }
}
