//! The changes that a plan can hold, and carrying them out.

use std::mem::take;

use anyhow::{Context, Result};
use proto::{
    baremetal::v1::{AllocateRequest, AllocateResponse, Node, ReleaseNodeRequest},
    network::v1::{CreateVpcRequest, Network},
    orchestrator::v1::*,
    storage::v1::*,
};
use tokio::time::Instant;

use super::{
    file::File,
    plan::{Plan, Step, idempotency_key},
};
use crate::{
    commands::{cluster, network, node, storage},
    progress::{Outcome, follow},
    resource::Resource,
    session::Session,
};

pub enum Action {
    CreateNetwork(CreateVpcRequest),
    CreateVolume(CreateVolumeRequest),
    RestoreVolume(RestoreVolumeRequest),
    ResizeVolume(ResizeVolumeRequest),
    DeleteVolume(DeleteVolumeRequest),
    OrderNodes { request: AllocateRequest, place: Place, key: String },
    ReleaseNodes(Vec<String>),
    CreateCluster { request: CreateClusterRequest, place: Place, key: String },
    ScaleCluster { request: ScaleClusterRequest, is_down: bool },
    UpgradeCluster(UpgradeClusterRequest),
    DeleteCluster(DeleteClusterRequest),
}

/// The network that nodes go into.
pub enum Place {
    Default,
    Existing(String),
    /// By its VPC's id, since it has none of its own until the plan has made it.
    New(String),
}

/// Each is awaited before the next begins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// First, since it frees quota, machines and names.
    Removal,
    Foundation,
    Compute,
    Upgrade,
}

/// What is to be awaited.
#[derive(Default)]
pub struct Underway {
    pub leaving_nodes: Vec<Node>,
    pub leaving_clusters: Vec<Cluster>,
    pub networks: Vec<Network>,
    pub volumes: Vec<Volume>,
    pub nodes: Vec<Node>,
    pub clusters: Vec<Cluster>,
    changing_clusters: Vec<Cluster>,
}

struct Run<'a> {
    session: &'a Session,
    deadline: Option<Instant>,
    underway: Underway,
}

impl Action {
    /// Its verb, and the kind of thing that it acts on.
    pub fn words(&self) -> (&'static str, &'static str) {
        match self {
            Self::CreateNetwork(_) => ("create", "network"),
            Self::CreateVolume(_) => ("create", "volume"),
            Self::RestoreVolume(_) => ("restore", "volume"),
            Self::ResizeVolume(_) => ("resize", "volume"),
            Self::DeleteVolume(_) => ("delete", "volume"),
            Self::OrderNodes { .. } => ("order", "nodes"),
            Self::ReleaseNodes(_) => ("release", "nodes"),
            Self::CreateCluster { .. } => ("create", "cluster"),
            Self::ScaleCluster { .. } => ("scale", "cluster"),
            Self::UpgradeCluster(_) => ("upgrade", "cluster"),
            Self::DeleteCluster(_) => ("delete", "cluster"),
        }
    }

    pub fn stage(&self) -> Stage {
        match self {
            Self::DeleteVolume(_)
            | Self::ReleaseNodes(_)
            | Self::DeleteCluster(_)
            | Self::ScaleCluster { is_down: true, .. } => Stage::Removal,
            Self::CreateNetwork(_)
            | Self::CreateVolume(_)
            | Self::RestoreVolume(_)
            | Self::ResizeVolume(_) => Stage::Foundation,
            Self::OrderNodes { .. } | Self::CreateCluster { .. } | Self::ScaleCluster { .. } => {
                Stage::Compute
            }
            Self::UpgradeCluster(_) => Stage::Upgrade,
        }
    }

    /// Data, or running work.
    pub fn destroys(&self) -> bool {
        matches!(self.stage(), Stage::Removal | Stage::Upgrade)
    }
}

pub async fn carry_out(
    session: &Session,
    file: &File,
    plan: Plan,
    deadline: Option<Instant>,
) -> Result<()> {
    let mut run = Run { session, deadline, underway: plan.underway };
    let mut steps = plan.steps.into_iter().peekable();
    for stage in [Stage::Removal, Stage::Foundation, Stage::Compute, Stage::Upgrade] {
        while let Some(Step { action, name, at, .. }) =
            steps.next_if(|it| it.action.stage() == stage)
        {
            let (verb, kind) = action.words();
            let place = at.map(|at| format!("{}: ", file.place(at))).unwrap_or_default();
            run.take(action)
                .await
                .with_context(|| format!("{place}cannot {verb} the {kind} {name}"))?;
        }
        run.settle(stage).await?;
    }
    Ok(())
}

impl Run<'_> {
    async fn take(&mut self, action: Action) -> Result<()> {
        let session = self.session;
        match action {
            Action::CreateNetwork(it) => self.underway.networks.push(session.send(&it).await?),
            Action::CreateVolume(it) => self.expect_volume(create_volume(session, &it).await?),
            Action::RestoreVolume(it) => self.expect_volume(session.send(&it).await?),
            Action::ResizeVolume(it) => self.expect_volume(session.send(&it).await?),
            Action::DeleteVolume(it) => drop(session.send::<Volume>(&it).await?),
            Action::OrderNodes { request, place, key } => {
                let request = AllocateRequest { network_id: self.network_id(place)?, ..request };
                let order: AllocateResponse = session.send_once(&key, &request).await?.body;
                self.underway.nodes.extend(order.nodes);
            }
            Action::ReleaseNodes(ids) => {
                for node_id in ids {
                    let request = ReleaseNodeRequest { node_id, ..Default::default() };
                    self.underway.leaving_nodes.push(session.send(&request).await?);
                }
            }
            Action::CreateCluster { request, place, key } => {
                let request =
                    CreateClusterRequest { network_id: self.network_id(place)?, ..request };
                self.underway.clusters.push(session.send_once(&key, &request).await?.body);
            }
            Action::ScaleCluster { request, .. } => {
                self.change(&request.cluster_id, &request).await?
            }
            Action::UpgradeCluster(request) => self.change(&request.cluster_id, &request).await?,
            Action::DeleteCluster(it) => {
                self.underway.leaving_clusters.push(session.send(&it).await?)
            }
        }
        Ok(())
    }

    fn expect_volume(&mut self, volume: Volume) {
        self.underway.volumes.retain(|it| it.id() != volume.id());
        self.underway.volumes.push(volume);
    }

    /// A cluster takes a change only once it has finished the one before.
    async fn change(&mut self, cluster_id: &str, request: &impl prost::Name) -> Result<()> {
        let mut busy =
            Vec::from_iter(self.underway.clusters.extract_if(.., |it| it.id() == cluster_id));
        let settled =
            |it: &Cluster| Outcome::once(!matches!(cluster::running(it), Outcome::Pending));
        follow(self.session, &mut busy, settled, self.deadline).await?;
        self.underway.changing_clusters.push(self.session.send(request).await?);
        Ok(())
    }

    fn network_id(&self, place: Place) -> Result<String> {
        match place {
            Place::Default => Ok(String::new()),
            Place::Existing(id) => Ok(id),
            Place::New(vpc_id) => {
                let made = self.underway.networks.iter().find(|it| it.vpc_id == vpc_id);
                Ok(made.context("its network was not made")?.network_id.clone())
            }
        }
    }

    async fn settle(&mut self, stage: Stage) -> Result<()> {
        let Self { session, deadline, underway } = self;
        match stage {
            Stage::Removal => {
                follow(session, &mut underway.leaving_nodes, node::released, *deadline).await?;
                follow(session, &mut underway.leaving_clusters, cluster::deleted, *deadline)
                    .await?;
            }
            Stage::Foundation => {
                follow(session, &mut underway.networks, network::ready, *deadline).await?;
                follow(session, &mut underway.volumes, storage::ready, *deadline).await?;
            }
            Stage::Compute => {
                follow(session, &mut underway.nodes, node::active, *deadline).await?;
                follow(session, &mut take(&mut underway.clusters), cluster::running, *deadline)
                    .await?;
            }
            Stage::Upgrade => {}
        }
        follow(session, &mut take(&mut underway.changing_clusters), cluster::changed, *deadline)
            .await
    }
}

/// No list has the destroyed volumes of this name. Each shows up as the answer to a key instead.
async fn create_volume(session: &Session, request: &CreateVolumeRequest) -> Result<Volume> {
    let mut destroyed = Vec::new();
    loop {
        let key = idempotency_key(request, &Vec::from_iter(&destroyed));
        let reply = session.send_once::<Volume>(&key, request).await?;
        if !reply.replayed {
            return Ok(reply.body);
        }
        match Volume::get(session, reply.body.volume_id).await? {
            earlier if earlier.has_ended() => destroyed.push(earlier),
            earlier => return Ok(earlier),
        }
    }
}
