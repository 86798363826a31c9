mod server;

use std::{
    cell::{Cell, RefCell},
    fs,
    time::Duration,
};

use devstack::testing::eventually;
use domain::Service;
use futures::future::join_all;
use mesh::RepeatKey;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use store::{Database, Postgres, Sealer, Transaction, idempotency};

use self::server::Server;
use super::Ground;
use crate::harness::{Api, Stack, text};

const SERVICES: [Service; 4] =
    [Service::OrbiterAuth, Service::OrbiterMetering, Service::AlertRelay, Service::SiteManager];

#[tokio::test]
async fn a_failover_under_load_loses_no_acknowledged_request() {
    let ground = Ground::new();
    let (a, b) = Server::pair(&ground).await;
    a.run("psql -c 'CREATE ROLE service LOGIN CREATEDB'").await;
    let url = |database: &str, roots: &str| {
        let (hosts, roots) = (format!("{},{}", b.address(), a.address()), ground.path(roots));
        let tls = format!("sslmode=verify-full&sslrootcert={}", roots.display());
        format!("postgres://service@{hosts}/{database}?{tls}&target_session_attrs=read-write")
    };
    let mut overrides = String::new();
    for name in SERVICES.map(Service::name) {
        a.run(&format!("createdb --owner service {name}")).await;
        overrides += &format!("{name}.database.url = '{}'\n", url(name, "ca.pem"));
    }
    b.follow("Make a standby").await;
    a.follow("Wait for the standby").await;

    let wary = store::postgres::connect_primary(&url("postgres", "stranger.pem"), "wary").await;
    let error = format!("{:#}", wary.unwrap_err());
    assert!(error.contains("certificate"), "{error}");
    a.run("createdb --owner service cancelled").await;
    a_cancelled_wait_is_not_acknowledged(&a, &b, url("cancelled", "ca.pem")).await;

    let stack = Stack::start(1, &overrides).await;
    stack.onboard("acme", json!({})).await;
    let load = Load::new(stack.operator().await);
    let operator = async {
        load.await_progress().await;
        a.signal(Signal::KILL);
        a.follow("Fence").await;
        b.follow("Promote").await;
        b.follow("Run without a standby").await;
        load.await_progress().await;

        a.follow("Rejoin").await;
        b.follow("Wait for the standby").await;
        load.await_progress().await;

        // As a host that lost power or its link: no connection to it is ever closed.
        b.signal(Signal::STOP);
        a.follow("Promote").await;
        a.follow("Run without a standby").await;
        load.await_progress().await;
    };
    tokio::select! {
        _ = join_all((0..6).map(|client| load.run(client))) => {}
        () = operator => {}
    }

    let acknowledged = load.acknowledged.take();
    println!("{} requests were acknowledged, and {} not", acknowledged.len(), load.failed.get());
    assert!(load.failed.get() > 0, "no client noticed the outages");
    for (path, expected) in acknowledged {
        let found = load.api.until(&path, |_| true).await.to_string();
        assert!(found.contains(&expected), "{path} lacks {expected}: {found}");
    }
    // This takes the other two services' databases too.
    let tenant = stack.onboard("later", json!({"nodes": 1})).await;
    let node = tenant.active_node(json!({})).await;
    stack.await_webhooks(text(&node["node_id"]), 1).await;
    let manifest: Value = fs::read_to_string(stack.dir.join("dev.json")).unwrap().parse().unwrap();
    assert_eq!(manifest["pids"], stack.manifest["pids"], "a process was restarted");
}

/// PostgreSQL calls such a commit a success, and shows its rows, although no standby has them.
async fn a_cancelled_wait_is_not_acknowledged(primary: &Server, standby: &Server, url: String) {
    let config = store::Config::new(url, Sealer::generate_key().unwrap());
    let db = Postgres::connect(&config, &sqlx::migrate::Migrator::DEFAULT).await.unwrap();
    let key = RepeatKey { id: "once".into(), fingerprint: String::new(), implied: false };
    let mut tx = db.begin().await.unwrap();
    idempotency::remember(&db, &mut tx, &[(&key, &())]).await.unwrap();
    let await_waiter = async |action: &str| {
        let query = format!(
            "SELECT {action} FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND datname = 'cancelled' AND usename = 'service'"
        );
        let found = || async { primary.run(&format!("psql -Atc \"{query}\"")).await.pop() };
        eventually("a wait for the standby", found).await;
    };

    standby.signal(Signal::STOP);
    let (committed, ()) = tokio::join!(tx.commit(), await_waiter("pg_cancel_backend(pid)"));
    assert!(matches!(committed, Err(store::Error::Unavailable(_))), "{committed:?}");
    let (repeat, ()) = tokio::join!(idempotency::Replay::<()>::find(&db, &key), async {
        await_waiter("pid").await;
        standby.signal(Signal::CONT);
    });
    assert!(repeat.unwrap().is_some());
}

/// Clients that keep writing to orbiter-auth and site-manager.
struct Load {
    api: Api,
    /// Where each result must be found, and a text in it.
    acknowledged: RefCell<Vec<(String, String)>>,
    progress: RefCell<[usize; 6]>,
    failed: Cell<usize>,
}

impl Load {
    fn new(api: Api) -> Self {
        Self {
            api,
            acknowledged: RefCell::default(),
            progress: RefCell::default(),
            failed: 0.into(),
        }
    }

    async fn run(&self, client: usize) {
        loop {
            let id = uuid::Uuid::new_v4().to_string();
            let (path, body) = match client % 2 {
                0 => ("/api/tenants/acme/projects", json!({"project_id": id, "name": id})),
                _ => ("/api/sites", json!({"site_id": id, "name": id})),
            };
            let answer = self.api.send(Method::POST, path, body.to_string()).await;
            if answer.status == 201 {
                self.acknowledged.borrow_mut().push((format!("{path}/{id}"), id));
                self.progress.borrow_mut()[client] += 1;
            } else {
                assert_eq!(answer.status, 503, "{}", answer.text);
                self.failed.update(|failed| failed + 1);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Until each client has had five more requests acknowledged.
    async fn await_progress(&self) {
        let before = *self.progress.borrow();
        let has_grown =
            || self.progress.borrow().iter().zip(before).all(|(&it, was)| it >= was + 5);
        eventually("acknowledged requests", || async { has_grown().then_some(()) }).await;
    }
}
