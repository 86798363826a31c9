use std::{collections::BTreeSet, path::PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use devstack::{Process, Supervisor};
use serde_json::{Value, json};

use crate::{
    daemon::Scratch,
    harness::{
        Api, BINARY, Stack,
        cluster::{Cluster, member, names},
        eventually, text,
    },
    minio::Minio,
    tools::{self, Outcome},
};

async fn start(machines: u32, settings: &str) -> Stack {
    let programs = tools::path("kubeadm").parent().unwrap().to_owned();
    Stack::start(
        machines,
        &format!(
            "simulator.kubernetes = {{ api_server = 'real', programs = '{}' }}\n{settings}",
            programs.display()
        ),
    )
    .await
}

struct Kubectl {
    scratch: Scratch,
    kubeconfig: PathBuf,
}

impl Kubectl {
    fn new(kubeconfig: &Value) -> Self {
        let scratch = Scratch::new();
        Self { kubeconfig: scratch.write("kubeconfig", text(kubeconfig)), scratch }
    }

    async fn of(caller: &Api, cluster: &Cluster<'_>) -> Self {
        Self::new(
            &caller.post(&cluster.path("/kubeconfig"), &json!({})).await.expect(200)["kubeconfig"],
        )
    }

    /// `arguments` are split at spaces.
    async fn run(&self, arguments: &str) -> Outcome {
        let mut kubectl = tools::command("kubectl");
        kubectl.env("HOME", self.scratch.path("home")).env("KUBECONFIG", &self.kubeconfig);
        tools::run(kubectl.args(arguments.split(' '))).await
    }

    async fn apply(&self, manifest: &str) {
        self.run(&format!("apply -f {}", self.scratch.write("manifest", manifest).display()))
            .await
            .succeeded();
    }
}

/// It fills a worker, and its budget lets it never be evicted.
const TRAINING: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: trainer}
spec:
  selector: {matchLabels: {app: trainer}}
  template:
    metadata: {labels: {app: trainer}}
    spec:
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: trainer}
spec: {minAvailable: 1, selector: {matchLabels: {app: trainer}}}
";

#[tokio::test]
async fn kubectl_sees_gpus_the_scheduler_binds_a_pod_and_a_budget_blocks_a_scale_down() {
    let stack = start(3, "").await;
    let tenant = stack.onboard("acme", json!({})).await;
    let cluster = tenant.active_cluster(&stack, json!({"control_plane_flavor": "cpu-32"})).await;
    let kubectl = Kubectl::of(&tenant.admin, &cluster).await;
    let gpus = r"get nodes -l gpuaas.io/pool=workers -o jsonpath={.items[*].status.allocatable.nvidia\.com/gpu}";
    assert_eq!(kubectl.run(gpus).await.succeeded(), "8 8");

    let viewer = stack
        .caller("acme", json!({"sub": "viewer", "domain_id": "acme", "roles": ["Tenant Viewer"]}))
        .await;
    let viewer = Kubectl::of(&viewer, &cluster).await;
    assert_eq!(viewer.run(gpus).await.succeeded(), "8 8");
    for forbidden in [
        "delete node workers-1",
        "get secrets -n gpuaas-system",
        "create token gpuaas-agent -n gpuaas-system",
    ] {
        viewer.run(forbidden).await.failed("forbidden");
    }

    kubectl.apply(TRAINING).await;
    let running_on = async || {
        let query = "get pods -l app=trainer --field-selector status.phase=Running -o jsonpath={.items[*].spec.nodeName}";
        eventually("the pod to run", || async {
            Some(kubectl.run(query).await.succeeded()).filter(|it| !it.is_empty())
        })
        .await
    };
    let first = running_on().await;
    cluster.until(|it| member(it, &first)["gpus_used"] == 8 && it["gpus_available"] == 8).await;

    cluster
        .post("/scale", json!({"remove_node_ids": [cluster.node(&first).await["node_id"]]}))
        .await
        .expect(202);
    let is_budget = |it: &Value| {
        text(&it["name"]).starts_with("default/trainer-")
            && text(&it["reason"]).contains("disruption budget")
    };
    let held = cluster
        .until(|it| member(it, &first)["blockers"].as_array().unwrap().iter().any(is_budget))
        .await;
    assert_eq!((&held["state"], running_on().await), (&json!("SCALING"), first.clone()));

    kubectl.run("delete pdb trainer").await.succeeded();
    let shrunk = cluster.await_state("ACTIVE").await;
    assert_eq!(names(&shrunk), ["control-plane-1", &running_on().await]);
    kubectl.run(&format!("get node {first}")).await.failed("not found");
    cluster.delete().await;
    eventually("the servers to end", || async {
        (cluster.truth().await["ended"] == true).then_some(())
    })
    .await;
}

/// The real API server also has its say on every object that we apply, Slurm's included.
#[tokio::test]
async fn kubeadm_accepts_every_configuration_and_etcd_every_snapshot() {
    let mut minio = Minio::new("snapshots");
    minio.start().await;
    let stack =
        start(2, &format!("[compass-orchestrator.snapshots.s3]\n{}", minio.settings())).await;
    let tenant = stack.onboard("acme", json!({})).await;
    let pool = json!({"name": "spare", "flavor": "h100-8", "worker_count": 1, "labels": {"example.com/team": "ml"}, "taints": ["a:NoSchedule", "b=c:NoExecute"]});
    let wish = json!({
        "kind": "SLURM",
        "kubernetes_version": "1.33",
        "control_plane_count": 3,
        "control_plane_flavor": "cpu-32",
        "worker_count": 1,
        "pools": [pool],
        "addons": ["network-operator", "lustre-csi", "vast-csi"],
    });
    let cluster = tenant.active_cluster(&stack, wish).await;

    let (scratch, mut kinds) = (Scratch::new(), BTreeSet::new());
    let validate = async |file: &str| {
        tools::run(
            tools::command("kubeadm")
                .args(["config", "validate", "--config"])
                .arg(scratch.write("kubeadm.yaml", file)),
        )
        .await
    };
    for node in cluster.read().await["nodes"].as_array().unwrap() {
        for file in stack.hardware(node).await["kubeadm_configurations"]
            .as_array()
            .unwrap()
            .iter()
            .map(text)
        {
            validate(file).await.succeeded();
            validate(&file.replacen('{', r#"{"colour":"red","#, 1)).await.failed("colour");
            kinds.insert(
                ["JoinConfiguration", "certificateKey", "taints"].map(|word| file.contains(word)),
            );
        }
    }
    assert_eq!(
        kinds.len(),
        5,
        "init, the upload of certificates, and three kinds of join: {kinds:?}"
    );

    assert_eq!(
        cluster.change("/upgrade", json!({"kubernetes_version": "1.34"})).await["operation_error"],
        ""
    );

    let snapshot = tenant
        .admin
        .until(&cluster.path("/snapshots"), |it| it["items"][0].is_object())
        .await["items"][0]
        .take();
    let id = text(&snapshot["snapshot_id"]);
    let token =
        stack.token("acme", json!({"domain_id": "acme", "roles": ["Tenant Administrator"]})).await;
    let url = format!(
        "{}{}",
        stack.inner.manifest.api,
        cluster.path(&format!("/snapshots/{id}/download"))
    );
    let download = stack
        .inner
        .portal_https()
        .unwrap()
        .build()
        .unwrap()
        .post(url)
        .bearer_auth(token)
        .json(&json!({}));
    let file = download.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap();
    let stored = minio.read(&format!("etcd/acme/{}/{id}.sealed", cluster.id)).await;
    assert!(
        String::from_utf8_lossy(&file).contains("/registry/") && !stored.contains("/registry/")
    );
    std::fs::write(scratch.path("snapshot.db"), file).unwrap();
    let mut restore = tools::command("etcdctl");
    restore
        .args(["snapshot", "restore"])
        .arg(scratch.path("snapshot.db"))
        .arg("--data-dir")
        .arg(scratch.path("restored"));
    tools::run(&mut restore).await.succeeded();
}

#[tokio::test]
async fn the_agents_own_command_reports_on_an_adopted_cluster_with_the_rights_of_its_manifest() {
    let (stack, foreign) =
        tokio::join!(Stack::start(1, ""), crate::kubernetes::cluster::Cluster::start());
    let tenant = stack.onboard("acme", json!({})).await;
    let as_it_is = foreign.kubectl(&["config", "view", "--raw"]).await;
    tenant.register_cluster("lab", &as_it_is, 1).await.refused(
        400,
        "INVALID_ARGUMENT",
        "--flatten",
    );
    let flattened = foreign.kubectl(&["config", "view", "--flatten"]).await;
    let registered = tenant.register_cluster("lab", &flattened, 1).await.expect(202);
    let (cluster, admin) = (tenant.cluster(&stack, &registered), Kubectl::new(&flattened.into()));
    admin.apply(text(&registered["agent_manifest"])).await;
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "capacity": {"nvidia.com/gpu": "4"}});
    foreign.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "rig"}, "status": status}).to_string()).await;

    // What a kubelet would give its pod.
    let pod = Scratch::new();
    let decoded = async |query: &str| {
        String::from_utf8(STANDARD.decode(admin.run(query).await.succeeded()).unwrap()).unwrap()
    };
    pod.write(
        "bootstrap.json",
        &decoded(r"get secret gpuaas-agent -n gpuaas-system -o jsonpath={.data.bootstrap\.json}")
            .await,
    );
    pod.write(
        "ca.crt",
        &decoded("config view --raw -o jsonpath={.clusters[0].cluster.certificate-authority-data}")
            .await,
    );
    pod.write("token", &admin.run("create token gpuaas-agent -n gpuaas-system").await.succeeded());
    let endpoint = cluster.read().await["endpoint"].take();
    let agent = Process::new("agent", BINARY, pod.path("log"))
        .args(["cluster-agent", "--config=bootstrap.json", "--service-account=."])
        .current_dir(pod.path(""))
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", text(&endpoint).rsplit(':').next().unwrap());
    let mut supervisor = Supervisor::new();
    supervisor.start([agent]).await.unwrap();

    assert_eq!(cluster.await_state("ACTIVE").await["gpus_total"], 4);
    Kubectl::of(&tenant.admin, &cluster).await.run("cordon rig").await.succeeded();
    cluster.until(|it| it["gpus_available"] == 0).await;
    cluster.delete().await;
    admin.run("get node rig").await.succeeded();
    supervisor.stop().await;
}
