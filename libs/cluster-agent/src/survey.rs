//! One look at the cluster's nodes, their GPUs, and its Helm releases.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use futures::future::try_join_all;
use proto::orchestrator::v1::{ClusterReport, NodeReport, ReleaseReport};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Api, Method};

const GPU: &str = "nvidia.com/gpu";
const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/pods";
const WORKLOADS: [&str; 3] =
    ["/apis/apps/v1/deployments", "/apis/apps/v1/daemonsets", "/apis/apps/v1/statefulsets"];
/// Node feature discovery adds a hundred of them to each node.
const NOISE: &str = "feature.node.kubernetes.io/";

#[derive(Deserialize)]
struct List<T> {
    metadata: Metadata,
    items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<Value>,
    allocatable: Value,
    node_info: Value,
    ready_replicas: u32,
    number_ready: u32,
    desired_number_scheduled: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    unschedulable: bool,
    replicas: u32,
    node_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    resources: Value,
}

/// Also gives the version of each list that it read, by path.
pub async fn look(api: &impl Api) -> Result<(ClusterReport, Vec<(&'static str, String)>)> {
    let paths = Vec::from_iter([NODES, PODS].into_iter().chain(WORKLOADS));
    let lists: Vec<List<Object>> = try_join_all(paths.iter().map(|path| list(api, path))).await?;
    let versions = paths
        .into_iter()
        .zip(lists.iter().map(|it| it.metadata.resource_version.clone()))
        .collect();
    let mut lists = lists.into_iter().map(|list| list.items);
    let (nodes, pods) = (lists.next().unwrap_or_default(), lists.next().unwrap_or_default());

    let mut used = HashMap::<&str, u32>::new();
    for pod in pods.iter().filter(|pod| !matches!(&*pod.status.phase, "Succeeded" | "Failed")) {
        let on_node = used.entry(&pod.spec.node_name).or_default();
        *on_node = on_node.saturating_add(pod.spec.gpus());
    }
    let nodes =
        nodes.into_iter().map(|it| node(used.get(&*it.metadata.name).copied().unwrap_or(0), it));
    Ok((ClusterReport { nodes: nodes.collect(), releases: releases(lists.flatten()) }, versions))
}

async fn list<T: DeserializeOwned>(api: &impl Api, path: &str) -> Result<List<T>> {
    api.send(Method::GET, path, None).await?.json()
}

fn node(gpus_used: u32, Object { metadata, spec, status }: Object) -> NodeReport {
    let Metadata { name, mut labels, .. } = metadata;
    labels.retain(|key, _| !key.starts_with(NOISE));
    NodeReport {
        name,
        is_control_plane: labels.contains_key("node-role.kubernetes.io/control-plane"),
        ready: status.conditions.iter().any(|it| it["type"] == "Ready" && it["status"] == "True"),
        cordoned: spec.unschedulable,
        kubelet_version: status.node_info["kubeletVersion"].as_str().unwrap_or_default().into(),
        gpus: quantity(&status.allocatable[GPU]),
        gpus_used,
        labels,
    }
}

fn releases(workloads: impl Iterator<Item = Object>) -> Vec<ReleaseReport> {
    let mut releases = BTreeMap::new();
    for Object { mut metadata, spec, status } in workloads {
        let Some(name) = metadata.annotations.remove("meta.helm.sh/release-name") else { continue };
        let new = || ReleaseReport { name: name.clone(), version: String::new(), ready: true };
        let release = releases.entry(name.clone()).or_insert_with(new);
        release.ready &= status.ready_replicas >= spec.replicas
            && status.number_ready >= status.desired_number_scheduled;
        // A subchart's workloads name their own chart.
        let chart = metadata.labels.get("helm.sh/chart");
        if let Some(version) = chart.and_then(|chart| chart.strip_prefix(&name)?.strip_prefix('-'))
        {
            version.clone_into(&mut release.version);
        }
    }
    releases.into_values().collect()
}

impl Spec {
    /// As the scheduler counts them. Init containers run one after the other.
    fn gpus(&self) -> u32 {
        let of = |container: &Container| quantity(&container.resources["limits"][GPU]);
        let together = self.containers.iter().map(of).fold(0, u32::saturating_add);
        self.init_containers.iter().map(of).fold(together, u32::max)
    }
}

fn quantity(value: &Value) -> u32 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}
