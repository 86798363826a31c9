//! The audit log's keeper. Its export is in the interop suite, on a real S3 server.

mod damage;
mod erasure;
mod intake;
mod queries;
mod retention;

use std::{ops::RangeInclusive, time::Duration};

use domain::{
    Authority, Identity, Passport, Permission, Role, Service, TenantFacts,
    time::{self, Time, Tz},
};
use mesh::{
    Peer, UserCall,
    audit::{ENDED, event},
};
use orbiter_auth::{
    audit::{self, Config, Damage, Evidence, Log, Summary},
    store::Store,
};
use proto::{
    auth::v1::{
        AuditEntry, AuditKind, ListAuditRecordsRequest, ListAuditRecordsResponse,
        audit_service_server::AuditService,
    },
    events::v1::{DeliverRequest, Event, event_service_server::EventService},
};
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;
use store::{Database, Postgres, Sealer, Transaction, postgres::Tx};
use tonic::Request;

const SENDER: Service = Service::BaremetalManager;

#[derive(Clone)]
struct Keeper {
    log: Log,
    db: Postgres,
    database: store::Config,
}

impl Keeper {
    async fn start() -> Self {
        let url = devstack::testing::postgres().await;
        let mut database = store::Config::new(url, Sealer::generate_key().unwrap());
        database.max_connections = 4.try_into().unwrap();
        let db = Store::open(&database).await.unwrap().db().clone();
        Self { log: Log::open(&db, Config::default()).await.unwrap(), db, database }
    }

    /// Another replica, or this one after a restart, with these `[audit]` settings.
    async fn with(&self, settings: Value) -> Self {
        let log = Log::open(&self.db, serde_json::from_value(settings).unwrap()).await.unwrap();
        Self { log, ..self.clone() }
    }

    async fn deliver_as(&self, identity: Identity, events: Vec<Event>) -> domain::Result<()> {
        let mut request = Request::new(DeliverRequest { events });
        let address = mesh::config::loopback(1);
        request.extensions_mut().insert(Peer {
            address,
            certificate: None,
            identity: Some(identity),
        });
        Ok(self.log.deliver(request).await.map(drop)?)
    }

    async fn deliver(&self, kind: &str, entries: &[AuditEntry]) {
        let events = entries.iter().map(|entry| event(kind, entry)).collect();
        self.deliver_as(Identity::Service(SENDER), events).await.unwrap();
    }

    /// Records that many changes by Ada of `acme`.
    async fn fill(&self, count: usize) {
        self.deliver(ENDED, &Vec::from_iter((0..count).map(|_| change("acme", "ada")))).await;
    }

    /// Asks as an administrator of `home`, or as an operator.
    async fn list(
        &self,
        home: Option<&str>,
        request: ListAuditRecordsRequest,
    ) -> domain::Result<ListAuditRecordsResponse> {
        let role = home.map_or(Role::PlatformSuperAdmin, |_| Role::TenantAdministrator);
        let tenant_id = home.map(|id| id.parse().unwrap());
        let authority = Authority { tenant_id, roles: [role].into(), ..Authority::default() };
        let named = request.tenant_id.parse().ok().map(|tenant_id| TenantFacts {
            tenant_id,
            active: true,
            timezone: Tz::Asia__Kolkata,
            project_id: None,
            project_deleted: false,
        });
        let grant = Passport::unsigned(authority, named).grant(Permission::AuditRead).unwrap();
        let call = UserCall { grant, repeat_key: None };
        Ok(self.log.list_audit_records(call.join(request)).await?.into_inner())
    }

    async fn find(&self, home: Option<&str>, request: ListAuditRecordsRequest) -> Vec<AuditEntry> {
        let items = self.list(home, request).await.unwrap().items;
        items.into_iter().map(|record| record.entry.unwrap()).collect()
    }

    async fn entries(&self) -> Vec<AuditEntry> {
        self.find(None, ListAuditRecordsRequest::default()).await
    }

    async fn verify(&self, evidence: &Evidence) -> Result<Summary, Damage> {
        let verdict = audit::verify(&self.database, &Config::default(), evidence).await;
        verdict.map_err(|error| error.downcast().unwrap())
    }

    async fn summary(&self) -> Summary {
        self.verify(&Evidence::default()).await.unwrap()
    }

    /// The numbers of the records, which must be whole.
    async fn records(&self) -> RangeInclusive<i64> {
        self.summary().await.records
    }

    async fn damage(&self) -> Damage {
        self.verify(&Evidence::default()).await.unwrap_err()
    }

    async fn begin(&self, wall: &str) -> Tx {
        let mut tx = self.db.begin().await.unwrap();
        let query = sqlx::query("SELECT set_config('gpuaas.tenant', $1, true)");
        query.bind(wall).execute(&mut *tx).await.unwrap();
        tx
    }

    async fn run(&self, sql: &str) -> store::Result<()> {
        let mut tx = self.begin("*").await;
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *tx).await?;
        tx.commit().await
    }

    /// Acts as the database's owner, whom no trigger stops.
    async fn tamper(&self, sql: &str) {
        let triggers = |switch| {
            ["records", "checkpoints", "head", "keys"]
                .map(|table| format!("ALTER TABLE audit_{table} {switch} TRIGGER USER;"))
                .concat()
        };
        self.run(&format!("{} {sql}; {}", triggers("DISABLE"), triggers("ENABLE"))).await.unwrap();
    }

    async fn texts(&self, sql: &str) -> Vec<String> {
        let mut tx = self.begin("*").await;
        sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(&mut *tx).await.unwrap()
    }
}

/// A change in a tenant's log, by one of its own people. An empty `actor` is a stranger.
fn change(tenant_id: &str, actor: &str) -> AuditEntry {
    AuditEntry {
        tenant_id: tenant_id.into(),
        actor_id: actor.into(),
        actor_tenant_id: if actor.is_empty() { "" } else { tenant_id }.into(),
        actor_name: format!("{actor}@example.com"),
        source_address: "192.0.2.7".into(),
        peer: "spiffe://gpuaas/service/edge".into(),
        target: [("node_id".into(), "n1".into())].into(),
        details: [("count".into(), "2".into())].into(),
        ..mesh::audit::entry(SENDER, AuditKind::Change, "Allocate")
    }
}

fn by_operator(tenant_id: &str) -> AuditEntry {
    AuditEntry { actor_tenant_id: String::new(), ..change(tenant_id, "operator") }
}

fn without_details(entry: AuditEntry) -> AuditEntry {
    AuditEntry { actor_name: String::new(), source_address: String::new(), ..entry }
}

fn in_days(days: u64) -> Time {
    time::now() + Duration::from_hours(24 * days)
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    let keeper = Keeper::start().await;
    let export = |key: &str, value: &str| {
        let mut export = json!({
            "url": "http://127.0.0.1:1", "bucket": "b", "access_key_id": "a", "secret_access_key": "s",
        });
        export[key] = value.into();
        (format!("export.{key}"), json!({"export": export}))
    };
    let plain = |key: &str, value: &str| (key.to_owned(), json!({key: value}));
    for (key, settings) in [
        plain("retention", "6m"),
        plain("stranger_retention", "0s"),
        plain("pending_timeout", "0s"),
        plain("checkpoint_every", "1year"),
        plain("export_every", "0s"),
        export("url", "http://user:password@127.0.0.1:1"),
        export("bucket", "a b"),
        export("prefix", "a//b"),
        export("access_key_id", ""),
        export("secret_access_key", ""),
        export("ca_file", "/dev/null"),
    ] {
        let opened = Log::open(&keeper.db, serde_json::from_value(settings).unwrap()).await;
        let error = opened.err().expect(&key).to_string();
        assert!(error.starts_with(&format!("bad setting `audit.{key}`")), "{error}");
    }
}
