//! The certificates that a connection can show.

use base64::{Engine, engine::general_purpose::STANDARD};
use domain::Service;
use proto::orchestrator::v1::{
    EnrollClusterRequest, cluster_agent_service_client::ClusterAgentServiceClient,
};
use serde_json::{Value, json};

use super::{things::Kind, wire::Listener, world::World};
use crate::{
    harness::text,
    sites::suite::client::{Applicant, Holder},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Service(Service),
    Portal,
    /// What any tenant can read off one of its machines.
    Node,
    /// The same, off one of its clusters.
    Cluster,
    Site,
    /// An outside program other than the portal.
    Client,
    Anonymous,
}

/// The certificates of [`Peer::OUTSIDERS`], which lie in no file of ours.
#[derive(Default)]
pub struct Outsiders {
    pub site_id: String,
    holders: Vec<(Peer, Holder)>,
}

impl Outsiders {
    pub async fn of(world: &World) -> Self {
        let machine = json!({"machine_id": world.victim[Kind::Machine]});
        let node = Holder::on_the_machine(&world.stack, &machine).await;
        let (site_id, site) = world.sites.member().await;
        let client = Holder::issued_by_hand(&world.stack, "outsider").await;
        Self {
            site_id,
            holders: Peer::OUTSIDERS
                .into_iter()
                .zip([node, cluster_agent(world).await, site, client])
                .collect(),
        }
    }
}

/// Enrols with the token of a manifest.
async fn cluster_agent(world: &World) -> Holder {
    let manifest: Value =
        text(&world.adopt_cluster(&world.victim).await["agent_manifest"]).parse().unwrap();
    let file = manifest["items"]
        .as_array()
        .unwrap()
        .iter()
        .find_map(|it| it["data"]["bootstrap.json"].as_str());
    let bootstrap: Value =
        serde_json::from_slice(&STANDARD.decode(file.unwrap()).unwrap()).unwrap();
    let ([cluster_id, token], Applicant { key, csr }) =
        (["cluster_id", "token"].map(|it| text(&bootstrap[it]).into()), Applicant::new());
    let mut client = ClusterAgentServiceClient::new(
        world.dial(None, Listener::Agents(Service::CompassOrchestrator)),
    );
    let enrolled = client
        .enroll_cluster(EnrollClusterRequest { cluster_id, token, signing_request: csr })
        .await;
    Holder { chain: enrolled.unwrap().into_inner().certificate, key }
}

impl Peer {
    pub const EDGE: Self = Self::Service(Service::Edge);
    /// Our CA certifies them, and people whom we do not trust hold their keys.
    pub const OUTSIDERS: [Self; 4] = [Self::Node, Self::Cluster, Self::Site, Self::Client];

    pub fn all() -> impl Iterator<Item = Self> {
        let services = Service::ALL.iter().copied().map(Self::Service);
        services.chain([Self::Portal]).chain(Self::OUTSIDERS).chain([Self::Anonymous])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Service(service) => service.name(),
            Self::Portal => "portal",
            Self::Node => "node",
            Self::Cluster => "cluster",
            Self::Site => "site",
            Self::Client => "client",
            Self::Anonymous => "none",
        }
    }

    pub fn holder(self, world: &World) -> Option<Holder> {
        match self {
            Self::Service(_) | Self::Portal => Some(Holder::stored(&world.stack, self.name())),
            Self::Node | Self::Cluster | Self::Site | Self::Client => {
                let found = world.outsiders.holders.iter().find(|(peer, _)| *peer == self);
                Some(found.unwrap().1.clone())
            }
            Self::Anonymous => None,
        }
    }
}
