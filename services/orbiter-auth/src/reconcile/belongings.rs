//! What stands in the way of deleting a tenant or a project, and getting rid of its
//! clusters, nodes, apps and volumes.
//!
//! Every order reserves quota before it takes a machine or makes a volume. So closing the account is
//! the fence, and an account with nothing reserved has neither, nor an order that could become one.

use domain::{Error, Result, Scope, Service};
use mesh::{Channel, Mesh};
use proto::{
    apps::v1::{RemoveAppsRequest, instance_service_client::InstanceServiceClient},
    baremetal::v1::{ReleaseAllNodesRequest, node_service_client::NodeServiceClient},
    metering::v1::{
        CloseAccountRequest, CloseAccountResponse, Closing,
        quota_service_client::QuotaServiceClient,
    },
    orchestrator::v1::{DeleteAllClustersRequest, cluster_service_client::ClusterServiceClient},
    storage::v1::{
        CountFilesRequest, RemoveVolumesRequest, storage_service_client::StorageServiceClient,
        volume_service_client::VolumeServiceClient,
    },
};

#[derive(Clone)]
pub struct Belongings {
    quota: QuotaServiceClient<Channel>,
    clusters: ClusterServiceClient<Channel>,
    apps: InstanceServiceClient<Channel>,
    nodes: NodeServiceClient<Channel>,
    storage: StorageServiceClient<Channel>,
    volumes: VolumeServiceClient<Channel>,
}

impl Belongings {
    pub(crate) fn new(mesh: &Mesh) -> anyhow::Result<Self> {
        let storage = mesh.channel(Service::StoragePlugin)?;
        let orchestrator = mesh.channel(Service::CompassOrchestrator)?;
        Ok(Self {
            quota: QuotaServiceClient::new(mesh.channel(Service::OrbiterMetering)?),
            clusters: ClusterServiceClient::new(orchestrator.clone()),
            apps: InstanceServiceClient::new(orchestrator),
            nodes: NodeServiceClient::new(mesh.channel(Service::BaremetalManager)?),
            storage: StorageServiceClient::new(storage.clone()),
            volumes: VolumeServiceClient::new(storage),
        })
    }

    /// Refuses a deletion while there are clusters, nodes, volumes or, in a tenant's directory, files.
    pub(crate) async fn ensure_none(&self, scope: &Scope) -> Result<()> {
        let obstacle = |what: &str, count: u64, remedy: &str| {
            let detail = format!(
                "it still has {what} ({count}); {remedy} them, or delete with cascade=true"
            );
            if count == 0 { Ok(()) } else { Err(Error::conflict(detail)) }
        };
        let held = self.account(scope, Closing::DryRun).await?;
        obstacle("clusters", held.clusters.into(), "delete")?;
        obstacle("nodes", held.nodes.into(), "release")?;
        obstacle("volumes", held.volumes.into(), "purge")?;
        let Scope::Tenant(tenant_id) = scope else { return Ok(()) };
        let request = CountFilesRequest { tenant_id: tenant_id.to_string() };
        obstacle(
            "files",
            self.storage.clone().count_files(request).await?.into_inner().files,
            "remove",
        )
    }

    /// Says whether the account is now closed. Without `cascade`, a node or volume keeps it open.
    pub(super) async fn close(&self, scope: &Scope, cascade: bool) -> Result<bool> {
        let closing = if cascade { Closing::Always } else { Closing::IfEmpty };
        Ok(self.account(scope, closing).await?.closed)
    }

    /// Says what is still to be waited for.
    pub(super) async fn release(&self, scope: &Scope) -> Result<Option<String>> {
        // Asked first: an order that ends its admission in between is then seen by the release.
        let reserved = self.account(scope, Closing::DryRun).await?;
        if reserved.clusters > 0 {
            let (tenant_id, project_id) = ids(scope)?;
            let request = DeleteAllClustersRequest { tenant_id, project_id };
            let deleted = self.clusters.clone().delete_all_clusters(request).await?.into_inner();
            let left = deleted.remaining.max(reserved.clusters);
            return Ok(Some(format!("clusters are being deleted ({left} left)")));
        }
        let (tenant_id, project_id) = ids(scope)?;
        let request = ReleaseAllNodesRequest { tenant_id, project_id };
        let remaining = self.nodes.clone().release_all_nodes(request).await?.into_inner().remaining;
        if let left @ 1.. = remaining.max(reserved.nodes) {
            return Ok(Some(format!("nodes are being released ({left} left)")));
        }
        let (tenant_id, project_id) = ids(scope)?;
        let request = RemoveAppsRequest { tenant_id, project_id };
        if let left @ 1.. = self.apps.clone().remove_apps(request).await?.into_inner().remaining {
            return Ok(Some(format!("apps are being decommissioned ({left} left)")));
        }

        let (tenant_id, project_id) = ids(scope)?;
        let request = RemoveVolumesRequest { tenant_id, project_id };
        let remaining = self.volumes.clone().remove_volumes(request).await?.into_inner().remaining;
        let left = remaining.max(reserved.volumes);
        Ok((left > 0).then(|| format!("volumes are being destroyed ({left} left)")))
    }

    async fn account(&self, scope: &Scope, closing: Closing) -> Result<CloseAccountResponse> {
        let (tenant_id, project_id) = ids(scope)?;
        let request = CloseAccountRequest { tenant_id, project_id, closing: closing.into() };
        Ok(self.quota.clone().close_account(request).await?.into_inner())
    }
}

fn ids(scope: &Scope) -> Result<(String, String)> {
    match scope {
        Scope::Tenant(tenant_id) => Ok((tenant_id.to_string(), String::new())),
        Scope::Project(owner) => Ok((owner.tenant_id.to_string(), owner.project_id.to_string())),
        Scope::Platform | Scope::Projects(..) => {
            Err(Error::internal("only one owner can be deleted"))
        }
    }
}
