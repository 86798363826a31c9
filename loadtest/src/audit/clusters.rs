//! Every side's account of a cluster.

use rust_decimal::Decimal;
use serde::Deserialize;

use super::ids::{ClusterId, NetworkId, ProjectId, TenantId, Time};

pub const CLUSTERS: &str = "/api/orbiter/clusters";

/// As the API lists it.
#[derive(Clone, Debug, Deserialize)]
pub struct Cluster {
    pub cluster_id: ClusterId,
    pub cluster_name: String,
    pub tenant_id: TenantId,
    pub network_id: NetworkId,
    pub kind: String,
    pub state: ClusterState,
    pub reason: String,
    pub operation_error: String,
    pub adopted: bool,
    pub worker_count: u32,
    pub control_plane_count: u32,
    pub active_at: Option<Time>,
    pub billed_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum ClusterState {
    Pending,
    Provisioning,
    Active,
    Scaling,
    Degraded,
    Releasing,
    Released,
    Failed,
}

impl Cluster {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, ClusterState::Released | ClusterState::Failed)
    }
}

/// What its client last asked for.
#[derive(Clone, Default)]
pub struct Wish {
    pub workers: u32,
    /// A request that seemed to fail may have taken effect.
    pub is_in_doubt: bool,
    pub is_deleted: bool,
    /// So none of its jobs can have been lost with it.
    pub was_deleted_in_calm: bool,
    /// Of all its Slurm jobs.
    pub gpu_seconds: u32,
}

/// What the portal was told.
#[derive(Clone, Debug, Deserialize)]
pub struct Registration {
    pub cluster_id: ClusterId,
    pub state: ClusterState,
}

/// What it takes of its tenant's quota. A returned one has no project.
#[derive(Clone, Deserialize)]
pub struct Share {
    pub cluster_id: ClusterId,
    pub project_id: Option<ProjectId>,
}

/// A tenant's, over all time.
#[derive(Clone, Copy, Deserialize)]
pub struct Hours {
    pub cluster_hours: Decimal,
    pub slurm_gpu_hours: Decimal,
}
