use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    fs,
    process::Stdio,
};

use devstack::{Store, ports, testing::eventually};
use futures::TryStreamExt;
use mongodb::{
    Client, Database,
    bson::{Document, doc},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use store::{Mongo, Sealer};
use tokio::process::{Child, Command};

use super::{Ground, step};
use crate::tools;

struct Member {
    host: String,
    admin: Database,
    process: Child,
    _port: ports::Port,
}

impl Member {
    async fn start(ground: &Ground) -> Self {
        let port = ports::pick().unwrap();
        let (number, host) = (port.number().to_string(), format!("127.0.0.1:{}", port.number()));
        fs::create_dir(ground.path(&number)).unwrap();
        // Without a supervisor, which would start it again. It ends with this thread.
        let process = Command::new("setpriv")
            .args(["--pdeathsig", "KILL"])
            .arg(Store::MongoDb.programs().await.unwrap().join("mongod"))
            .current_dir(ground.0.path())
            .args(["--dbpath", &number, "--port", &number, "--bind_ip", "127.0.0.1"])
            .args(["--replSet", "rs0", "--nounixsocket", "--oplogSize=64"])
            .args(["--wiredTigerCacheSizeGB=0.25", "--wiredTigerEngineConfigString"])
            .args(["log=(file_max=16MB)", "--tlsMode=allowTLS", "--tlsCAFile=ca.pem"])
            .args(["--tlsCertificateKeyFile=both.pem", "--tlsAllowConnectionsWithoutCertificates"])
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let direct = Client::with_uri_str(format!("mongodb://{host}/?directConnection=true"));
        Self { host, admin: direct.await.unwrap().database("admin"), process, _port: port }
    }

    async fn await_role(&self, role: &str) {
        eventually(&format!("{} to be {role}", self.host), || self.has_role(role)).await;
    }

    async fn has_role(&self, role: &str) -> Option<()> {
        let hello = self.admin.run_command(doc! { "hello": 1 }).await.ok()?;
        hello.get_bool(role).ok()?.then_some(())
    }

    /// Runs a step in Node.js, with as much of `mongosh` as it needs, and sends what it would send.
    async fn follow(
        &self,
        heading: &str,
        variable: &str,
        value: Value,
    ) -> mongodb::error::Result<()> {
        let reply = self.admin.run_command(doc! { "replSetGetConfig": 1 }).await?;
        let shell = format!(
            "const {variable} = {value}, rs = {{
                conf: () => ({}),
                reconfig: (config, options) => console.log(JSON.stringify({{
                    replSetReconfig: {{ ...config, version: config.version + 1, term: undefined }},
                    ...options,
                }})),
            }};",
            json!(reply.get_document("config").unwrap())
        );
        let mut node = tools::command("node");
        let sent = tools::run(node.arg("-e").arg(shell + &step(heading))).await.succeeded();
        self.admin.run_command(serde_json::from_str::<Document>(&sent).unwrap()).await.map(drop)
    }
}

#[tokio::test]
async fn a_forced_configuration_loses_no_acknowledged_write() {
    let (ground, mut members) = (Ground::new(), Vec::new());
    let both = ["api.pem", "api.key"].map(|name| fs::read(ground.path(name)).unwrap()).concat();
    fs::write(ground.path("both.pem"), both).unwrap();
    for _ in 0..4 {
        members.push(Member::start(&ground).await);
    }
    let hosts = Vec::from_iter(members.iter().map(|it| it.host.clone()));
    let listed = (0..).zip(&hosts).map(|(id, host)| doc! { "_id": id, "host": host });
    let settings = doc! { "electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 500 };
    let config = doc! { "_id": "rs0", "members": Vec::from_iter(listed), "settings": settings };
    let initiate = || members[0].admin.run_command(doc! { "replSetInitiate": &config });
    eventually("a replica set", || async { initiate().await.ok() }).await;

    let url = |roots: &str| {
        let (hosts, roots) = (hosts.join(","), ground.path(roots));
        format!("mongodb://{hosts}/site?replicaSet=rs0&tls=true&tlsCAFile={}", roots.display())
    };
    let database = store::Config::new(url("ca.pem"), Sealer::generate_key().unwrap());
    let orders = Mongo::connect(&database).await.unwrap().collection::<Document>("orders");
    let wary = url("stranger.pem") + "&serverSelectionTimeoutMS=2000";
    let wary = store::mongo::open_database(&wary, "wary").await.unwrap();
    assert!(wary.list_collection_names().await.is_err());

    let (acknowledged, has_failed) = (RefCell::new(BTreeSet::new()), Cell::new(false));
    let load = async {
        for id in 0_i32.. {
            if orders.insert_one(doc! { "_id": id }).await.is_ok() {
                acknowledged.borrow_mut().insert(id);
            } else {
                has_failed.set(true);
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let await_writes = async || {
        let wanted = acknowledged.borrow().len() + 10;
        eventually("writes", || async { (acknowledged.borrow().len() >= wanted).then_some(()) })
            .await;
    };
    let operator = async {
        await_writes().await;
        let primary = primary(&members).await;
        // The primary's zone: it, and one other member.
        members.swap(primary, 3);
        let mut lost = members.split_off(2);
        lost[0].process.start_kill().unwrap();
        // As a host that lost power or its link: no connection to it is ever closed.
        let frozen = Pid::from_raw(lost[1].process.id().unwrap().cast_signed()).unwrap();
        kill_process(frozen, Signal::STOP).unwrap();
        has_failed.set(false);
        eventually("the driver to give up", || async { has_failed.get().then_some(()) }).await;
        let survivors = json!([members[0].host, members[1].host]);
        members[0].follow("Force a configuration", "survivors", survivors).await.unwrap();
        await_writes().await;
    };
    tokio::select! {
        () = load => {}
        () = operator => {}
    }
    let found = orders.find(doc! {}).await.unwrap().map_ok(|it| it.get_i32("_id").unwrap());
    let found: BTreeSet<_> = found.try_collect().await.unwrap();
    assert_eq!(acknowledged.borrow().difference(&found).next(), None);

    let returned = Member::start(&ground).await;
    eventually("a further member", || async {
        let primary = &members[primary(&members).await];
        let added = primary.follow("Add the members again", "host", json!(returned.host)).await;
        added.inspect_err(|error| println!("{error}")).ok()
    })
    .await;
    returned.await_role("secondary").await;
}

async fn primary(members: &[Member]) -> usize {
    eventually("a primary", || async {
        let roles = members.iter().map(|member| member.has_role("isWritablePrimary"));
        futures::future::join_all(roles).await.iter().position(Option::is_some)
    })
    .await
}
