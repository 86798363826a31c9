//! MongoDB: a replica set of one, since transactions and change streams need a set.

use std::path::Path;

use anyhow::{Context, Result, bail};
use mongodb::bson::doc;
use mongodb::error::{Error, ErrorKind};
use mongodb::{Client, Database};

use crate::{Process, Store};

const REPLICA_SET: &str = "rs0";

/// A MongoDB replica set.
#[derive(Clone)]
pub struct MongoDb {
    /// Scheme, credentials and hosts. Kept as text, because a list of hosts is not a valid URL.
    server: String,
    options: String,
}

impl MongoDb {
    pub(crate) fn locate(port: u16) -> Result<Self> {
        let url = Store::MongoDb
            .existing_server()?
            .unwrap_or_else(|| format!("mongodb://127.0.0.1:{port}/?replicaSet={REPLICA_SET}"));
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

pub(super) fn configure(server: Process, data: &Path, port: u16) -> Process {
    server
        .arg("--dbpath")
        .arg(data)
        .args(["--bind_ip", "127.0.0.1", "--port", &port.to_string(), "--nounixsocket"])
        .args(["--replSet", REPLICA_SET, "--oplogSize", "128", "--quiet"])
        .args(["--wiredTigerCacheSizeGB", "0.25"])
        // The default journal takes 200 MB of disk before the first write.
        .args(["--wiredTigerEngineConfigString", "log=(file_max=16MB)"])
        .args(["--setParameter", "diagnosticDataCollectionEnabled=false"])
        // A killed client's transaction locks its records until then. The default is a minute.
        .args(["--setParameter", "transactionLifetimeLimitSeconds=15"])
        // There is no other member for clients to drain to.
        .args(["--setParameter", "shutdownTimeoutMillisForSignaledShutdown=0"])
}

/// Succeeds once the server is primary, and until then nudges it that way.
pub(super) async fn probe(port: u16) -> Result<()> {
    let host = format!("127.0.0.1:{port}");
    let client = Client::with_uri_str(format!("mongodb://{host}/?directConnection=true")).await?;
    let admin = client.database("admin");
    if admin.run_command(doc! { "hello": 1 }).await?.get_bool("isWritablePrimary")? {
        return Ok(());
    }
    form_replica_set(&admin, &host).await?;
    bail!("it is not primary yet")
}

/// Makes `host` the only member, whether the set is new or last ran on another port.
async fn form_replica_set(admin: &Database, host: &str) -> Result<()> {
    let members = vec![doc! { "_id": 0, "host": host }];
    let reply = match admin.run_command(doc! { "replSetGetConfig": 1 }).await {
        Err(error) if not_yet_initialized(&error) => {
            let config = doc! { "_id": REPLICA_SET, "members": members };
            admin.run_command(doc! { "replSetInitiate": config }).await?;
            return Ok(());
        }
        reply => reply?,
    };
    let mut config = reply.get_document("config")?.clone();
    let member = config.get_array("members")?.first().and_then(|member| member.as_document());
    if member.and_then(|member| member.get_str("host").ok()) != Some(host) {
        config.insert("members", members);
        admin.run_command(doc! { "replSetReconfig": config, "force": true }).await?;
    }
    Ok(())
}

fn not_yet_initialized(error: &Error) -> bool {
    matches!(&*error.kind, ErrorKind::Command(error) if error.code_name == "NotYetInitialized")
}
