//! Fresh databases and patient assertions, for tests.
//!
//! Each database server starts on first use, serves every test of the process, and dies with it; the next
//! run removes its files. Databases made on an existing server are left there.

#![allow(clippy::expect_used, clippy::panic)]

use std::path::{self, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{env, fs};

use anyhow::Result;
use tokio::runtime::{self, Runtime};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::ports::{self, Port};
use crate::stores::prometheus;
use crate::{Capacity, DirLock, MongoDb, Postgres, Redis, Store, Supervisor, install, stores};

const DEADLINE: Duration = Duration::from_secs(60);

/// The URL of a new, empty PostgreSQL database.
pub async fn postgres() -> String {
    let server = or_panic(Postgres::locate(serve(Store::Postgres).await));
    or_panic(server.url(&unique_name()).await)
}

/// The URL of a new, empty MongoDB database on a replica set.
pub async fn mongodb() -> String {
    or_panic(MongoDb::locate(&[serve(Store::MongoDb).await])).url(&unique_name())
}

/// The URL of an empty Redis database that no other test of this process has.
pub async fn redis() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let server = or_panic(Redis::locate(serve(Store::Redis).await));
    // On an existing server, other people's keys are skipped rather than flushed.
    loop {
        let index = NEXT.fetch_add(1, Ordering::Relaxed);
        if let Some(url) = or_panic(server.url_if_empty(index).await) {
            return url;
        }
    }
}

/// A real Prometheus of one test's own. It stops when this is dropped.
#[must_use = "the server stops when this is dropped"]
pub struct PrometheusServer {
    url: String,
    _server: Server,
}

impl PrometheusServer {
    /// Such as `http://127.0.0.1:12345`.
    pub fn url(&self) -> &str {
        &self.url
    }
}

/// Starts an empty Prometheus with the configuration text `config`, and waits until it is ready.
///
/// It takes remote writes at `/api/v1/write`. Samples may be years old, and need to be in order
/// only within their series.
pub async fn prometheus(config: &str) -> PrometheusServer {
    let server = or_panic(start_prometheus(config).await);
    PrometheusServer { url: prometheus::local_url(server.port.number()), _server: server }
}

/// The directory that `GPUAAS_SCRATCH_DIR` names for the data of throwaway stores and stacks.
pub fn chosen_scratch_dir() -> Result<Option<PathBuf>> {
    let chosen = env::var_os("GPUAAS_SCRATCH_DIR").filter(|dir| !dir.is_empty());
    Ok(chosen.map(path::absolute).transpose()?)
}

/// Polls `condition` until it gives a value. Panics, naming `what`, after a minute.
pub async fn eventually<T, F>(what: &str, mut condition: impl FnMut() -> F) -> T
where
    F: Future<Output = Option<T>>,
{
    let began = Instant::now();
    let polling = async {
        loop {
            let asked = Instant::now();
            match condition().await {
                Some(value) => return value,
                None => sleep(poll_interval(began.elapsed(), asked.elapsed())).await,
            }
        }
    };
    let outcome = timeout(DEADLINE, polling).await;
    outcome.unwrap_or_else(|_| panic!("waited {DEADLINE:?} in vain for: {what}"))
}

/// Grows with the wait and with what a poll costs, since quick polling takes the cores from the very
/// work that is awaited.
fn poll_interval(waited: Duration, last_poll: Duration) -> Duration {
    (waited / 8 + last_poll * 4).clamp(Duration::from_millis(25), Duration::from_millis(250))
}

struct Server {
    port: Port,
    _supervisor: Supervisor,
    _dir: Option<DirLock>,
}

/// Starts this process's server of `store`, once, and gives its port.
async fn serve(store: Store) -> u16 {
    // A test's own runtime ends with that test, and would take the server along.
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        runtime.expect("a runtime for the test servers")
    });
    // A failure is kept too, so that it is not repeated by every test.
    static SERVERS: [OnceCell<Result<Server>>; 3] = [const { OnceCell::const_new() }; 3];

    let starting = RUNTIME.spawn(SERVERS[store as usize].get_or_init(move || start(store)));
    match starting.await.expect("starting a test server does not panic") {
        Ok(server) => server.port.number(),
        Err(error) => panic!("cannot start {}: {error:#}", store.name()),
    }
}

async fn start(store: Store) -> Result<Server> {
    let port = ports::pick()?;
    let mut supervisor = Supervisor::new();
    let mut lock = None;
    if store.existing_server()?.is_none() {
        let (dir, held) = spawn_blocking(scratch_dir).await??;
        stores::launch(&mut supervisor, &dir, &[(store, &[port.number()])], Capacity::default())
            .await?;
        lock = Some(held);
    }
    Ok(Server { port, _supervisor: supervisor, _dir: lock })
}

async fn start_prometheus(config: &str) -> Result<Server> {
    let port = ports::pick()?;
    let (dir, lock) = spawn_blocking(scratch_dir).await??;
    let process = prometheus::prepare(&dir, port.number(), config).await?.args([
        "--web.enable-remote-write-receiver",
        // Prometheus refuses a sample that is half a block older than its newest one.
        "--storage.tsdb.min-block-duration=20y",
        "--storage.tsdb.max-block-duration=20y",
        "--storage.tsdb.retention.time=100y",
    ]);
    let mut supervisor = Supervisor::new();
    supervisor.start([process]).await?;
    supervisor.ready(Store::Prometheus.name(), || prometheus::probe(port.number())).await?;
    Ok(Server { port, _supervisor: supervisor, _dir: Some(lock) })
}

/// Makes a locked directory, after removing those whose test process has ended.
fn scratch_dir() -> Result<(PathBuf, DirLock)> {
    let root = match chosen_scratch_dir()? {
        Some(dir) => dir.join("gpuaas-tests"),
        None => install::cache_dir()?.join("tests"),
    };
    // Otherwise a sweep could remove a new directory before its owner has locked it.
    let _turn = DirLock::wait(&root)?;
    for entry in fs::read_dir(&root)? {
        let dir = entry?.path();
        if dir.is_dir() && matches!(DirLock::try_acquire(&dir), Ok(Some(_))) {
            // Whatever resists now goes next time.
            let _ = fs::remove_dir_all(dir);
        }
    }
    let dir = root.join(unique_name());
    let lock = DirLock::acquire(&dir)?;
    Ok((dir, lock))
}

fn unique_name() -> String {
    format!("test_{}", uuid::Uuid::new_v4().simple())
}

fn or_panic<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("{error:#}"))
}
