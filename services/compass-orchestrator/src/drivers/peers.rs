//! The services that compass-orchestrator calls.

use std::collections::BTreeMap;

use domain::{
    ClusterId, Error, NetworkId, NodeId, Owner, Result, Service, TenantId, parse_optional,
};
use mesh::{Channel, Mesh, retry::Policy};
use proto::{
    baremetal::v1::{
        self as baremetal, ClusterOrder, ClusterOrderPart, Node,
        cluster_node_service_client::ClusterNodeServiceClient,
    },
    metering::v1::{
        self as metering, budget_service_client::BudgetServiceClient,
        quota_service_client::QuotaServiceClient,
    },
    network::v1::{self as network, network_service_client::NetworkServiceClient},
    site::v1::{
        IssueClusterCertificateRequest, certificate_service_client::CertificateServiceClient,
    },
    storage::v1::{ListMountsRequest, Mount, storage_service_client::StorageServiceClient},
};

use crate::model::{Cluster, Proposal};

/// Room for the largest cluster's nodes, each with all its labels.
const MAX_REPLY: usize = 16 << 20;

pub struct Peers {
    nodes: ClusterNodeServiceClient<Channel>,
    network: NetworkServiceClient<Channel>,
    storage: StorageServiceClient<Channel>,
    metering: Channel,
    certificates: CertificateServiceClient<Channel>,
}

impl Peers {
    pub fn new(mesh: &Mesh) -> anyhow::Result<Self> {
        Ok(Self {
            nodes: ClusterNodeServiceClient::new(mesh.channel(Service::BaremetalManager)?)
                .max_decoding_message_size(MAX_REPLY),
            network: NetworkServiceClient::new(mesh.channel(Service::NetworkManager)?),
            storage: StorageServiceClient::new(mesh.channel(Service::StoragePlugin)?),
            metering: mesh.channel(Service::OrbiterMetering)?,
            certificates: CertificateServiceClient::new(mesh.channel(Service::SiteManager)?),
        })
    }

    pub(super) fn baremetal(&self) -> ClusterNodeServiceClient<Channel> {
        self.nodes.clone()
    }

    pub async fn check_order(
        &self,
        order: ClusterOrder,
    ) -> Result<baremetal::CheckClusterOrderResponse> {
        let request = baremetal::CheckClusterOrderRequest { order: Some(order) };
        Ok(self.baremetal().check_cluster_order(request).await?.into_inner())
    }

    /// Leases the nodes that the cluster's proposal adds, if there are any.
    pub async fn order_recruits(&self, cluster: &Cluster) -> Result<()> {
        let (Some(Proposal { order_id, roster, .. }), recruits @ [_, ..]) =
            (&cluster.proposal, &*cluster.recruits())
        else {
            return Ok(());
        };
        let (blueprint, mut parts) = (cluster.blueprint()?, BTreeMap::new());
        for member in recruits {
            let flavor =
                roster.pool_of(member).map_or(&blueprint.control_plane_flavor, |pool| &pool.flavor);
            let part = || ClusterOrderPart {
                field: "flavor".into(),
                flavor: flavor.name.to_string(),
                node_ids: Vec::new(),
                spread: !member.is_worker(),
            };
            // Workers first, since they need machines side by side and the control plane does not.
            parts
                .entry((!member.is_worker(), &member.pool))
                .or_insert_with(part)
                .node_ids
                .push(member.node_id.to_string());
        }
        let order = ClusterOrder {
            order_id: order_id.to_string(),
            cluster_id: cluster.id.to_string(),
            tenant_id: cluster.owner.tenant_id.to_string(),
            project_id: cluster.owner.project_id.to_string(),
            network_id: blueprint.network_id.to_string(),
            os_image: blueprint.os_image.clone(),
            ssh_keys: blueprint.ssh_keys.clone(),
            labels: cluster.labels.clone(),
            parts: parts.into_values().collect(),
        };
        Ok(self
            .baremetal()
            .place_cluster_order(baremetal::PlaceClusterOrderRequest { order: Some(order) })
            .await
            .map(drop)?)
    }

    /// Whether the proposal's order was accepted. If not, it never will be.
    pub async fn settle(
        &self,
        Owner { tenant_id, project_id }: &Owner,
        proposal: &Proposal,
    ) -> Result<bool> {
        let request = baremetal::SettleClusterOrderRequest {
            order_id: proposal.order_id.to_string(),
            tenant_id: tenant_id.to_string(),
            project_id: project_id.to_string(),
        };
        Ok(self.baremetal().settle_cluster_order(request).await?.into_inner().accepted)
    }

    pub async fn leases(
        &self,
        id: &ClusterId,
        nodes: impl Iterator<Item = &NodeId>,
    ) -> Result<Vec<Node>> {
        let request = baremetal::GetClusterNodesRequest {
            cluster_id: id.to_string(),
            node_ids: nodes.map(NodeId::to_string).collect(),
        };
        if request.node_ids.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.baremetal().get_cluster_nodes(request).await?.into_inner().nodes)
    }

    /// Gives them as they then are.
    pub async fn release(&self, id: &ClusterId, nodes: Vec<String>) -> Result<Vec<Node>> {
        if nodes.is_empty() {
            return Ok(Vec::new());
        }
        let request =
            baremetal::ReleaseClusterNodesRequest { cluster_id: id.to_string(), node_ids: nodes };
        Ok(self.baremetal().release_cluster_nodes(request).await?.into_inner().nodes)
    }

    /// Releases a node, and gives the one that takes its place if a machine was free.
    pub async fn exchange(&self, id: &ClusterId, node_id: &NodeId) -> Result<Option<NodeId>> {
        let request = baremetal::ExchangeClusterNodeRequest {
            cluster_id: id.to_string(),
            node_id: node_id.to_string(),
        };
        parse_optional(
            "node_id",
            &self.baremetal().exchange_cluster_node(request).await?.get_ref().node_id,
        )
    }

    pub async fn claim_repair(&self, id: &ClusterId, node_id: &NodeId) -> Result<bool> {
        let request = baremetal::ClaimRepairRequest {
            cluster_id: id.to_string(),
            node_id: node_id.to_string(),
        };
        Ok(self.baremetal().claim_repair(request).await?.get_ref().granted)
    }

    /// The tenant's default network, unless another of its own is named.
    pub async fn network(&self, owner: &Owner, network_id: &str) -> Result<network::Network> {
        let (tenant_id, project_id) = (owner.tenant_id.to_string(), owner.project_id.to_string());
        let request =
            network::ResolveNetworkRequest { tenant_id, project_id, network_id: network_id.into() };
        Ok(self.network.clone().resolve_network(request).await?.into_inner())
    }

    pub async fn hold_address(
        &self,
        cluster: &Cluster,
        network_id: &NetworkId,
    ) -> Result<network::VirtualAddress> {
        let request = network::HoldVirtualAddressRequest {
            tenant_id: cluster.owner.tenant_id.to_string(),
            network_id: network_id.to_string(),
            cluster_id: cluster.id.to_string(),
        };
        Ok(self.network.clone().hold_virtual_address(request).await?.into_inner())
    }

    pub async fn free_address(&self, id: &ClusterId, network_id: &NetworkId) -> Result<()> {
        let request = network::FreeVirtualAddressRequest {
            network_id: network_id.to_string(),
            cluster_id: id.to_string(),
        };
        Ok(self.network.clone().free_virtual_address(request).await.map(drop)?)
    }

    pub async fn mounts(&self, Owner { tenant_id, project_id }: &Owner) -> Result<Vec<Mount>> {
        let request = ListMountsRequest {
            tenant_id: tenant_id.to_string(),
            project_id: project_id.to_string(),
        };
        Ok(self.storage.clone().list_mounts(request).await?.into_inner().mounts)
    }

    pub async fn reserve_quota(&self, cluster: &Cluster) -> Result<()> {
        let request = metering::ReserveClusterRequest {
            cluster_id: cluster.id.to_string(),
            tenant_id: cluster.owner.tenant_id.to_string(),
            project_id: cluster.owner.project_id.to_string(),
        };
        let reserve = || async {
            self.quota().reserve_cluster(request.clone()).await.map(drop).map_err(Error::from)
        };
        Policy::QUOTA_CHECK.retrying(reserve).await
    }

    pub async fn return_quota(&self, cluster: &Cluster) -> Result<()> {
        let request = metering::ReturnClusterRequest {
            cluster_id: cluster.id.to_string(),
            tenant_id: cluster.owner.tenant_id.to_string(),
        };
        Ok(self.quota().return_cluster(request).await.map(drop)?)
    }

    /// Which of a tenant's projects have outlasted their money.
    pub async fn overdue(&self, tenant_id: &TenantId) -> Result<Vec<metering::Overdue>> {
        let request = metering::ListOverdueRequest { tenant_id: tenant_id.to_string() };
        Ok(BudgetServiceClient::new(self.metering.clone())
            .list_overdue(request)
            .await?
            .into_inner()
            .items)
    }

    pub async fn certify(&self, id: &ClusterId, signing_request: String) -> Result<String> {
        let request =
            IssueClusterCertificateRequest { cluster_id: id.to_string(), signing_request };
        Ok(self.certificates.clone().issue_cluster_certificate(request).await?.into_inner().chain)
    }

    fn quota(&self) -> QuotaServiceClient<Channel> {
        QuotaServiceClient::new(self.metering.clone())
    }
}
