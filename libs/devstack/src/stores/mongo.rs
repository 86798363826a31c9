//! MongoDB: a replica set, even of one, since transactions and change streams need that.

use std::path::Path;

use anyhow::{Context, Result, bail};
use mongodb::bson::doc;
use mongodb::error::{Error, ErrorKind};
use mongodb::{Client, Database};

use crate::{Capacity, Process, Store};

const REPLICA_SET: &str = "rs0";

/// A MongoDB replica set.
#[derive(Clone)]
pub struct MongoDb {
    /// Scheme, credentials and hosts. Kept as text, because a list of hosts is not a valid URL.
    server: String,
    options: String,
}

impl MongoDb {
    pub(crate) fn locate(ports: &[u16]) -> Result<Self> {
        let ours = || format!("mongodb://{}/?replicaSet={REPLICA_SET}", hosts(ports).join(","));
        let url = Store::MongoDb.existing_server()?.unwrap_or_else(ours);
        let (address, options) = url.split_once('?').unwrap_or((&url, ""));
        let (scheme, rest) = address
            .split_once("://")
            .with_context(|| format!("{} is not a URL", Store::MongoDb.url_variable()))?;
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));

        // Credentials are looked up in the URL's database, which we are about to replace.
        let mut options: Vec<_> = options.split_terminator('&').map(str::to_owned).collect();
        let has_source = options.iter().any(|it| it.to_lowercase().starts_with("authsource="));
        if hosts.contains('@') && !has_source {
            let source = if database.is_empty() { "admin" } else { database };
            options.push(format!("authSource={source}"));
        }
        Ok(Self { server: format!("{scheme}://{hosts}"), options: options.join("&") })
    }

    /// The URL of `database`, which comes into being with its first write.
    pub fn url(&self, database: &str) -> String {
        let separator = if self.options.is_empty() { "" } else { "?" };
        format!("{}/{database}{separator}{}", self.server, self.options)
    }
}

pub(super) fn configure(server: Process, data: &Path, port: u16, capacity: Capacity) -> Process {
    server
        .arg("--dbpath")
        .arg(data)
        .args(["--bind_ip", "127.0.0.1", "--port", &port.to_string(), "--nounixsocket"])
        .args(["--replSet", REPLICA_SET, "--quiet"])
        .arg(format!("--oplogSize={}", capacity.mongodb_oplog_mb))
        .arg(format!("--wiredTigerCacheSizeGB={}", f64::from(capacity.mongodb_cache_mb) / 1024.0))
        // The default journal takes 200 MB of disk before the first write.
        .args(["--wiredTigerEngineConfigString", "log=(file_max=16MB)"])
        .args(["--setParameter", "diagnosticDataCollectionEnabled=false"])
        // A killed client's transaction locks its records until then. The default is a minute.
        .args(["--setParameter", "transactionLifetimeLimitSeconds=15"])
        // Otherwise a member that is told to stop lingers for 15 s.
        .args(["--setParameter", "shutdownTimeoutMillisForSignaledShutdown=0"])
}

/// Succeeds once the member on `port` serves a set that has a primary. Until then the first member
/// nudges the set that way.
pub(super) async fn probe(port: u16, set: &[u16]) -> Result<()> {
    let url = format!("mongodb://127.0.0.1:{port}/?directConnection=true");
    let admin = Client::with_uri_str(url).await?.database("admin");
    let hello = admin.run_command(doc! { "hello": 1 }).await?;
    if hello.get_bool("isWritablePrimary")?
        || hello.get_bool("secondary")? && hello.contains_key("primary")
    {
        return Ok(());
    }
    if set.first() == Some(&port) {
        form_replica_set(&admin, &hosts(set)).await?;
    }
    bail!("its replica set has no primary yet")
}

/// Makes `hosts` the members, whether the set is new or last ran on other ports.
async fn form_replica_set(admin: &Database, hosts: &[String]) -> Result<()> {
    let members: Vec<_> =
        (0..).zip(hosts).map(|(id, host)| doc! { "_id": id, "host": host }).collect();
    let reply = match admin.run_command(doc! { "replSetGetConfig": 1 }).await {
        Err(error) if not_yet_initialized(&error) => {
            // On loopback, a failover need not take the usual ten seconds.
            let settings = doc! { "electionTimeoutMillis": 1500, "heartbeatIntervalMillis": 500 };
            let config = doc! { "_id": REPLICA_SET, "members": members, "settings": settings };
            admin.run_command(doc! { "replSetInitiate": config }).await?;
            return Ok(());
        }
        reply => reply?,
    };
    let mut config = reply.get_document("config")?.clone();
    let present = config.get_array("members")?.iter();
    if !present.filter_map(|member| member.as_document()?.get_str("host").ok()).eq(hosts) {
        config.insert("members", members);
        admin.run_command(doc! { "replSetReconfig": config, "force": true }).await?;
    }
    Ok(())
}

fn hosts(ports: &[u16]) -> Vec<String> {
    ports.iter().map(|port| format!("127.0.0.1:{port}")).collect()
}

fn not_yet_initialized(error: &Error) -> bool {
    matches!(&*error.kind, ErrorKind::Command(error) if error.code_name == "NotYetInitialized")
}
