//! PostgreSQL: a cluster copied from a template, with a role for each database.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use url::Url;

use crate::{Capacity, Process, Signal, Store, Supervisor, User};

/// How PostgreSQL is told of its data directory, which it is started in. The kernel follows this
/// link without searching the directory's parents, so these may stay closed to its account.
const DATA: &str = "/proc/self/cwd";

/// A fresh cluster, kept in the installation: copying it is many times faster than `initdb`.
const TEMPLATE: &str = "template-cluster";

const SETTINGS: [&str; 4] = [
    "--listen_addresses=127.0.0.1",
    "--unix_socket_directories=",
    // Inside the data directory, where a crash leaks nothing.
    "--dynamic_shared_memory_type=mmap",
    "--jit=off",
];

/// A PostgreSQL server.
#[derive(Clone)]
pub struct Postgres {
    admin: Url,
    /// An existing server's roles are not ours to manage.
    ours: bool,
}

impl Postgres {
    /// As [`Stores::start`](crate::Stores::start), for PostgreSQL alone.
    pub async fn start(supervisor: &mut Supervisor, dir: &Path, port: u16) -> Result<Self> {
        super::launch(supervisor, dir, &[(Store::Postgres, &[port])], Capacity::default()).await?;
        Self::locate(port)
    }

    pub(crate) fn locate(port: u16) -> Result<Self> {
        let existing = Store::Postgres.existing_server()?;
        let ours = existing.is_none();
        let admin = Store::Postgres.parse_url(&existing.unwrap_or_else(|| admin_url(port)))?;
        Ok(Self { admin, ours })
    }

    /// The URL of `database`, which is created if it is missing.
    ///
    /// It belongs to an unprivileged role of the same name, and is closed to the other such roles.
    /// On an existing server it belongs to the role in that server's URL.
    pub async fn url(&self, database: &str) -> Result<String> {
        let plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        ensure!(
            (1..=63).contains(&database.len()) && database.chars().all(plain),
            "the database name {database:?} is not 1 to 63 letters, digits, '_' or '-'"
        );
        self.create(database)
            .await
            .with_context(|| format!("cannot create the PostgreSQL database {database}"))?;
        let mut url = self.admin.clone();
        url.set_path(database);
        if self.ours {
            url.set_username(database).ok().context("the URL of PostgreSQL has no host")?;
        }
        Ok(url.into())
    }

    async fn create(&self, name: &str) -> sqlx::Result<()> {
        let statements = if self.ours {
            vec![
                format!(r#"CREATE ROLE "{name}" LOGIN"#),
                format!(r#"CREATE DATABASE "{name}" OWNER "{name}""#),
                format!(r#"REVOKE CONNECT ON DATABASE "{name}" FROM PUBLIC"#),
            ]
        } else {
            vec![format!(r#"CREATE DATABASE "{name}""#)]
        };
        let mut admin = PgConnection::connect(self.admin.as_str()).await?;
        // Callers that want the same database take turns. The lock ends with the connection.
        sqlx::query("SELECT pg_advisory_lock(hashtext($1))").bind(name).execute(&mut admin).await?;
        for statement in statements {
            match sqlx::query(AssertSqlSafe(statement)).execute(&mut admin).await {
                Err(error) if !already_exists(&error) => return Err(error),
                _ => {}
            }
        }
        admin.close().await
    }
}

fn already_exists(error: &sqlx::Error) -> bool {
    const DUPLICATE_ROLE: &str = "42710";
    const DUPLICATE_DATABASE: &str = "42P04";
    let code = error.as_database_error().and_then(|error| error.code());
    matches!(code.as_deref(), Some(DUPLICATE_ROLE | DUPLICATE_DATABASE))
}

fn admin_url(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable")
}

pub(super) async fn probe(port: u16) -> Result<()> {
    let mut connection = PgConnection::connect(&admin_url(port)).await?;
    sqlx::query("SELECT 1").execute(&mut connection).await?;
    Ok(connection.close().await?)
}

pub(super) fn configure(server: Process, data: &Path, port: u16, capacity: Capacity) -> Process {
    inside(server, data)
        .arg(format!("--port={port}"))
        .arg(format!("--max_connections={}", capacity.postgres_connections))
        .arg(format!("--shared_buffers={}MB", capacity.postgres_cache_mb))
        .args(SETTINGS)
        // SIGTERM would wait for every client to leave.
        .stop_signal(Signal::INT)
        // As prompt as SIGKILL, but takes the backends and the shared memory along.
        .orphan_signal(Signal::QUIT)
}

fn inside(program: Process, data: &Path) -> Process {
    program
        .current_dir(data)
        .user(User::instead_of_root())
        .args(["-D", DATA])
        .env("LC_ALL", "C")
        .env("TZ", "UTC")
}

pub(crate) async fn create_template(prefix: &Path) -> Result<()> {
    let template = prefix.join(TEMPLATE);
    create_private_dir(&template)?;
    inside(Process::new("initdb", prefix.join("bin/initdb"), prefix.join("initdb.log")), &template)
        .args(["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"])
        .args(["--wal-segsize=4", "--no-sync"])
        .run()
        .await
}

pub(super) fn prepare_data(prefix: &Path, data: &Path) -> io::Result<()> {
    if data.join("PG_VERSION").exists() {
        return remove_stale_pid_file(data);
    }
    // Copied aside and renamed, so that half a cluster is never taken for a whole one.
    let partial = data.with_extension("partial");
    if partial.exists() {
        fs::remove_dir_all(&partial)?;
    }
    fs::create_dir_all(data)?;
    copy_cluster(&prefix.join(TEMPLATE), &partial)?;
    fs::rename(partial, data)
}

/// PostgreSQL refuses to start while the pid in this file exists, even as a zombie or a stranger.
fn remove_stale_pid_file(data: &Path) -> io::Result<()> {
    let file = data.join("postmaster.pid");
    let Ok(contents) = fs::read_to_string(&file) else { return Ok(()) };
    let pid = contents.lines().next().unwrap_or_default();
    if fs::read_link(format!("/proc/{pid}/cwd")).ok() == Some(data.canonicalize()?) {
        return Ok(());
    }
    match fs::remove_file(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

fn copy_cluster(from: &Path, to: &Path) -> io::Result<()> {
    create_private_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_cluster(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), &target)?;
            hand_over(&target)?;
        }
    }
    Ok(())
}

fn create_private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(dir)?;
    hand_over(dir)
}

fn hand_over(path: &Path) -> io::Result<()> {
    User::instead_of_root().map_or(Ok(()), |user| chown(path, Some(user.uid), Some(user.gid)))
}
