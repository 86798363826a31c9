//! Emptying nodes through the Eviction API.

use std::{collections::BTreeMap, io, time::Duration};

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{Command, Program, System, kubectl::kubectl};
use crate::one_line;

/// Pods that are not reached in this time are asked in the next round.
const ROUND: Duration = Duration::from_secs(8);
const AT_ONCE: usize = 8;
const MOST_PER_NODE: usize = 20;
/// Their pods would only come back. A NodeSet is Slinky's DaemonSet.
const PER_NODE_CONTROLLERS: [&str; 3] = ["DaemonSet", "NodeSet", "Node"];

/// What is still on each node, by the node's name. An empty node is left out.
pub type Blockers = BTreeMap<String, Vec<Blocker>>;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Blocker {
    pub name: String,
    pub reason: String,
}

#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
}

/// The little that we read of a Node or a Pod.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    deletion_timestamp: Option<String>,
    owner_references: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Value>,
}

pub async fn drain(system: &impl System, names: &[String], force: bool) -> io::Result<Blockers> {
    let only = |field| match names {
        [name] => format!("?fieldSelector={field}%3D{name}"),
        _ => String::new(),
    };
    let mut nodes: Vec<Object> =
        list(system, &format!("/api/v1/nodes{}", only("metadata.name"))).await?;
    nodes.retain(|node| names.contains(&node.metadata.name));
    let open = Vec::from_iter(
        nodes.iter().filter(|it| !it.spec.unschedulable).map(|it| &it.metadata.name),
    );
    if !open.is_empty() {
        cordon(true).and(open).run(system).await?;
    }

    let mut pods: Vec<Object> =
        list(system, &format!("/api/v1/pods{}", only("spec.nodeName"))).await?;
    pods.retain(|pod| {
        let node = nodes.iter().find(|node| node.metadata.name == pod.spec.node_name);
        // Without its kubelet, a pod never finishes stopping.
        let is_as_good_as_gone = |node: &Object| pod.is_stopping() && (force || !node.is_ready());
        node.is_some_and(|node| pod.is_workload() && !is_as_good_as_gone(node))
    });
    // So that pods which a budget holds cannot use up every round.
    fastrand::shuffle(&mut pods);

    let end = Instant::now() + ROUND;
    let asked = stream::iter(pods).map(|pod| async move {
        let reason = if Instant::now() < end {
            timeout_at(end, evict(system, &pod, force)).await.ok()
        } else {
            None
        };
        (pod, reason.unwrap_or_else(|| "its eviction has not been answered yet".into()))
    });
    let mut blockers = Blockers::new();
    for (Object { metadata, spec, .. }, reason) in
        asked.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await
    {
        let name = format!("{}/{}", metadata.namespace, metadata.name);
        blockers.entry(spec.node_name).or_default().push(Blocker { name, reason });
    }
    for left in blockers.values_mut() {
        left.sort_by(|one, other| one.name.cmp(&other.name));
        left.truncate(MOST_PER_NODE);
    }
    Ok(blockers)
}

pub async fn uncordon(system: &impl System, node: &str) -> io::Result<()> {
    let output = system.execute(&cordon(false).and([node])).await?;
    if output.success || is_absent(&output.stderr) {
        Ok(())
    } else {
        Err(output.failure(Program::Kubectl))
    }
}

/// `kubectl cordon` succeeds even if the API server refuses.
fn cordon(is_closed: bool) -> Command {
    kubectl([
        "patch",
        "--patch",
        &json!({ "spec": { "unschedulable": is_closed } }).to_string(),
        "nodes",
    ])
}

/// Says why the pod is still there.
async fn evict(system: &impl System, pod: &Object, force: bool) -> String {
    let Metadata { name, namespace, .. } = &pod.metadata;
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
    let command = if force {
        kubectl(["delete", "--raw", &path])
    } else {
        let metadata = json!({ "name": name, "namespace": namespace });
        let eviction =
            json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata });
        kubectl(["create", "--raw", &format!("{path}/eviction"), "-f", "-"]).fed(&eviction)
    };
    let asked = if pod.is_stopping() { Ok(()) } else { command.run(system).await };
    match asked.map_err(|error| error.to_string()) {
        Err(said) if !is_absent(&said) => {
            one_line(said.split_once("): ").map_or(&said, |it| it.1), 200)
        }
        _ => "it is stopping".into(),
    }
}

fn is_absent(complaint: &str) -> bool {
    complaint.contains("(NotFound)")
}

async fn list<T: DeserializeOwned>(system: &impl System, path: &str) -> io::Result<Vec<T>> {
    let text = kubectl(["get", "--raw", path]).output(system).await?;
    Ok(serde_json::from_str::<List<T>>(&text)?.items)
}

impl Object {
    fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
    }

    fn is_stopping(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    fn is_workload(&self) -> bool {
        let stays = |owner: &Value| PER_NODE_CONTROLLERS.iter().any(|&kind| owner["kind"] == kind);
        !matches!(&*self.status.phase, "Succeeded" | "Failed")
            && !self.metadata.owner_references.iter().any(stays)
    }
}
