//! Migrations only go forward, and a release runs beside the next one.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Output,
};

use aws_lc_rs::digest::{SHA256, digest};
use devstack::testing;
use mongodb::bson::{Document, doc};
use secrecy::ExposeSecret;
use sqlx::{AssertSqlSafe, PgConnection};
use store::{Database, Postgres, Sealer, schema::Version};

use crate::harness::command::{failure, gpuaas, success};

const RELEASED: &str = "release/migrations.sha256";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The text of every migration, by its path in the repository.
fn migrations() -> BTreeMap<PathBuf, String> {
    let within =
        |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().map(|it| it.unwrap().path());
    let crates = ["libs", "services"].into_iter().flat_map(|dir| within(root().join(dir)));
    let files = crates.flat_map(|dir| within(dir.join("migrations")));
    let read = |path: PathBuf| {
        (path.strip_prefix(root()).unwrap().to_owned(), fs::read_to_string(&path).unwrap())
    };
    files.map(read).collect()
}

#[test]
fn a_released_migration_never_changes() {
    let (mut unlisted, mut last) = (migrations(), BTreeMap::new());
    let released = fs::read_to_string(root().join(RELEASED)).unwrap();
    for line in released.lines() {
        let (sum, path) = line.split_once("  ").map(|(sum, it)| (sum, Path::new(it))).unwrap();
        let sql = unlisted.remove(path).unwrap_or_else(|| panic!("{path:?} was removed"));
        assert_eq!(hex::encode(digest(&SHA256, sql.as_bytes())), sum, "{path:?} was edited");
        last.insert(path.parent(), path);
    }
    assert!(!last.is_empty(), "{RELEASED} lists nothing");
    for path in unlisted.keys() {
        let is_later = last.get(&path.parent()).is_none_or(|last| number(path) > number(last));
        assert!(is_later, "{path:?} must come after the released migrations");
    }
}

fn number(path: &Path) -> i64 {
    path.file_name().unwrap().to_str().unwrap().split('_').next().unwrap().parse().unwrap()
}

/// Whether the code from before this SQL could fail after it.
fn is_destructive(sql: &str) -> bool {
    let code = sql.lines().map(|line| line.split("--").next().unwrap()).collect::<Vec<_>>();
    let code = code.join(" ").to_uppercase().replace(',', " , ").replace(['(', ')', '\''], " ");
    code.split(';').any(|statement| {
        let words = format!(" {} ", Vec::from_iter(statement.split_whitespace()).join(" "));
        let alters = words.contains(" ALTER TABLE ");
        let requires = |added: &str| added.contains(" NOT NULL ") && !added.contains(" DEFAULT ");
        [" DROP ", " RENAME ", " SET NOT NULL "].iter().any(|it| words.contains(it))
            || alters && words.split(" ALTER ").skip(2).any(|column| column.contains(" TYPE "))
            || alters && words.split(" ADD ").skip(1).any(|it| requires(&format!(" {it} ")))
    })
}

/// Takes the migrations of one database, in order, and gives the first whose floor is wrong.
fn wrong_floor<'a>(files: impl IntoIterator<Item = (&'a Path, &'a str)>) -> Option<&'a Path> {
    let mut floor = 0;
    files.into_iter().find_map(|(path, sql)| {
        let description = path.file_stem().unwrap().to_str().unwrap().replace('_', " ");
        let own = Version::after([(number(path), &*description)]);
        let is_wrong = own.floor > own.version || is_destructive(sql) && own.floor <= floor;
        floor = floor.max(own.floor);
        is_wrong.then_some(path)
    })
}

#[test]
fn a_destructive_migration_raises_the_floor() {
    let all = migrations();
    let all = Vec::from_iter(all.iter().map(|(path, sql)| (path.as_path(), sql.as_str())));
    for database in all.chunk_by(|a, b| a.0.parent() == b.0.parent()) {
        assert_eq!(wrong_floor(database.iter().copied()), None, "see docs/upgrades.md");
    }

    let passes = |name: &str, sql: &str| {
        wrong_floor([("0003_old_floor_2.sql".as_ref(), ""), (name.as_ref(), sql)]).is_none()
    };
    for sql in [
        "drop table t",
        "ALTER TABLE t DROP c",
        "ALTER TABLE t\n  RENAME COLUMN a TO b;",
        "ALTER TABLE t ALTER COLUMN c TYPE bigint",
        "ALTER TABLE t ALTER c SET NOT NULL",
        "ALTER TABLE t ADD a int NOT NULL, ADD b int NOT NULL DEFAULT 0",
    ] {
        for name in ["0005_a.sql", "0005_a_floor_2.sql", "0005_a_floor_6.sql"] {
            assert!(!passes(name, sql), "{name}: {sql}");
        }
        assert!(passes("0005_a_floor_4.sql", sql), "{sql}");
    }
    for sql in [
        "CREATE TABLE t (type text NOT NULL); -- We drop nothing.",
        "ALTER TABLE t ADD type text, ADD b numeric(9, 2) NOT NULL DEFAULT 0",
    ] {
        assert!(passes("0005_a.sql", sql), "{sql}");
    }
}

/// A service's settings, with its secrets in files.
struct Installation {
    dir: tempfile::TempDir,
    service: &'static str,
    database: store::Config,
}

impl Installation {
    fn new(service: &'static str, url: &str) -> Self {
        let (dir, key) = (tempfile::tempdir().unwrap(), Sealer::generate_key().unwrap());
        fs::write(dir.path().join("url"), url).unwrap();
        fs::write(dir.path().join("key"), key.expose_secret()).unwrap();
        // A migration job is not given the other secrets.
        let settings = "database.sealing_key.from_file = 'key'\nmesh.log.from_file = 'absent'";
        fs::write(dir.path().join("own.toml"), settings).unwrap();
        Self { dir, service, database: store::Config::new(url, key) }
    }

    async fn migrate(&self) -> Output {
        let url = [("GPUAAS__DATABASE__URL__FROM_FILE", "url")];
        gpuaas(self.dir.path(), &["migrate", self.service, "-c", "own.toml"], &url).await
    }
}

async fn migrate_later(db: &mut PgConnection, table: &str, version: i64, name: &str) {
    let sql = format!("INSERT INTO {table} VALUES ($1, $2, now(), true, '', 0)");
    sqlx::query(AssertSqlSafe(sql)).bind(version).bind(name).execute(db).await.unwrap();
}

#[tokio::test]
async fn on_postgresql_a_release_runs_until_the_floor_passes_it() {
    let url = testing::postgres().await;
    let metering = Installation::new("orbiter-metering", &url);
    let ours = orbiter_metering::MIGRATIONS.iter().last().unwrap().version;
    assert!(success(&metering.migrate().await).contains(&format!("version {ours}")));

    let mut one = metering.database.clone();
    one.max_connections = 1.try_into().unwrap();
    let start = || Postgres::connect(&one, &orbiter_metering::MIGRATIONS);
    let running = start().await.unwrap();
    let read = || async {
        let mut tx = running.begin().await?;
        Ok(sqlx::query("SELECT * FROM secrets").fetch_all(&mut *tx).await.map(drop)?)
    };
    read().await.unwrap();

    let mut later = store::postgres::connect_primary(&url, "a later release").await.unwrap();
    let names = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'gpuaas/' || current_database()";
    assert!(sqlx::query_scalar::<_, i64>(names).fetch_one(&mut later).await.unwrap() > 0);
    sqlx::query("ALTER TABLE secrets ADD note text").execute(&mut later).await.unwrap();
    migrate_later(&mut later, "_store_migrations", 900, "add notes").await;
    migrate_later(&mut later, "_sqlx_migrations", ours + 1, &format!("tidy floor {ours}")).await;
    // The replica that runs has a statement prepared for the old columns.
    store::retry(read).await.unwrap();
    start().await.unwrap();

    let floor = format!("drop more floor {}", ours + 1);
    migrate_later(&mut later, "_sqlx_migrations", ours + 2, &floor).await;
    let error = failure(&metering.migrate().await);
    assert!(error.contains("too new") && error.contains(&format!("up to {ours}")), "{error}");
    assert!(format!("{:#}", start().await.err().unwrap()).contains("too new"));
}

#[tokio::test]
async fn on_mongodb_a_release_runs_until_the_floor_passes_it() {
    for service in
        ["baremetal-manager", "compass-orchestrator", "network-manager", "storage-plugin"]
    {
        let url = testing::mongodb().await;
        let installation = Installation::new(service, &url);
        success(&installation.migrate().await);
        let later = store::mongo::open_database(&url, "a later release").await.unwrap();
        let schema = later.collection::<Document>("schema");
        let stored = async || schema.find_one(doc! {}).await.unwrap().unwrap();
        let ours = stored().await.get_i64("version").unwrap();

        let raise = |floor: i64| doc! { "$set": { "version": ours + 2, "floor": floor } };
        schema.update_one(doc! {}, raise(ours)).await.unwrap();
        success(&installation.migrate().await);
        assert_eq!(stored().await.get_i64("version").unwrap(), ours + 2);
        schema.update_one(doc! {}, raise(ours + 1)).await.unwrap();
        assert!(failure(&installation.migrate().await).contains("too new"), "{service}");
    }
}
