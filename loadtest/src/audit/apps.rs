//! Every side's account of an app's instance.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    ids::{InstanceId, MachineId, NodeId, TenantId},
    views::Views,
};
use crate::site::Sim;

pub const INSTANCES: &str = "/api/apps/instances";

/// As the API lists it.
#[derive(Clone, Debug, Deserialize)]
pub struct Instance {
    pub instance_id: InstanceId,
    pub name: String,
    pub tenant_id: TenantId,
    pub node_id: NodeId,
    pub state: InstanceState,
    pub gpus: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum InstanceState {
    Starting,
    Running,
    Stopping,
    Stopped,
    Failed,
    Decommissioning,
    Decommissioned,
}

/// As a machine has it.
#[derive(Clone, Debug, Deserialize)]
pub struct Container {
    pub labels: BTreeMap<String, String>,
    pub devices: Vec<String>,
    pub exit_code: Option<i32>,
}

/// An artifact, and a manifest that uses it.
pub fn manifest() -> [Value; 2] {
    let (repository, digest) = ("registry.example.com/web", format!("sha256:{}", "ab".repeat(32)));
    let service = json!({"artifact": "web", "gpus": true, "env": {"TOKEN": "{{ secrets.token }}"}});
    let manifest = json!({
        "version": "1",
        "artifacts": {"web": format!("{repository}@{digest}")},
        "resources": {"gpus": {"max": 8, "default": 2}},
        "secrets": {"token": {}},
        "execution": {"renderer": "container", "services": {"web": service}},
    });
    [json!({"repository": repository, "digest": digest}), manifest]
}

/// On each machine whose present lease has ever had an instance.
pub(super) async fn containers(
    sim: &Sim,
    views: &Views,
) -> Result<BTreeMap<MachineId, Vec<Container>>> {
    let nodes = views
        .instances
        .iter()
        .filter_map(|it| views.nodes.get(&it.node_id))
        .filter(|it| !it.has_ended());
    let mut found = BTreeMap::new();
    for id in BTreeSet::from_iter(nodes.map(|node| &node.machine_id)) {
        let machine: Value = sim.get(&format!("/machines/{id}")).await?;
        let named = BTreeMap::<String, Container>::deserialize(&machine["docker"]["containers"])?;
        found.insert(id.clone(), named.into_values().collect());
    }
    Ok(found)
}
