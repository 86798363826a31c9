//! The services that baremetal-manager calls.

use std::sync::Arc;

use domain::{NetworkId, NodeId, Owner, Result, Service, TenantId, parse};
use mesh::{
    Channel, Mesh,
    retry::{Breaker, Policy},
};
use proto::{
    metering::v1::{
        CancelReservationRequest, Estimate, ListOverdueRequest, Overdue, QuoteNodesRequest,
        ReserveRequest, ReturnQuotaRequest, budget_service_client::BudgetServiceClient,
        quota_service_client::QuotaServiceClient, rate_service_client::RateServiceClient,
    },
    network::v1::{
        PlaceMachineRequest, PlaceMachineResponse, Placement, ResolveNetworkRequest,
        network_service_client::NetworkServiceClient,
    },
    site::v1::{IssueNodeCertificateRequest, certificate_service_client::CertificateServiceClient},
    storage::v1::{
        ListMountsRequest, MapMachineRequest, MapMachineResponse, Mount,
        storage_service_client::StorageServiceClient,
    },
};

use crate::model::{Attachment, Hold, Machine, Node, Order};

#[derive(Clone)]
pub struct Peers {
    network: NetworkServiceClient<Channel>,
    storage: StorageServiceClient<Channel>,
    metering: Channel,
    certificates: CertificateServiceClient<Channel>,
    quota_check: Arc<Breaker>,
}

/// How far the devices have come with what was asked.
pub enum Settling<T> {
    Settled(T),
    Waiting(String),
    /// Waiting, on something that is wrong with this machine.
    Obstructed(String),
}

impl Peers {
    pub fn new(mesh: &Mesh) -> anyhow::Result<Self> {
        Ok(Self {
            network: NetworkServiceClient::new(mesh.channel(Service::NetworkManager)?),
            storage: StorageServiceClient::new(mesh.channel(Service::StoragePlugin)?),
            metering: mesh.channel(Service::OrbiterMetering)?,
            certificates: CertificateServiceClient::new(mesh.channel(Service::SiteManager)?),
            quota_check: Arc::new(Breaker::new("the quota service", Policy::QUOTA_CHECK)),
        })
    }

    /// The tenant's default network, unless another of its own is named.
    pub async fn network(&self, owner: &Owner, id: Option<&NetworkId>) -> Result<NetworkId> {
        let request = ResolveNetworkRequest {
            tenant_id: owner.tenant_id.to_string(),
            project_id: owner.project_id.to_string(),
            network_id: id.map(NetworkId::to_string).unwrap_or_default(),
        };
        let network = self.network.clone().resolve_network(request).await?.into_inner();
        parse("network_id", &network.network_id)
    }

    pub async fn reserve(&self, request: &ReserveRequest) -> Result<()> {
        let reserve = || async { Ok(self.quota().reserve(request.clone()).await.map(drop)?) };
        self.quota_check.retrying(reserve).await
    }

    pub async fn cancel_reservation(&self, order: &Order) -> Result<()> {
        let request = CancelReservationRequest {
            order_id: order.id.to_string(),
            tenant_id: order.owner.tenant_id.to_string(),
        };
        Ok(self.quota().cancel_reservation(request).await.map(drop)?)
    }

    pub async fn return_quota(&self, node: &Node) -> Result<()> {
        let Some(share) = &node.share else { return Ok(()) };
        let request = ReturnQuotaRequest {
            node_id: share.to_string(),
            tenant_id: node.owner.tenant_id.to_string(),
        };
        Ok(self.quota().return_quota(request).await.map(drop)?)
    }

    pub async fn quote(&self, request: QuoteNodesRequest) -> Result<Estimate> {
        Ok(RateServiceClient::new(self.metering.clone()).quote_nodes(request).await?.into_inner())
    }

    /// Which of a tenant's nodes have outlasted its money.
    pub async fn overdue(&self, tenant_id: &TenantId) -> Result<Vec<Overdue>> {
        let request = ListOverdueRequest { tenant_id: tenant_id.to_string() };
        Ok(BudgetServiceClient::new(self.metering.clone())
            .list_overdue(request)
            .await?
            .into_inner()
            .items)
    }

    fn quota(&self) -> QuotaServiceClient<Channel> {
        QuotaServiceClient::new(self.metering.clone())
    }

    pub async fn certify(&self, node_id: &NodeId, signing_request: String) -> Result<String> {
        let request = IssueNodeCertificateRequest { node_id: node_id.to_string(), signing_request };
        Ok(self.certificates.clone().issue_node_certificate(request).await?.into_inner().chain)
    }

    /// Readies the machine for deployment, and sets its address aside.
    pub async fn stage(&self, node: &Node) -> Result<Settling<Attachment>> {
        let placed = self.place(&node.hold, Placement::Staged, Some(node)).await?;
        let PlaceMachineResponse { settled, waiting_for, address, gateway, vlan, .. } = placed;
        Ok(if settled {
            Settling::Settled(Attachment { address, gateway, vlan })
        } else {
            Settling::Waiting(waiting_for)
        })
    }

    /// Puts the machine into its tenant's VLANs, PKey and nodemap. Returns the layers in force.
    pub async fn join(&self, node: &Node) -> Result<Settling<Vec<i32>>> {
        self.rewire(&node.hold, Placement::Joined, Some(node)).await
    }

    /// Takes the machine out of every tenant's VLANs, PKey and nodemap.
    pub async fn park(&self, machine: &Machine) -> Result<Settling<Vec<i32>>> {
        let hold = Hold { generation: machine.generation, ..machine.next_hold() };
        // Parking frees the node's address, and whoever got it next would inherit its exports.
        for at_once in [true, false] {
            let mapped = self.map(&hold, None, at_once).await?;
            if !mapped.address_exported {
                return self.rewire(&hold, Placement::Parked, None).await;
            }
        }
        Ok(Settling::Waiting("the node's address to leave the NFS gateway's exports".into()))
    }

    async fn rewire(
        &self,
        hold: &Hold,
        placement: Placement,
        node: Option<&Node>,
    ) -> Result<Settling<Vec<i32>>> {
        // Both are asked even if one fails, so that a device that is down holds up no other.
        let (placed, mapped) =
            tokio::join!(self.place(hold, placement, node), self.map(hold, node, false));
        let (placed, mapped) = (placed?, mapped?);
        Ok(match (placed.settled, mapped.settled) {
            (true, true) => Settling::Settled([placed.isolation, mapped.isolation].concat()),
            (false, _) if placed.machine_at_fault => Settling::Obstructed(placed.waiting_for),
            (false, _) => Settling::Waiting(placed.waiting_for),
            (true, false) => Settling::Waiting(mapped.waiting_for),
        })
    }

    async fn place(
        &self,
        hold: &Hold,
        placement: Placement,
        node: Option<&Node>,
    ) -> Result<PlaceMachineResponse> {
        let request = PlaceMachineRequest {
            machine_id: hold.machine_id.to_string(),
            generation: hold.generation,
            placement: placement.into(),
            ports: hold.cabling.switch_ports(),
            ib_guids: hold.cabling.guids(),
            tenant_id: node.map(|node| node.owner.tenant_id.to_string()).unwrap_or_default(),
            network_id: node.map(|node| node.network_id.to_string()).unwrap_or_default(),
            project_id: node.map(|node| node.owner.project_id.to_string()).unwrap_or_default(),
        };
        Ok(self.network.clone().place_machine(request).await?.into_inner())
    }

    async fn map(
        &self,
        hold: &Hold,
        node: Option<&Node>,
        at_once: bool,
    ) -> Result<MapMachineResponse> {
        let address = node.and_then(|node| node.attachment.as_ref()?.ip());
        let request = MapMachineRequest {
            machine_id: hold.machine_id.to_string(),
            generation: hold.generation,
            ib_address: hold.cabling.address(),
            tenant_id: node.map(|node| node.owner.tenant_id.to_string()).unwrap_or_default(),
            project_id: node.map(|node| node.owner.project_id.to_string()).unwrap_or_default(),
            worker_address: address.map(|it| it.to_string()).unwrap_or_default(),
            at_once,
        };
        Ok(self.storage.clone().map_machine(request).await?.into_inner())
    }

    /// What a project's nodes are entitled to.
    pub async fn mounts(&self, Owner { tenant_id, project_id }: &Owner) -> Result<Vec<Mount>> {
        let (tenant_id, project_id) = (tenant_id.to_string(), project_id.to_string());
        let request = ListMountsRequest { tenant_id, project_id };
        Ok(self.storage.clone().list_mounts(request).await?.into_inner().mounts)
    }
}
