//! etcd and kube-apiserver on loopback, with RBAC.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{
    daemon::{Daemon, Scratch},
    tools,
};

pub const CRD: &str = "crd/sites.forge.nvidia.io";
const ADMIN_TOKEN: &str = "the-administrators-token";

pub struct Cluster {
    pub api_server: Daemon,
    _etcd: Daemon,
    url: String,
    scratch: Scratch,
}

impl Cluster {
    /// Has nothing of ours in it.
    pub async fn start() -> Self {
        let mut scratch = Scratch::new();
        let [clients, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", scratch.port()));
        let etcd = format!(
            "--data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients}
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
             --initial-cluster=default={peers}"
        );
        let etcd = Daemon::start("etcd", &scratch, &etcd).await;

        let port = scratch.port();
        let url = format!("https://127.0.0.1:{port}");
        scratch.write("tokens.csv", &format!("{ADMIN_TOKEN},admin,admin,system:masters\n"));
        let api_server = format!(
            "--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
             --secure-port={port} --tls-cert-file=api.pem --tls-private-key-file=api.key
             --token-auth-file=tokens.csv --authorization-mode=RBAC
             --service-account-key-file=api.key --service-account-signing-key-file=api.key
             --service-account-issuer={url} --service-cluster-ip-range=10.96.0.0/24
             --endpoint-reconciler-type=none"
        );
        let api_server = Daemon::start("kube-apiserver", &scratch, &api_server).await;

        let cluster = Self { api_server, _etcd: etcd, url, scratch };
        cluster.write_kubeconfig("admin", ADMIN_TOKEN);
        cluster.await_ready().await;
        cluster
    }

    pub async fn await_ready(&self) {
        let https = self.scratch.https();
        let probe = || async {
            let request = https.get(format!("{}/readyz", self.url)).bearer_auth(ADMIN_TOKEN);
            request.send().await?.error_for_status()?;
            Ok(())
        };
        self.api_server.ready(probe).await;
    }

    /// As the docs say to.
    pub async fn install(&self) {
        self.kubectl(&["apply", "-f", shipped("").to_str().unwrap()]).await;
        self.kubectl(&["wait", "--for=condition=Established", CRD]).await;
    }

    /// As an administrator. Asserts success, and gives the output.
    pub async fn kubectl(&self, arguments: &[&str]) -> String {
        let mut kubectl = tools::command("kubectl");
        kubectl.env("HOME", self.scratch.path("home"));
        kubectl.env("KUBECONFIG", self.scratch.path("admin.kubeconfig"));
        tools::run(kubectl.args(arguments)).await.succeeded()
    }

    pub async fn create(&self, manifest: &str) {
        let file = self.scratch.write(&uuid::Uuid::new_v4().to_string(), manifest);
        self.kubectl(&["create", "-f", file.to_str().unwrap()]).await;
    }

    pub async fn object(&self, uuid: &str) -> Value {
        self.kubectl(&["get", "site", &format!("site-{uuid}"), "-o=json"]).await.parse().unwrap()
    }

    /// With a token of the shipped ServiceAccount, and so with only its Role.
    pub async fn kubeconfig(&self, namespace: &str) -> PathBuf {
        let token = self.kubectl(&["create", "token", "site-manager", "-n", namespace]).await;
        self.write_kubeconfig(namespace, token.trim())
    }

    /// Overrides that go on from inside `[site-manager.sites]`.
    pub async fn settings(&self, namespace: &str) -> String {
        let kubeconfig = self.kubeconfig(namespace).await;
        format!(
            "store = 'kubernetes'
             [site-manager.kubernetes]
             namespace = '{namespace}'
             kubeconfig = '{}'",
            kubeconfig.display()
        )
    }

    fn write_kubeconfig(&self, name: &str, token: &str) -> PathBuf {
        let cluster = json!({"server": self.url, "certificate-authority": "ca.pem"});
        let context = json!({"cluster": "test", "user": name, "namespace": "csm"});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        });
        self.scratch.write(&format!("{name}.kubeconfig"), &kubeconfig.to_string())
    }
}

/// A file in `deploy/crds`.
pub fn shipped(name: &str) -> PathBuf {
    tools::in_repository("deploy/crds").join(name)
}
