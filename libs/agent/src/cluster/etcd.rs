//! The members and the snapshots of the cluster's etcd, through the member on this node.

use std::{io, net::Ipv4Addr};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;

use super::{Command, HOME, Program, System};

/// In bytes.
pub const SNAPSHOT_CHUNK: usize = 1 << 20;

#[derive(Deserialize)]
struct Members {
    members: Vec<Member>,
}

/// One that has never started has no name, and no client URL.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Member {
    #[serde(rename = "ID")]
    id: u64,
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "clientURLs")]
    client_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    is_learner: bool,
}

#[derive(Deserialize)]
struct Health {
    endpoint: String,
    health: bool,
}

pub async fn unseat(system: &impl System, node: &str, address: Ipv4Addr) -> io::Result<()> {
    let listed = etcdctl(["member", "list", "--write-out=json"]).output(system).await?;
    let Members { members } = serde_json::from_str(&listed)?;
    let peer_url = format!("https://{address}:2380");
    let Some(leaver) =
        members.iter().find(|it| it.name == node || it.peer_urls.contains(&peer_url))
    else {
        return Ok(());
    };
    if !leaver.is_learner {
        // It fails if any member is unhealthy, and lists them all the same.
        let asked = system
            .execute(&etcdctl(["endpoint", "health", "--cluster", "--write-out=json"]))
            .await?;
        let health: Vec<Health> =
            serde_json::from_str(&asked.stdout).map_err(|_| asked.failure(Program::Etcdctl))?;
        let is_healthy = |it: &&Member| {
            health.iter().any(|seen| seen.health && it.client_urls.contains(&seen.endpoint))
        };
        let others = members.iter().filter(|it| it.id != leaver.id && !it.is_learner);
        let (healthy, all) = (others.clone().filter(is_healthy).count(), others.count());
        if healthy <= all / 2 {
            return Err(io::Error::other(format!(
                "without {node}, etcd would lose its quorum: {healthy} of {all} members are healthy"
            )));
        }
    }
    etcdctl(["member", "remove", &format!("{:x}", leaver.id)]).run(system).await
}

pub async fn save_snapshot(system: &impl System) -> io::Result<()> {
    etcdctl(["snapshot", "save", &snapshot()]).slowly().run(system).await
}

pub async fn read_snapshot(system: &impl System, offset: u64) -> io::Result<String> {
    let chunk = system.read_file(&snapshot(), offset, SNAPSHOT_CHUNK).await?;
    if chunk.len() < SNAPSHOT_CHUNK {
        Program::Rm.with(["--force", &snapshot()]).run(system).await?;
    }
    Ok(STANDARD.encode(chunk))
}

fn snapshot() -> String {
    format!("{HOME}/snapshot.db")
}

fn etcdctl<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Command {
    let connection = [
        "--endpoints=https://127.0.0.1:2379",
        "--cacert=/etc/kubernetes/pki/etcd/ca.crt",
        "--cert=/etc/kubernetes/pki/etcd/healthcheck-client.crt",
        "--key=/etc/kubernetes/pki/etcd/healthcheck-client.key",
    ];
    Program::Etcdctl.with(connection).and(arguments)
}
