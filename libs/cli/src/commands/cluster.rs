//! `gpuaas cluster`.

mod create;

use std::path::PathBuf;

use anyhow::{Result, bail};
use proto::{baremetal::v1::Node, orchestrator::v1::*};

use crate::{
    failure::Exit,
    output::{self, Column, Format, counted, inert},
    price::{Basket, Quote},
    progress::{Outcome, Wait},
    resource::{Resource, pick, some_of},
    session::{Risk, Session},
    values::{seconds, word},
};

#[derive(clap::Subcommand)]
#[command(after_help = examples![
    "cluster create train --flavor h100-8 --workers 4 --control-plane-flavor cpu-32",
    "cluster kubeconfig train --file kubeconfig",
    "cluster scale train --workers 8",
])]
pub enum Verb {
    /// List clusters
    List {
        /// Include those that are deleted, or have failed
        #[arg(long, short)]
        all: bool,
    },
    /// Show a cluster, with its nodes and add-ons
    Show { cluster: String },
    /// Show the price of a cluster, build it, and wait until it is ACTIVE
    Create(create::Create),
    /// Print a short-lived kubeconfig
    Kubeconfig {
        cluster: String,
        /// Write it to this file, which only you can then read
        #[arg(long)]
        file: Option<PathBuf>,
        /// What it may do [default: the most that you may]
        #[arg(long, ignore_case = true, value_parser = word::<ClusterAccess>())]
        access: Option<i32>,
        /// How long it lasts, from 10m to 8h [default: 1h]
        #[arg(long, value_name = "SPAN", value_parser = seconds)]
        ttl: Option<u32>,
    },
    /// Add or remove workers
    Scale(Scale),
    /// Put another machine in the place of a node
    Replace {
        cluster: String,
        node: String,
        #[command(flatten)]
        drain: Drain,
    },
    /// Move to a later patch, or to the next minor version, node by node
    Upgrade {
        cluster: String,
        /// Of Kubernetes, such as 1.34
        #[arg(value_name = "VERSION")]
        to: String,
        #[command(flatten)]
        drain: Drain,
    },
    /// Delete a cluster, and release its nodes
    Delete {
        cluster: String,
        /// How long its pods and jobs get to leave [default: 2m]
        #[arg(long, value_name = "SPAN", value_parser = seconds)]
        drain: Option<u32>,
        #[command(flatten)]
        wait: Wait,
    },
}

#[derive(clap::Args)]
pub struct Scale {
    cluster: String,
    /// How many there shall be: in --pool, or else in all
    #[arg(long, value_name = "COUNT")]
    workers: u32,
    /// The pool of workers to change [default: the first]
    #[arg(long)]
    pool: Option<String>,
    #[command(flatten)]
    quote: Quote,
    #[command(flatten)]
    drain: Drain,
}

#[derive(clap::Args)]
pub struct Drain {
    /// How long a node's pods and jobs get to leave [default: the site's]
    #[arg(long = "drain", value_name = "SPAN", value_parser = seconds)]
    seconds: Option<u32>,
    /// Then delete those that are left, instead of giving up
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    wait: Wait,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let find = async |text: String| Cluster::find(session, &text).await;
        match self {
            Self::List { all } => session.list::<Cluster>(all).await,
            Self::Show { cluster } => session.show(&find(cluster).await?),
            Self::Create(create) => create.run(session).await,
            Self::Kubeconfig { cluster, file, access, ttl } => {
                let (cluster_id, access) =
                    (find(cluster).await?.cluster_id, access.unwrap_or_default());
                let request = CreateKubeconfigRequest { cluster_id, access, ttl_seconds: ttl };
                deliver(session, &session.send(&request).await?, file)
            }
            Self::Scale(scale) => scale.run(session).await,
            Self::Replace { cluster, node, drain: Drain { seconds, force, wait } } => {
                let Cluster { cluster_id, nodes, .. } = find(cluster).await?;
                let node: &Node = pick(&nodes, &node)?;
                session.confirm(
                    Risk::Loss,
                    &format!("Replace {}, and erase its disks?", node.title()),
                )?;
                let node_id = node.node_id.clone();
                let request =
                    ReplaceMemberRequest { cluster_id, node_id, drain_seconds: seconds, force };
                wait.on(session, session.send(&request).await?, changed).await
            }
            Self::Upgrade { cluster, to, drain: Drain { seconds, force, wait } } => {
                let cluster = find(cluster).await?;
                let question = format!("Drain each node of {}, and upgrade it?", cluster.title());
                session.confirm(Risk::Loss, &question)?;
                let request = UpgradeClusterRequest {
                    cluster_id: cluster.cluster_id,
                    kubernetes_version: to,
                    drain_seconds: seconds,
                    force,
                    ..Default::default()
                };
                wait.on(session, session.send(&request).await?, changed).await
            }
            Self::Delete { cluster, drain, wait } => {
                let cluster = find(cluster).await?;
                let nodes = counted(cluster.nodes.len(), "node");
                session.confirm(
                    Risk::Loss,
                    &format!("Delete {}, and erase {nodes}?", cluster.title()),
                )?;
                let request =
                    DeleteClusterRequest { cluster_id: cluster.cluster_id, drain_seconds: drain };
                wait.on(session, session.send(&request).await?, deleted).await
            }
        }
    }
}

impl Scale {
    async fn run(self, session: &Session) -> Result<()> {
        let cluster = Cluster::find(session, &self.cluster).await?;
        let pool = cluster.pools.iter().find(|it| Some(&it.name) == self.pool.as_ref());
        if let Some(name) = self.pool.as_ref().filter(|_| pool.is_none()) {
            let pools = some_of(&Vec::from_iter(cluster.pools.iter().map(|it| it.name.as_str())));
            let cause = format!("{} has no pool {name:?}", cluster.title());
            bail!(Exit::NotFound.because(cause).next(format!("use {pools}")));
        }
        let (flavor, before) = pool
            .map_or((&cluster.flavor, cluster.worker_count), |it| (&it.flavor, it.worker_count));
        output::note(format!("From {} to {}.", counted(before as usize, "worker"), self.workers));
        let mut basket = Basket::default();
        basket.nodes(flavor, self.workers.saturating_sub(before));
        if !self.quote.accepted(session, &cluster.tenant_id, &basket).await? {
            return Ok(());
        }
        if self.workers < before {
            let fewer = counted((before - self.workers) as usize, "worker");
            session.confirm(
                Risk::Loss,
                &format!("Remove and erase {fewer} of {}?", cluster.title()),
            )?;
        }
        let request = ScaleClusterRequest {
            cluster_id: cluster.cluster_id,
            worker_count: Some(self.workers.into()),
            pool: self.pool.unwrap_or_default(),
            drain_seconds: self.drain.seconds,
            force: self.drain.force,
            ..Default::default()
        };
        self.drain.wait.on(session, session.send(&request).await?, changed).await
    }
}

fn deliver(session: &Session, granted: &Kubeconfig, file: Option<PathBuf>) -> Result<()> {
    let json = output::json(granted)?;
    match file {
        Some(file) => {
            pki::files::write_private(&file, &granted.kubeconfig)?;
            let end = json["expires_at"].as_str().unwrap_or_default();
            output::note(format!("Wrote {}. It works until {end}.", file.display()));
            Ok(())
        }
        None if session.format == Format::Json => session.format.document(&json),
        None => output::print(&inert(&granted.kubeconfig)),
    }
}

pub fn running(cluster: &Cluster) -> Outcome {
    match cluster.state() {
        ClusterState::Pending | ClusterState::Provisioning | ClusterState::Scaling => {
            Outcome::Pending
        }
        ClusterState::Active => Outcome::Reached,
        ClusterState::Degraded => Outcome::missed("it runs, but is degraded", &cluster.reason),
        ClusterState::Failed => Outcome::missed("it failed", &cluster.reason),
        _ => Outcome::missed("it was deleted", &cluster.reason),
    }
}

pub fn changed(cluster: &Cluster) -> Outcome {
    match running(cluster) {
        Outcome::Reached => Outcome::unless(&cluster.operation_error),
        other => other,
    }
}

pub fn deleted(cluster: &Cluster) -> Outcome {
    Outcome::once(cluster.has_ended())
}

impl Resource for Cluster {
    const NOUN: &str = "cluster";
    const LIST: &str = "cluster list";
    const COLUMNS: &[Column<'static>] = &[
        Column::id("ID", "cluster_id"),
        Column::text("NAME", "cluster_name"),
        Column::text("TENANT", "tenant_id"),
        Column::text("PROJECT", "project_id"),
        Column::text("KIND", "kind"),
        Column::word("STATE", "state"),
        Column::number("WORKERS", "worker_count"),
        Column::number("GPUS", "gpus_total"),
        Column::text("VERSION", "kubernetes_version"),
        Column::age("AGE", "created_at"),
        Column::text("REASON", "reason"),
    ];
    const OMITTED: &[&str] = &["version", "nodes", "members.labels", "members.kubelet_version"];

    fn id(&self) -> &str {
        &self.cluster_id
    }

    fn home(&self) -> (&str, &str) {
        (&self.tenant_id, &self.project_id)
    }

    fn name(&self) -> &str {
        &self.cluster_name
    }

    fn has_ended(&self) -> bool {
        matches!(self.state(), ClusterState::Released | ClusterState::Failed)
    }

    async fn list(session: &Session) -> Result<Vec<Self>> {
        let (tenant_id, project_id) = session.scope().await?;
        Ok(session
            .api
            .all(ListClustersRequest { tenant_id, project_id, ..Default::default() })
            .await?)
    }

    async fn get(session: &Session, cluster_id: String) -> Result<Self> {
        Ok(session.api.call(&GetClusterRequest { cluster_id }).await?)
    }
}
