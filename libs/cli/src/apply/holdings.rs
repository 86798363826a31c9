//! What the project has now, and what the site offers.

use anyhow::Result;
use proto::{
    baremetal::v1::{Flavor, Image, ListFlavorsRequest, ListNodesRequest, Node},
    network::v1::{ListNetworksRequest, Network},
    orchestrator::v1::{Cluster, ListClustersRequest},
    storage::v1::{ListVolumesRequest, Volume},
};

use super::file::{File, Wanted};
use crate::{
    commands::node::images,
    resource::Resource,
    session::{Session, permitted},
};

pub struct Holdings {
    pub tenant_id: String,
    pub project_id: String,
    pub flavors: Vec<Flavor>,
    pub images: Vec<Image>,
    pub networks: Vec<Network>,
    pub volumes: Vec<Volume>,
    /// With those that have ended, and without those of clusters.
    pub nodes: Vec<Node>,
    /// With those that have ended.
    pub clusters: Vec<Cluster>,
}

impl Holdings {
    pub async fn read(session: &Session, file: &File, prune: bool) -> Result<Self> {
        let (api, owner) = (&session.api, session.owner().await?);
        let Wanted { networks, volumes, nodes, clusters, .. } = &file.wanted;
        let has_compute = !nodes.is_empty() || !clusters.is_empty();
        let mut named =
            nodes.iter().map(|it| &it.network).chain(clusters.iter().map(|it| &it.network));
        let has_networks = !networks.is_empty() || named.any(Option::is_some);

        let tenant_id = owner.0.clone();
        let request = ListNetworksRequest { tenant_id, ..Default::default() };
        let mut networks = needed(has_networks, api.all(request).await)?;
        networks.retain(|it| !it.has_ended());
        networks.retain(|it| it.project_id.is_empty() || it.project_id == owner.1);

        let (tenant_id, project_id) = owner.clone();
        let request = ListVolumesRequest { tenant_id, project_id, ..Default::default() };
        let mut volumes = needed(prune || !volumes.is_empty(), api.all(request).await)?;
        volumes.retain(|it| it.project_id == owner.1 && !it.has_ended());

        let (tenant_id, project_id) = owner.clone();
        let request = ListNodesRequest { tenant_id, project_id, ..Default::default() };
        let mut nodes = needed(prune || !nodes.is_empty(), api.all(request).await)?;
        nodes.retain(|it| it.cluster_id.is_empty());

        let (tenant_id, project_id) = owner.clone();
        let request = ListClustersRequest { tenant_id, project_id, ..Default::default() };
        let clusters = needed(prune || !clusters.is_empty(), api.all(request).await)?;

        let flavors = needed(has_compute, api.all(ListFlavorsRequest::default()).await)?;
        let images = needed(has_compute, images(session).await)?;
        let (tenant_id, project_id) = owner;
        Ok(Self { tenant_id, project_id, flavors, images, networks, volumes, nodes, clusters })
    }
}

/// A service account need not be allowed to list the kinds of thing that its file lacks.
fn needed<T>(is_needed: bool, listed: client::Result<Vec<T>>) -> Result<Vec<T>> {
    if is_needed { Ok(listed?) } else { Ok(permitted(listed)?.unwrap_or_default()) }
}
