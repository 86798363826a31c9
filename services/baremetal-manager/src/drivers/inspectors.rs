//! The services that read the walls back from their devices.

use domain::{Result, Service, TenantId};
use mesh::{Channel, Mesh};
use proto::{
    common::v1::{Inspection, SiteCheck},
    network::v1::{
        CheckNetworksRequest, InspectNetworksRequest,
        network_inspection_service_client::NetworkInspectionServiceClient,
    },
    storage::v1::{
        CheckStorageRequest, InspectStorageRequest,
        storage_inspection_service_client::StorageInspectionServiceClient,
    },
};

/// A node takes about 2 KiB of an inspection, and a tenant may have all of a site's.
const MAX_INSPECTION: usize = 64 << 20;

#[derive(Clone)]
pub struct Inspectors {
    network: NetworkInspectionServiceClient<Channel>,
    storage: StorageInspectionServiceClient<Channel>,
}

impl Inspectors {
    pub fn new(mesh: &Mesh) -> anyhow::Result<Self> {
        let network = NetworkInspectionServiceClient::new(mesh.channel(Service::NetworkManager)?);
        let storage = StorageInspectionServiceClient::new(mesh.channel(Service::StoragePlugin)?);
        Ok(Self {
            network: network.max_decoding_message_size(MAX_INSPECTION),
            storage: storage.max_decoding_message_size(MAX_INSPECTION),
        })
    }

    pub async fn networks(&self, tenant_id: &TenantId) -> Result<Inspection> {
        let request = InspectNetworksRequest { tenant_id: tenant_id.to_string() };
        Ok(self.network.clone().inspect_networks(request).await?.into_inner())
    }

    pub async fn storage(&self, tenant_id: &TenantId) -> Result<Inspection> {
        let request = InspectStorageRequest { tenant_id: tenant_id.to_string() };
        Ok(self.storage.clone().inspect_storage(request).await?.into_inner())
    }

    /// A service that does not answer is one failed check, in place of all of its own.
    pub async fn check_site(&self) -> Vec<SiteCheck> {
        let Self { mut network, mut storage } = self.clone();
        let (network, storage) = tokio::join!(
            network.check_networks(CheckNetworksRequest {}),
            storage.check_storage(CheckStorageRequest {}),
        );
        let replies = [(Service::NetworkManager, network), (Service::StoragePlugin, storage)];
        let checks = replies.into_iter().flat_map(|(service, reply)| match reply {
            Ok(reply) => reply.into_inner().checks,
            Err(status) => {
                let (found, fix) = (Err(status.message().to_owned()), "Start it, or read its log.");
                vec![SiteCheck::new(service.name(), "reachable", found, fix)]
            }
        });
        checks.collect()
    }
}
