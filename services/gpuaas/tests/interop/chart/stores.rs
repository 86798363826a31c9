//! The three stores as docs/install.md wants them: only TLS, and an account for each service.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown},
};

use devstack::{Package, Postgres, Process, Signal, Supervisor, install_package};
use domain::Service;
use mongodb::bson::doc;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::{daemon::Scratch, harness::eventually};

const MONGODB: Package = Package { name: "mongodb", version: "8.3.7" };
const VALKEY: Package = Package { name: "valkey-server", version: "9.1.0" };

const ON_POSTGRES: [Service; 4] =
    [Service::OrbiterAuth, Service::OrbiterMetering, Service::AlertRelay, Service::SiteManager];
/// Where a pod finds the authority of the stores.
const CA_IN_POD: &str = "/etc/gpuaas/stores/ca.pem";

pub struct Stores {
    supervisor: Supervisor,
    postgres: u16,
    /// Nothing listens there.
    standby: u16,
    mongodb: u16,
    redis: u16,
    pub scratch: Scratch,
}

impl Stores {
    pub async fn start() -> Self {
        let mut scratch = Scratch::new();
        let [postgres, standby, mongodb, redis] = [(); 4].map(|()| scratch.port());
        let supervisor = Supervisor::new();
        let mut stores = Self { supervisor, postgres, standby, mongodb, redis, scratch };
        stores.start_valkey().await;
        stores.start_postgres().await;
        stores.start_mongodb().await;
        stores
    }

    /// As a pod must be given it.
    pub fn url(&self, service: Service) -> String {
        let Self { postgres, standby, mongodb, redis, .. } = self;
        let name = account(service);
        let login = format!("{name}:{}", password(&name));
        if service == Service::Edge {
            format!("rediss://{login}@127.0.0.1:{redis}/0")
        } else if ON_POSTGRES.contains(&service) {
            format!(
                "postgres://{login}@127.0.0.1:{standby},127.0.0.1:{postgres}/{name}\
                 ?sslmode=verify-full&sslrootcert={CA_IN_POD}"
            )
        } else {
            format!(
                "mongodb://{login}@127.0.0.1:{mongodb}/{name}\
                 ?replicaSet=rs0&tls=true&tlsCAFile={CA_IN_POD}"
            )
        }
    }

    /// Of a service on PostgreSQL.
    pub async fn empty_database(&self, service: Service) {
        let name = account(service);
        self.sql(&format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)")).await;
        self.sql(&format!("CREATE DATABASE {name} OWNER {name}")).await;
        self.sql(&format!("REVOKE ALL ON DATABASE {name} FROM PUBLIC")).await;
    }

    async fn sql(&self, statement: &str) {
        let url = format!("postgres://postgres@127.0.0.1:{}?sslmode=disable", self.postgres);
        let mut admin = PgConnection::connect(&url).await.unwrap();
        sqlx::query(AssertSqlSafe(statement)).execute(&mut admin).await.unwrap();
    }

    async fn start_postgres(&mut self) {
        let dir = self.scratch.path("");
        Postgres::start(&mut self.supervisor, &dir, self.postgres).await.unwrap();
        let data = dir.join("postgres");
        for (from, to) in [("api.pem", "server.crt"), ("api.key", "server.key")] {
            fs::copy(dir.join(from), data.join(to)).unwrap();
            chown(data.join(to), Some(data.metadata().unwrap().uid()), None).unwrap();
        }
        let rules =
            "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n";
        fs::write(data.join("pg_hba.conf"), rules).unwrap();
        self.sql("ALTER SYSTEM SET ssl = on").await;
        self.sql("SELECT pg_reload_conf()").await;
        for service in ON_POSTGRES {
            let name = account(service);
            self.sql(&format!("CREATE ROLE {name} LOGIN PASSWORD '{}'", password(&name))).await;
            self.empty_database(service).await;
        }
    }

    async fn start_mongodb(&mut self) {
        let (scratch, port) = (&self.scratch, self.mongodb);
        let read = |file| fs::read_to_string(scratch.path(file)).unwrap();
        scratch.write("both.pem", &(read("api.pem") + &read("api.key")));
        scratch.write("members.key", "TheKeyOfTheReplicaSet");
        fs::create_dir(scratch.path("mongodb")).unwrap();
        let arguments = format!(
            "--dbpath=mongodb --bind_ip=127.0.0.1 --port={port} --nounixsocket --quiet
             --replSet=rs0 --keyFile=members.key --oplogSize=128 --wiredTigerCacheSizeGB=0.25
             --wiredTigerEngineConfigString=log=(file_max=16MB)
             --tlsMode=requireTLS --tlsCertificateKeyFile=both.pem --tlsCAFile=ca.pem
             --tlsAllowConnectionsWithoutCertificates
             --setParameter=diagnosticDataCollectionEnabled=false
             --setParameter=transactionLifetimeLimitSeconds=15"
        );
        self.run(MONGODB, "mongod", port, &arguments).await;

        let ca = self.scratch.path("ca.pem");
        let options = format!("directConnection=true&tls=true&tlsCAFile={}", ca.display());
        let connect = async |login: &str| {
            let url = format!("mongodb://{login}127.0.0.1:{port}/?{options}");
            mongodb::Client::with_uri_str(url).await.unwrap()
        };
        // Until it has a user, it lets a local client make one.
        let admin = connect("").await.database("admin");
        let set =
            doc! { "_id": "rs0", "members": [{ "_id": 0, "host": format!("127.0.0.1:{port}") }] };
        admin.run_command(doc! { "replSetInitiate": set }).await.unwrap();
        let root = doc! { "createUser": "root", "pwd": "root", "roles": ["root"] };
        eventually("a primary", || async { admin.run_command(root.clone()).await.ok() }).await;

        let root = connect("root:root@").await;
        for &service in Service::ALL {
            if self.url(service).starts_with("mongodb:") {
                let (name, roles) = (account(service), ["readWrite", "dbAdmin"]);
                let user =
                    doc! { "createUser": &name, "pwd": password(&name), "roles": &roles[..] };
                root.database(&name).run_command(user).await.unwrap();
            }
        }
    }

    async fn start_valkey(&mut self) {
        let (port, password) = (self.redis, password("edge"));
        let arguments = format!(
            "--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no
             --tls-cert-file api.pem --tls-key-file api.key
             --user default off --user edge on >{password} ~tenant:* ~platform:* +@all -@dangerous"
        );
        self.run(VALKEY, "valkey-server", port, &arguments).await;
    }

    async fn run(&mut self, package: Package, program: &str, port: u16, arguments: &str) {
        let path = install_package(package).await.unwrap().join(program);
        let process = Process::new(program, path, self.scratch.path("logs").join(program))
            .args(arguments.split_whitespace())
            .current_dir(self.scratch.path(""))
            .env("LC_ALL", "C")
            .stop_signal(Signal::KILL);
        self.supervisor.start([process]).await.unwrap();
        let probe = || async { Ok(tokio::net::TcpStream::connect(("127.0.0.1", port)).await?) };
        self.supervisor.ready(program, probe).await.unwrap();
    }
}

fn account(service: Service) -> String {
    service.name().replace('-', "_")
}

fn password(account: &str) -> String {
    format!("the-password-of-{account}")
}
