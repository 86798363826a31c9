//! `gpuaas audit` and the scheduled export, on a real MinIO.

use std::{fs, path::PathBuf, time::Duration};

use devstack::{ports, testing::eventually};
use domain::{Identity, Service};
use futures::TryStreamExt;
use mesh::{Peer, audit};
use object_store::{ObjectStore, ObjectStoreExt, PutMode, path::Path};
use orbiter_auth::{
    audit::{Log, Settings},
    store::Store,
};
use proto::{
    auth::v1::{AuditEntry, AuditKind},
    events::v1::{DeliverRequest, event_service_server::EventService},
};
use secrecy::ExposeSecret;
use store::{Postgres, Sealer};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    process::Command,
};

use crate::{
    harness::BINARY,
    minio::{KMS_KEY, Minio},
    tools::{self, Outcome},
};

/// A log that exports to a MinIO of its own.
struct Site {
    log: Log,
    db: Postgres,
    config: PathBuf,
    minio: Minio,
    /// Nothing listens here.
    proxy: ports::Port,
    _dir: TempDir,
}

impl Site {
    async fn start() -> Self {
        let mut site = Self::without_minio().await;
        site.minio.start().await;
        site
    }

    async fn without_minio() -> Self {
        let (dir, minio) = (TempDir::new().unwrap(), Minio::new("logs"));
        let bucket = minio.settings();
        let (database, key) =
            (devstack::testing::postgres().await, Sealer::generate_key().unwrap());
        let key = key.expose_secret();
        let config = dir.path().join("orbiter-auth.toml");
        let text = format!(
            r#"
            database = {{ url = "{database}", sealing_key = "{key}", max_connections = 4 }}
            [audit]
            retention = "1d"
            export_every = "1s"
            [audit.export]
            {bucket}
            "#
        );
        fs::write(&config, text).unwrap();

        let settings: Settings = mesh::config::load(Some(&config)).unwrap();
        let db = Store::open(&settings.database.unwrap()).await.unwrap().db().clone();
        let log = Log::open(&db, settings.audit).await.unwrap();
        Self { log, db, config, minio, proxy: ports::pick().unwrap(), _dir: dir }
    }

    async fn record(&self, count: usize) {
        let entry = || AuditEntry {
            tenant_id: "acme".into(),
            actor_id: "ada".into(),
            actor_name: "ada@example.com".into(),
            ..audit::entry(Service::SiteManager, AuditKind::Change, "CreateSite")
        };
        let events = (0..count).map(|_| audit::event(audit::ENDED, &entry())).collect();
        let mut request = tonic::Request::new(DeliverRequest { events });
        let identity = Some(Identity::Service(Service::SiteManager));
        let peer = Peer { address: mesh::config::loopback(1), certificate: None, identity };
        request.extensions_mut().insert(peer);
        self.log.deliver(request).await.unwrap();
    }

    async fn record_and_export(&self, counts: &[usize]) {
        for &count in counts {
            self.record(count).await;
            assert_eq!(self.log.export().await.unwrap(), count as i64);
        }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.arg("audit").args(arguments.split(' ')).arg("--config").arg(&self.config);
        command.env_clear().env("ALL_PROXY", format!("http://127.0.0.1:{}", self.proxy.number()));
        command
    }

    async fn audit(&self, arguments: &str) -> Outcome {
        tools::run(&mut self.command(arguments)).await
    }

    /// The number of each object's first record.
    async fn objects(&self) -> Vec<u64> {
        let first = |name: &str| name.trim_end_matches(".jsonl").parse::<u64>().ok();
        let listed = self.minio.s3.list(None).map_ok(|it| first(it.location.filename().unwrap()));
        listed.try_collect::<Vec<_>>().await.unwrap().into_iter().flatten().collect()
    }

    async fn read(&self, first: u64) -> String {
        self.minio.read(path(first).as_ref()).await
    }

    async fn write(&self, first: u64, text: &str) {
        self.minio.s3.put(&path(first), text.to_owned().into()).await.unwrap();
    }

    /// Runs SQL as the database's owner.
    async fn sql(&self, sql: &str) {
        let sql = format!(
            "SET LOCAL gpuaas.tenant = '*';
             ALTER TABLE audit_records DISABLE TRIGGER USER;
             ALTER TABLE audit_checkpoints DISABLE TRIGGER USER;
             ALTER TABLE audit_head DISABLE TRIGGER USER; {sql}"
        );
        sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(self.db.pool()).await.unwrap();
    }
}

fn path(first: u64) -> Path {
    format!("audit/{first:020}.jsonl").into()
}

fn field<'a>(summary: &'a str, name: &str) -> &'a str {
    summary.lines().find_map(|line| line.strip_prefix(name)).expect(summary).trim()
}

const SAVE_HEAD: &str = "CREATE TABLE old_head AS TABLE audit_head";
const RESTORE_HEAD: &str = "TRUNCATE audit_head; INSERT INTO audit_head TABLE old_head";

#[tokio::test]
async fn an_export_outlives_the_database_and_verifies_on_its_own() {
    let site = Site::start().await;
    site.record(4200).await;
    assert!(site.audit("export").await.succeeded().contains("added: 4200"));
    assert!(site.audit("export").await.succeeded().contains("added: 0"));
    assert_eq!(site.objects().await, [1, 4097]);
    let text = site.read(4097).await;
    assert!(text.contains("CreateSite") && !text.contains("ada@example.com"), "{text}");

    site.record(2).await;
    site.log.apply_retention(domain::time::now() + Duration::from_hours(48)).await.unwrap();
    let summary = site.audit("verify").await.succeeded();
    assert_eq!(field(&summary, "The audit log is whole:"), "records 4201 to 4202.");
    assert_eq!(field(&summary, "Export:"), "records 1 to 4200");
    assert_eq!(site.log.export().await.unwrap(), 2);

    site.sql("DROP TABLE audit_records, audit_head").await;
    let alone = |key| format!("verify --export-only --public-key {key}");
    let verdict = site.audit(&alone(field(&summary, "Public key:"))).await.succeeded();
    assert_eq!(verdict, "The export is whole: records 1 to 4202.\n");
    site.audit(&alone(&"ab".repeat(32))).await.failed("signed for another log");
}

#[tokio::test]
async fn the_export_is_encrypted_or_does_not_happen() {
    let mut site = Site::without_minio().await;
    site.minio.start_with(None).await;
    site.record(3).await;
    site.audit("export").await.failed("cannot write an encrypted object");
    assert_eq!(site.objects().await, [0; 0]);

    // A server that takes no notice of the request to encrypt.
    let careless = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut export = site.command("export");
    export.env("GPUAAS__AUDIT__EXPORT__URL", format!("http://{}", careless.local_addr().unwrap()));
    let serving = async {
        loop {
            let (mut tcp, mut head) = (careless.accept().await.unwrap().0, Vec::new());
            while !head.windows(4).any(|it| it == b"\r\n\r\n") {
                assert!(tcp.read_buf(&mut head).await.unwrap() > 0);
            }
            assert!(!String::from_utf8_lossy(&head).contains(".jsonl"), "it was sent records");
            let answer =
                "HTTP/1.1 200 OK\r\netag: \"1\"\r\nconnection: close\r\n\r\n<ListBucketResult/>";
            tcp.write_all(answer.as_bytes()).await.unwrap();
        }
    };
    tokio::select! {
        () = serving => {}
        outcome = tools::run(&mut export) => outcome.failed("did not confirm that it encrypted"),
    }

    site.minio = Minio::new("logs");
    site.minio.start().await;
    let settings = fs::read_to_string(&site.config).unwrap();
    let (before, _) = settings.split_once("[audit.export]").unwrap();
    for key in ["", &format!("kms_key_id = '{KMS_KEY}'")] {
        let export = format!("[audit.export]\n{}\n{key}", site.minio.settings());
        fs::write(&site.config, before.to_owned() + &export).unwrap();
        site.audit("export").await.succeeded();
        site.record(3).await;
    }
    assert_eq!(site.objects().await, [1, 4]);
    assert!(!site.minio.drive_shows("CreateSite"));
    // The same records would show, had we not asked.
    site.write(7, &site.read(4).await).await;
    assert!(site.minio.drive_shows("CreateSite"));
}

#[tokio::test]
async fn damage_to_the_export_is_found() {
    let site = Site::start().await;
    site.record_and_export(&[3, 3, 3]).await;
    let whole = site.read(4).await;
    let without = |n| {
        let lines = whole.lines().enumerate().filter(|(index, _)| *index != n);
        lines.map(|(_, line)| format!("{line}\n")).collect::<String>()
    };
    for (text, damage) in [
        (whole.replacen("CreateSite", "DeleteSite", 1), "record 4 was altered"),
        (without(2), "removed: record 5"),
        (without(3), "truncated: the end is missing, record 6"),
        (without(0), "not a part of the log"),
        (site.read(1).await, "not a part of the log"),
    ] {
        site.write(4, &text).await;
        site.audit("verify").await.failed(damage);
    }
    site.write(4, &whole).await;

    for first in [1, 4, 7] {
        let whole = site.read(first).await;
        site.minio.s3.delete(&path(first)).await.unwrap();
        let damage = format!("missing from the export: records {first} to {}", first + 2);
        site.audit("verify").await.failed(&damage);
        site.audit("verify --skip-export").await.succeeded();
        site.write(first, &whole).await;
    }
    site.audit("verify").await.succeeded();
}

#[tokio::test]
async fn the_export_shows_a_database_that_was_put_back_and_is_not_overwritten() {
    let site = Site::start().await;
    site.record_and_export(&[3]).await;
    site.sql(SAVE_HEAD).await;
    site.record_and_export(&[3]).await;
    let (summary, exported) = (site.audit("verify").await.succeeded(), site.read(4).await);

    site.sql(RESTORE_HEAD).await;
    site.sql("DELETE FROM audit_records WHERE seq > 3; TRUNCATE audit_checkpoints").await;
    site.audit("verify --skip-export").await.succeeded();
    let damage = "the audit log is damaged: truncated: the end is missing, records 4 to 6";
    site.audit("verify").await.failed(damage);
    let kept = format!("verify --skip-export --checkpoint {}", field(&summary, "Checkpoint:"));
    site.audit(&kept).await.failed(damage);
    assert_eq!(site.command("verify").output().await.unwrap().status.code(), Some(1));

    for _ in 0..2 {
        site.audit("export").await.failed("the database disagrees with the export");
        site.record(4).await;
    }
    site.audit("verify").await.failed("hashed again: something in records 4 to 6");
    assert_eq!(site.read(4).await, exported);
}

#[tokio::test]
async fn an_altered_record_is_not_exported() {
    let site = Site::start().await;
    site.record(3).await;
    site.sql("UPDATE audit_records SET actor_id = 'bob' WHERE seq = 2").await;
    site.audit("export").await.failed("record 2 was altered");
    assert_eq!(site.objects().await, [0; 0]);
}

#[tokio::test]
async fn an_export_goes_on_from_where_a_dead_replica_stopped() {
    let site = Site::start().await;
    site.record(3).await;
    site.sql(SAVE_HEAD).await;
    site.log.export().await.unwrap();
    // As if it had died between writing the object and noting that.
    site.sql(RESTORE_HEAD).await;
    site.sql("UPDATE audit_export SET claimed_until = now() + '1h'").await;
    site.record(2).await;
    site.audit("export").await.failed("another export is under way");

    site.sql("UPDATE audit_export SET claimed_until = now()").await;
    assert_eq!(site.log.export().await.unwrap(), 2);
    assert_eq!(field(&site.audit("verify").await.succeeded(), "Export:"), "records 1 to 5");
    // What keeps a replica that was only frozen from replacing an object.
    let again = site.minio.s3.put_opts(&path(4), "".into(), PutMode::Create.into()).await;
    assert!(matches!(again, Err(object_store::Error::AlreadyExists { .. })), "{again:?}");
}

#[tokio::test]
async fn replicas_export_on_schedule_once_the_server_is_up() {
    let mut site = Site::without_minio().await;
    site.record(3).await;
    site.audit("export").await.failed("cannot list the bucket");
    let replicas = [(); 2].map(|()| tokio::spawn(site.log.clone().maintain()));

    site.minio.start().await;
    for expected in [&[1][..], &[1, 4]] {
        eventually("an export", || async { (site.objects().await == expected).then_some(()) })
            .await;
        site.record(3).await;
    }
    site.audit("verify").await.succeeded();
    replicas.iter().for_each(|replica| replica.abort());
}
