//! orbiter-metering, which keeps the tenants' quotas.

use domain::{OrderId, ProjectId, Result, TenantId, VolumeId};
use mesh::Channel;
use proto::metering::v1::{
    GetStorageLeftRequest, ReserveStorageRequest, ReturnStorageRequest, StorageLeft,
    quota_service_client::QuotaServiceClient,
};

/// Quota for the size of a directory or a volume.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub tenant_id: &'a TenantId,
    /// `None` for the tenant's directory.
    pub volume: Option<(&'a ProjectId, &'a VolumeId)>,
    pub gb: u64,
}

#[tonic::async_trait]
pub trait Quotas: Send + Sync {
    async fn reserve(&self, id: &OrderId, order: Order<'_>) -> Result<()>;

    /// Also refuses the reservation, should that arrive later.
    async fn give_back(&self, id: &OrderId, tenant_id: &TenantId) -> Result<()>;

    async fn left_by_volumes(&self, tenant_id: &TenantId) -> Result<StorageLeft>;
}

#[tonic::async_trait]
impl Quotas for QuotaServiceClient<Channel> {
    async fn reserve(
        &self,
        id: &OrderId,
        Order { tenant_id, volume, gb }: Order<'_>,
    ) -> Result<()> {
        let (order_id, tenant_id) = (id.to_string(), tenant_id.to_string());
        let (project_id, volume_id) =
            volume.map(|ids| (ids.0.to_string(), ids.1.to_string())).unwrap_or_default();
        let request = ReserveStorageRequest { order_id, tenant_id, project_id, volume_id, gb };
        Ok(self.clone().reserve_storage(request).await.map(drop)?)
    }

    async fn give_back(&self, id: &OrderId, tenant_id: &TenantId) -> Result<()> {
        let request =
            ReturnStorageRequest { order_id: id.to_string(), tenant_id: tenant_id.to_string() };
        Ok(self.clone().return_storage(request).await.map(drop)?)
    }

    async fn left_by_volumes(&self, tenant_id: &TenantId) -> Result<StorageLeft> {
        let request = GetStorageLeftRequest { tenant_id: tenant_id.to_string() };
        Ok(self.clone().get_storage_left(request).await?.into_inner())
    }
}
