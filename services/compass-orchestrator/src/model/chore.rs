//! What comes round by the clock. Each is a record of its own, so that it holds no change up.

use domain::{
    ClusterId, Service, SnapshotId, TenantId,
    time::{self, Time},
};
use proto::orchestrator::v1 as api;
use reconcile::Resource;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use super::Cluster;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chore {
    id: String,
    pub cluster_id: ClusterId,
    tenant_id: TenantId,
    pub duty: Duty,
    pub next_at: Time,
    /// Why it is overdue.
    pub problem: Option<String>,
    /// When a user last asked for it.
    pub asked_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Duty {
    Snapshotting { next: SnapshotId },
    Collecting { collected_until: Time },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(rename = "_id")]
    pub id: SnapshotId,
    pub cluster_id: ClusterId,
    pub tenant_id: TenantId,
    pub taken_at: Time,
    pub bytes: u64,
    pub sha256: String,
}

impl Chore {
    pub fn new(cluster: &Cluster, duty: Duty) -> Self {
        let id = match duty {
            Duty::Snapshotting { .. } => Self::snapshots_of(&cluster.id),
            Duty::Collecting { .. } => Self::jobs_of(&cluster.id),
        };
        let (cluster_id, tenant_id) = (cluster.id.clone(), cluster.owner.tenant_id.clone());
        Self {
            id,
            cluster_id,
            tenant_id,
            duty,
            next_at: time::now(),
            problem: None,
            asked_at: None,
        }
    }

    pub fn snapshots_of(cluster_id: &ClusterId) -> String {
        format!("{cluster_id}/snapshots")
    }

    pub fn jobs_of(cluster_id: &ClusterId) -> String {
        format!("{cluster_id}/jobs")
    }
}

impl Snapshot {
    pub fn view(&self) -> api::Snapshot {
        api::Snapshot {
            snapshot_id: self.id.to_string(),
            taken_at: Some(proto::time::encode(self.taken_at)),
            bytes: self.bytes,
            sha256: self.sha256.clone(),
        }
    }
}

impl Resource for Chore {
    const KIND: &'static str = "chores";
    const SERVICE: Service = Service::CompassOrchestrator;
    const PHASES: &'static [&'static str] = Duty::VARIANTS;

    type Id = str;

    fn id(&self) -> &str {
        &self.id
    }

    fn phase(&self) -> &'static str {
        (&self.duty).into()
    }

    fn share(&self) -> Option<&TenantId> {
        Some(&self.tenant_id)
    }
}
