//! etcd's members, and etcdctl. Behind a real API server runs one real etcd, whatever the members.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::programs::unknown;
use super::{model, real};
use crate::host::SimulatedHost;
use crate::inventory::MachineId;
use crate::world::World;

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Member {
    pub id: u64,
    pub name: String,
    pub address: String,
    pub machine: MachineId,
    pub learner: bool,
}

/// etcdctl fails, and prints this all the same.
#[derive(Debug)]
pub(super) struct Unhealthy(pub String);

impl fmt::Display for Unhealthy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Error: unhealthy cluster")
    }
}

impl Member {
    pub fn is_up(&self, world: &World, cluster: &str) -> bool {
        world.running_kubelet(cluster, &self.name, self.machine).is_some()
    }

    fn url(&self, port: u16) -> String {
        format!("https://{}:{port}", self.address)
    }
}

pub(super) fn has_quorum(world: &World, cluster: &str, members: &[Member]) -> bool {
    let voters = || members.iter().filter(|member| !member.learner);
    voters().filter(|member| member.is_up(world, cluster)).count() > voters().count() / 2
}

impl SimulatedHost {
    pub(super) async fn etcdctl(&self, words: &[&str]) -> Result<String> {
        let ["--endpoints=https://127.0.0.1:2379", _, _, _, words @ ..] = words else {
            return unknown(words);
        };
        let seat = self.seat()?;
        let (name, members) =
            (&seat.cluster, self.site.read().serving(&seat.cluster)?.etcd.clone());
        ensure!(members.iter().any(|it| it.name == seat.name), "Error: context deadline exceeded");
        match words {
            ["member", "list", "--write-out=json"] => {
                let listed = |it: &Member| json!({"ID": it.id, "name": it.name, "peerURLs": [it.url(2380)], "clientURLs": [it.url(2379)], "isLearner": it.learner});
                Ok(json!({"members": members.iter().map(listed).collect::<Value>()}).to_string())
            }
            ["endpoint", "health", "--cluster", "--write-out=json"] => {
                let world = self.site.read();
                let is_healthy = |it: &Member| !it.learner && it.is_up(&world, name);
                let health = members
                    .iter()
                    .map(|it| json!({"endpoint": it.url(2379), "health": is_healthy(it)}));
                let printed = health.collect::<Value>().to_string();
                ensure!(members.iter().all(is_healthy), Unhealthy(printed));
                Ok(printed)
            }
            ["member", "remove", id] => {
                let leaver = members
                    .iter()
                    .find(|it| format!("{:x}", it.id) == *id)
                    .context("Error: etcdserver: member not found")?;
                let mut world = self.site.write();
                let cluster = world.cluster_mut(name)?;
                // Real etcd refuses some of the removals that cost its quorum. Here each one is fatal.
                cluster.etcd.retain(|member| member.id != leaver.id);
                cluster.history.push(format!("etcd remove {}", leaver.name));
                Ok(String::new())
            }
            ["snapshot", "save", path] => {
                let snapshot = Some(((*path).to_owned(), self.snapshot(name).await?.into()));
                self.write(|disk| disk.kubernetes.snapshot = snapshot)?;
                Ok(format!("Snapshot saved at {path}\n"))
            }
            _ => unknown(words),
        }
    }

    /// A model's is its objects in JSON.
    async fn snapshot(&self, cluster: &str) -> Result<Vec<u8>> {
        if self.administrator().await?.https.is_none() {
            let world = self.site.read();
            return Ok(serde_json::to_vec(&Vec::from_iter(
                model::under(&world.objects, cluster, "").map(|(_, it)| it),
            ))?);
        }
        let (program, home) =
            (real::program(&self.site, "etcdctl").await?, real::home(&self.site, cluster));
        let (url, file) = (
            tokio::fs::read_to_string(home.join(real::ETCD_URL)).await?,
            format!("{}.db", self.id),
        );
        real::run(&program, ["--endpoints", &url, "snapshot", "save", &file], (&home, &[]), "")
            .await?;
        Ok(tokio::fs::read(home.join(file)).await?)
    }
}
