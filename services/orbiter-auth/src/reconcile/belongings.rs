//! What stands in the way of deleting a tenant or a project, and getting rid of its nodes.
//!
//! Every order reserves quota before it takes a machine. So closing the account is the fence, and
//! an account with nothing reserved has no node, nor an order that could still become one.

use domain::{Error, Result, Scope, Service};
use mesh::{Channel, Mesh};
use proto::{
    baremetal::v1::{ReleaseAllNodesRequest, node_service_client::NodeServiceClient},
    metering::v1::{
        CloseAccountRequest, CloseAccountResponse, Closing,
        quota_service_client::QuotaServiceClient,
    },
    storage::v1::{CountFilesRequest, storage_service_client::StorageServiceClient},
};

#[derive(Clone)]
pub struct Belongings {
    quota: QuotaServiceClient<Channel>,
    nodes: NodeServiceClient<Channel>,
    storage: StorageServiceClient<Channel>,
}

impl Belongings {
    pub(crate) fn new(mesh: &Mesh) -> anyhow::Result<Self> {
        Ok(Self {
            quota: QuotaServiceClient::new(mesh.channel(Service::OrbiterMetering)?),
            nodes: NodeServiceClient::new(mesh.channel(Service::BaremetalManager)?),
            storage: StorageServiceClient::new(mesh.channel(Service::StoragePlugin)?),
        })
    }

    /// Refuses a deletion while there are nodes or, in a tenant's directory, files.
    pub(crate) async fn ensure_none(&self, scope: &Scope) -> Result<()> {
        let obstacle = |what: &str, count: u64, remedy: &str| {
            let detail = format!(
                "it still has {what} ({count}); {remedy} them, or delete with cascade=true"
            );
            if count == 0 { Ok(()) } else { Err(Error::conflict(detail)) }
        };
        obstacle("nodes", self.account(scope, Closing::DryRun).await?.nodes.into(), "release")?;
        let Scope::Tenant(tenant_id) = scope else { return Ok(()) };
        let request = CountFilesRequest { tenant_id: tenant_id.to_string() };
        obstacle(
            "files",
            self.storage.clone().count_files(request).await?.into_inner().files,
            "remove",
        )
    }

    /// Says whether the account is now closed. Without `cascade`, a node keeps it open.
    pub(super) async fn close(&self, scope: &Scope, cascade: bool) -> Result<bool> {
        let closing = if cascade { Closing::Always } else { Closing::IfEmpty };
        Ok(self.account(scope, closing).await?.closed)
    }

    /// Says what is still to be waited for.
    pub(super) async fn release(&self, scope: &Scope) -> Result<Option<String>> {
        // Asked first: an order that ends its admission in between is then seen by the release.
        let reserved = self.account(scope, Closing::DryRun).await?.nodes;
        let (tenant_id, project_id) = ids(scope)?;
        let request = ReleaseAllNodesRequest { tenant_id, project_id };
        let remaining = self.nodes.clone().release_all_nodes(request).await?.into_inner().remaining;
        let left = remaining.max(reserved);
        Ok((left > 0).then(|| format!("nodes are being released ({left} left)")))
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
