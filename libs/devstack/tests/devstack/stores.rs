use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, future};

use devstack::ports::{self, Port};
use devstack::testing::eventually;
use devstack::{Capacity, Store, StorePorts, Stores, Supervisor};
use mongodb::Collection;
use mongodb::bson::{Document, doc};
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

use crate::{is_running, kill};

/// Set, to a directory, in the copy of this binary that runs the body of a test.
const STAGE: &str = "DEVSTACK_TEST_STAGE";

/// A copy of this binary that runs one test, with no existing server named.
fn rerun(test: &str, dir: &Path) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &format!("stores::{test}"), "--nocapture"]);
    command.env(STAGE, dir).stdout(Stdio::null());
    for store in Store::ALL {
        command.env_remove(store.url_variable());
    }
    command
}

/// Closed to other accounts, PostgreSQL's included when we are root, and awkwardly named.
fn private_dir() -> TempDir {
    let mode = Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("dev dir ").permissions(mode).tempdir().unwrap()
}

struct Stack {
    supervisor: Supervisor,
    stores: Stores,
    _ports: Vec<Port>,
}

impl Stack {
    async fn start(dir: &Path) -> Self {
        Self::with_members(dir, 1).await
    }

    async fn with_members(dir: &Path, members: usize) -> Self {
        let held: Vec<_> = (0..2 + members).map(|_| ports::pick().unwrap()).collect();
        let mongodb = held[2..].iter().map(Port::number).collect();
        let ports = StorePorts { postgres: held[0].number(), mongodb, redis: held[1].number() };
        let mut supervisor = Supervisor::new();
        let stores = Stores::start(&mut supervisor, dir, ports, Capacity::default()).await.unwrap();
        Self { supervisor, stores, _ports: held }
    }

    async fn postgres(&self) -> Option<PgConnection> {
        PgConnection::connect(&self.stores.postgres.url("app").await.ok()?).await.ok()
    }

    async fn mongodb(&self) -> Collection<Document> {
        let url = format!("{}&w=majority", self.stores.mongodb.url("app"));
        let client = mongodb::Client::with_uri_str(url).await.unwrap();
        client.default_database().unwrap().collection("notes")
    }

    async fn write_notes(&self) {
        let mut postgres = self.postgres().await.unwrap();
        sqlx::query("CREATE TABLE notes AS SELECT 7 AS n").execute(&mut postgres).await.unwrap();
        self.mongodb().await.insert_one(doc! { "n": 7 }).await.unwrap();
    }

    async fn read_notes(&self) -> Option<(i32, i32)> {
        let mut postgres = self.postgres().await?;
        let row = sqlx::query_scalar("SELECT n FROM notes").fetch_one(&mut postgres).await.ok()?;
        let document = self.mongodb().await.find_one(doc! {}).await.ok()??;
        Some((row, document.get_i32("n").ok()?))
    }
}

#[tokio::test]
async fn no_store_outlives_a_killed_parent_and_its_data_does() {
    const TEST: &str = "no_store_outlives_a_killed_parent_and_its_data_does";
    if let Some(dir) = env::var_os(STAGE) {
        let dir = Path::new(&dir);
        let stack = Stack::start(dir).await;
        if stack.read_notes().await == Some((7, 7)) {
            return stack.supervisor.stop().await;
        }
        stack.write_notes().await;
        let pids: String =
            stack.supervisor.pids().borrow().values().map(|p| format!("{p} ")).collect();
        fs::write(dir.join("pids.partial"), pids).unwrap();
        fs::hard_link(dir.join("pids.partial"), dir.join("pids")).expect("the notes were lost");
        return future::pending().await;
    }

    // Outside the deadline below, which a first download could exceed.
    devstack::install(&Store::ALL).await.unwrap();
    let dir = private_dir();
    let mut parent = tokio::process::Command::from(rerun(TEST, dir.path()));
    let mut parent = parent.kill_on_drop(true).spawn().unwrap();
    let pids = || async { fs::read_to_string(dir.path().join("pids")).ok() };
    let pids = eventually("the stack to start", pids).await;
    let pids: Vec<u32> = pids.split_whitespace().map(|pid| pid.parse().unwrap()).collect();
    assert_eq!(pids.iter().filter(|&&pid| is_running(pid)).count(), 3);

    parent.kill().await.unwrap();
    let gone = || async { (!pids.iter().copied().any(is_running)).then_some(()) };
    eventually("the stores to die", gone).await;

    // As if PostgreSQL had been killed outright, and its pid then given to a stranger.
    fs::write(dir.path().join("postgres/postmaster.pid"), "1\n").unwrap();
    assert!(rerun(TEST, dir.path()).status().unwrap().success(), "resuming on other ports");
    assert_eq!(dir.path().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    dir.close().unwrap();
}

#[tokio::test]
async fn killed_stores_come_back_with_their_data() {
    let Some(dir) = env::var_os(STAGE) else {
        let dir = private_dir();
        let status = rerun("killed_stores_come_back_with_their_data", dir.path()).status();
        return assert!(status.unwrap().success());
    };
    let stack = Stack::start(Path::new(&dir)).await;
    stack.write_notes().await;

    let pids = stack.supervisor.pids();
    let before = pids.borrow().clone();
    assert_eq!(before.keys().collect::<Vec<_>>(), ["mongodb", "postgres", "redis"]);
    before.values().copied().for_each(kill);
    let replaced = || async {
        let now = pids.borrow();
        before.iter().all(|(name, old)| now.get(name).is_some_and(|new| new != old)).then_some(())
    };
    eventually("the stores to restart", replaced).await;
    assert_eq!(eventually("the notes", || stack.read_notes()).await, (7, 7));

    let trespass = stack.stores.postgres.url("other").await.unwrap().replace("/other?", "/app?");
    let refusal = PgConnection::connect(&trespass).await.unwrap_err().to_string();
    assert!(refusal.contains("permission denied"), "{refusal}");
    assert!(stack.stores.postgres.url("a\"b").await.is_err());
    stack.supervisor.stop().await;
}

#[tokio::test]
async fn a_set_of_three_outlives_its_primary_and_resumes_on_other_ports() {
    const TEST: &str = "a_set_of_three_outlives_its_primary_and_resumes_on_other_ports";
    let Some(dir) = env::var_os(STAGE) else {
        let dir = private_dir();
        return assert!(rerun(TEST, dir.path()).status().unwrap().success());
    };
    let stack = Stack::with_members(Path::new(&dir), 3).await;
    stack.write_notes().await;

    let admin = stack.mongodb().await.client().database("admin");
    let hello = admin.run_command(doc! { "hello": 1 }).await.unwrap();
    let hosts = hello.get_array("hosts").unwrap();
    let primary = hosts.iter().position(|host| Some(host) == hello.get("me")).unwrap();
    kill(stack.supervisor.pids().borrow()[["mongodb", "mongodb-2", "mongodb-3"][primary]]);
    assert_eq!(eventually("the notes", || stack.read_notes()).await, (7, 7));
    stack.supervisor.stop().await;

    let stack = Stack::with_members(Path::new(&dir), 3).await;
    assert_eq!(stack.read_notes().await, Some((7, 7)));
    stack.supervisor.stop().await;
}

#[tokio::test]
async fn existing_servers_are_neither_installed_nor_started() {
    let Some(dir) = env::var_os(STAGE) else {
        let dir = private_dir();
        let status = rerun("existing_servers_are_neither_installed_nor_started", dir.path())
            .env("GPUAAS_CACHE_DIR", dir.path().join("cache"))
            .env("GPUAAS_POSTGRES_URL", "postgres://me@127.0.0.1:1/mine")
            .env("GPUAAS_MONGODB_URL", "mongodb://me:pw@127.0.0.1:1,127.0.0.1:2/users?w=1")
            .env("GPUAAS_REDIS_URL", "redis://127.0.0.1:1/3")
            .status();
        assert!(status.unwrap().success());
        return assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    };
    let Stack { supervisor, stores, .. } = Stack::start(Path::new(&dir)).await;
    assert!(supervisor.pids().borrow().is_empty());
    assert_eq!(stores.redis.url(), "redis://127.0.0.1:1/3");
    assert_eq!(
        stores.mongodb.url("app"),
        "mongodb://me:pw@127.0.0.1:1,127.0.0.1:2/app?w=1&authSource=users"
    );
}
