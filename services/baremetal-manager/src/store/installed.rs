//! The nodes whose machines have a system on them.

use std::net::Ipv4Addr;

use domain::{MachineId, NodeId};
use mongodb::bson::{doc, serde_helpers::HumanReadable};
use serde::Deserialize;
use store::Result;

use super::{Store, aggregate, name};
use crate::model::NodePhase;
use domain::{ClusterId, Owner};

/// As much of a node as finding its exporters takes.
#[derive(Deserialize)]
pub struct Installed {
    #[serde(rename = "_id")]
    pub id: NodeId,
    pub machine_id: MachineId,
    pub owner: Owner,
    pub cluster_id: Option<ClusterId>,
    pub gpu_count: u32,
    #[serde(default)]
    pub addresses: Vec<Ipv4Addr>,
}

impl Store {
    /// Every tenant's, from the end of the installation to the end of the tenant's access.
    pub async fn installed_nodes(&self) -> Result<Vec<Installed>> {
        use NodePhase::*;
        let phases = [Enrolling, Joining, Active, PoweringOff, PoweringOn, Uninstalling, Draining];
        let filter = doc! {
            "resource.phase": { "$in": phases.map(name).to_vec() },
            "resource.enrollment": { "$ne": null },
        };
        let fields = doc! {
            "machine_id": "$resource.hold.machine_id",
            "owner": "$resource.owner",
            "cluster_id": "$resource.cluster_id",
            "gpu_count": "$resource.flavor.gpu_count",
            "addresses": "$resource.enrollment.addresses",
        };
        let pipeline = [doc! { "$match": filter }, doc! { "$project": fields }];
        // Addresses are stored as text.
        let found = aggregate(self.nodes.collection(), None, pipeline).await?;
        Ok(found.into_iter().map(|HumanReadable(node)| node).collect())
    }
}
