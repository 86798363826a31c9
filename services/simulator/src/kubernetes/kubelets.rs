//! What runs in a cluster by itself: its servers, each machine's kubelet, and the cluster agent.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cluster_agent::{Api, BOOTSTRAP_KEY, Bootstrap, Https, Method, NAME, NAMESPACE, Token};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::api::{Client, Running};
use super::{Cluster, Fault, list, model, real, text};
use crate::config::ApiServer;
use crate::host::{MachineFault, on_loopback};
use crate::inventory::{GPU_MODEL, MachineId};
use crate::world::{Site, World};

const PODS: &str = "/api/v1/pods";
const DEPLOYMENTS: &str = "/apis/apps/v1/deployments";
/// Changes that come within this time are seen together.
const PAUSE: Duration = Duration::from_millis(25);

pub fn resume(site: &Arc<Site>, world: &World) {
    world.clusters.iter().filter(|(_, it)| !it.ended).for_each(|(name, _)| start(site, name));
}

pub(super) fn start(site: &Arc<Site>, name: &str) {
    let running = Arc::new(Running::default());
    site.api_servers.0.lock().insert(name.to_owned(), running.clone());
    site.spawn(run(site.clone(), name.to_owned(), running));
}

async fn run(site: Arc<Site>, name: String, running: Arc<Running>) {
    let started = match site.config.kubernetes.api_server {
        ApiServer::Real => {
            real::start(&site, &name).await.map(Some).map_err(|error| format!("{error:#}"))
        }
        ApiServer::Model => Ok(None),
    };
    let _ = running.client.set(
        started.as_ref().map(|it| it.as_ref().map(|it| it.admin.clone())).map_err(String::clone),
    );
    let mut kubelets = Client::of(&site, &name).await.map(|client| Kubelets {
        client,
        told: HashMap::new(),
        agent: None,
    });
    while site.read().holds(&name) {
        let news = async {
            match &mut kubelets {
                Ok(kubelets) => kubelets.look().await,
                Err(_) => running.changed.notified().await,
            }
        };
        tokio::join!(sleep(PAUSE), news);
    }
    drop(kubelets);
    if let Ok(Some(control_plane)) = started {
        control_plane.supervisor.stop().await;
    }
    let _ = tokio::fs::remove_dir_all(real::home(&site, &name)).await;
    site.write().end(&name);
    site.api_servers.0.lock().remove(&name);
}

struct Kubelets {
    client: Client,
    /// What each Node was last told, with the machine that it was then.
    told: HashMap<String, (MachineId, Facts)>,
    /// The revision that is running.
    agent: Option<(String, DropGuard)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Facts {
    /// `None` while it does not run.
    version: Option<super::Version>,
    ready: bool,
    gpus: Option<u32>,
}

impl Kubelets {
    /// Does what is due, and returns once there may be more.
    async fn look(&mut self) {
        let outcome = self.tend().await;
        let client = &self.client;
        let in_the_cluster = async {
            match &outcome {
                Ok([pods, deployments]) => tokio::select! {
                    () = client.changed(PODS, pods) => {}
                    () = client.changed(DEPLOYMENTS, deployments) => {}
                },
                Err(error) => {
                    tracing::debug!(
                        cluster = client.cluster,
                        "the kubelets are held up: {error:#}"
                    );
                    sleep(Duration::from_millis(250)).await;
                }
            }
        };
        tokio::select! {
                    () = in_the_cluster => {}
                    () = client.running.changed.notified() => {}
        // A disk that is erased wakes nobody.
        () = sleep(Duration::from_secs(2)) => {}
                }
    }

    /// Gives the versions of the two lists that it read.
    async fn tend(&mut self) -> Result<[String; 2]> {
        let (site, name) = (self.client.site.clone(), self.client.cluster.clone());
        let (facts, runs_agent) = {
            let world = site.read();
            let cluster = world.serving(&name)?;
            let facts = cluster
                .nodes
                .iter()
                .map(|(node, &id)| (node.clone(), (id, world.facts(&name, cluster, node, id))));
            let facts = BTreeMap::from_iter(facts);
            let has_room = cluster.foreign || facts.values().any(|(_, it)| it.ready);
            (facts, has_room && cluster.fault != Fault::Agent)
        };
        for (node, &(id, now)) in &facts {
            if self.told.get(node) != Some(&(id, now)) {
                self.client
                    .change(Method::PATCH, &format!("/api/v1/nodes/{node}/status"), &now.patch(id))
                    .await?;
                self.told.insert(node.clone(), (id, now));
            }
        }
        let pods = self.client.get(PODS).await?.unwrap_or_default();
        for pod in list(&pods["items"]) {
            if facts.get(text(&pod["spec"]["nodeName"])).is_some_and(|(_, node)| node.ready) {
                self.run_pod(pod).await?;
            }
        }
        let deployments = self.client.get(DEPLOYMENTS).await?.unwrap_or_default();
        let is_agent = |it: &&Value| {
            it["metadata"]["name"] == NAME && it["metadata"]["namespace"] == NAMESPACE
        };
        let agent = list(&deployments["items"])
            .iter()
            .find(is_agent)
            .filter(|it| runs_agent && it["spec"]["replicas"] != 0);
        let revision = agent.map(|it| it["spec"]["template"]["metadata"].to_string());
        if revision.as_ref() != self.agent.as_ref().map(|(running, _)| running) {
            self.agent = None;
            if let Some(revision) = revision {
                self.agent = Some((revision, self.start_agent().await?));
            }
        }
        Ok([pods, deployments].map(|it| text(&it["metadata"]["resourceVersion"]).to_owned()))
    }

    /// No container runs: a pod is Ready at once, and stops at once.
    async fn run_pod(&self, pod: &Value) -> Result<()> {
        let metadata = &pod["metadata"];
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}",
            text(&metadata["namespace"]),
            text(&metadata["name"])
        );
        if metadata["deletionTimestamp"].is_string() {
            let now = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
            self.client.change(Method::DELETE, &path, &now).await
        } else if matches!(text(&pod["status"]["phase"]), "" | "Pending" | "Running")
            && !is_ready(pod)
        {
            let running = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
            self.client.change(Method::PATCH, &format!("{path}/status"), &running).await
        } else {
            Ok(())
        }
    }

    /// The real agent, with the Secret and the rights of its pod.
    async fn start_agent(&self) -> Result<DropGuard> {
        let (mut client, home) = (self.client.clone(), format!("/api/v1/namespaces/{NAMESPACE}"));
        let secret = client
            .get(&format!("{home}/secrets/{NAME}"))
            .await?
            .context("the agent's Secret is missing")?;
        let bootstrap: Bootstrap = serde_json::from_str(&Client::revealed(&secret, BOOTSTRAP_KEY))?;
        anyhow::ensure!(
            on_loopback(&bootstrap.endpoint),
            "the agent's endpoint is not on loopback"
        );
        let request = json!({"spec": {"expirationSeconds": 365 * 86_400}});
        let path = format!("{home}/serviceaccounts/{NAME}/token");
        let granted: Value = client.send(Method::POST, &path, Some(&request)).await?.json()?;
        if client.https.is_some() {
            let (url, ca) = client
                .site
                .read()
                .serving(&client.cluster)
                .map(|it| (it.url(), it.keys.ca.clone()))?;
            client.https = Some(Https::new(
                &url,
                &ca,
                Token::Fixed(text(&granted["status"]["token"]).into()),
            )?);
        }
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        self.client.site.spawn(async move {
            stop.run_until_cancelled(cluster_agent::run(&bootstrap, &client)).await;
        });
        Ok(guard)
    }
}

/// Of a Node or a Pod.
pub(super) fn is_ready(object: &Value) -> bool {
    list(&object["status"]["conditions"])
        .iter()
        .any(|it| it["type"] == "Ready" && it["status"] == "True")
}

impl Facts {
    /// With what the GPU Operator would add.
    fn patch(self, id: MachineId) -> Value {
        let Some((minor, patch)) = self.version else {
            return json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}]}});
        };
        let flavor = id.flavor();
        let resources = json!({
            "cpu": flavor.cpus.to_string(),
            "memory": format!("{}Mi", flavor.memory_mib),
            "pods": "110",
            "nvidia.com/gpu": self.gpus.map(|count| count.to_string()),
        });
        let labels = json!({
            "nvidia.com/gpu.present": self.gpus.map(|_| "true"),
            "nvidia.com/gpu.count": self.gpus.map(|count| count.to_string()),
            "nvidia.com/gpu.product": self.gpus.map(|_| GPU_MODEL.replace(' ', "-")),
        });
        let status = json!({
            "conditions": [{"type": "Ready", "status": if self.ready { "True" } else { "False" }}],
            "capacity": resources,
            "allocatable": resources,
            "nodeInfo": {"kubeletVersion": format!("v1.{minor}.{patch}")},
        });
        json!({"metadata": {"labels": labels}, "status": status})
    }
}

impl World {
    fn facts(&self, name: &str, cluster: &Cluster, node: &str, id: MachineId) -> Facts {
        let fault = self.machine(id).fault;
        let version = self
            .running_kubelet(name, node, id)
            .filter(|_| fault != MachineFault::Kubelet)
            .map(|it| it.version);
        let mut servers = cluster
            .etcd
            .iter()
            .filter_map(|it| self.running_kubelet(name, &it.name, it.machine)?.control_plane);
        // Its own API server, or whichever holds the virtual IP.
        let is_understood = |version: super::Version| servers.any(|server| server.0 >= version.0);
        let has_addresses = cluster.nodes.len() <= cluster.room
            || cluster
                .nodes
                .iter()
                .filter(|(it, id)| self.kubelet_of(name, it, **id).is_some())
                .take(cluster.room)
                .any(|(it, _)| it == node);
        let gpus = id.flavor().gpus.checked_sub((fault == MachineFault::GpuMissing).into());
        Facts {
            version,
            // Beyond its room, a node gets no addresses for its pods.
            ready: cluster.releases.contains_key("cilium")
                && has_addresses
                && version.is_some_and(is_understood),
            gpus: gpus.filter(|&count| count > 0 && cluster.releases.contains_key("gpu-operator")),
        }
    }

    /// Whether any disk still has the cluster's etcd.
    fn holds(&self, name: &str) -> bool {
        let is_held = |cluster: &Cluster| {
            cluster.etcd.iter().any(|it| self.kubelet_of(name, &it.name, it.machine).is_some())
        };
        self.clusters.get(name).is_some_and(|cluster| cluster.foreign || is_held(cluster))
    }

    /// Only its history and its jobs stay.
    fn end(&mut self, name: &str) {
        for key in Vec::from_iter(model::under(&self.objects, name, "").map(|(key, _)| key.clone()))
        {
            self.objects.remove(&key);
        }
        if let Some(cluster) = self.clusters.get_mut(name) {
            let Cluster { history, slurm, .. } = std::mem::take(cluster);
            *cluster = Cluster { ended: true, history, slurm, ..Cluster::default() };
        }
    }
}
