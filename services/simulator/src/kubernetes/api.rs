//! A cluster's API server, of either kind.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use cluster_agent::{Api, Https, Method, Reply};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PublicKeyData,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Notify, SetOnce, watch};

use super::{Cluster, model, text};
use crate::world::Site;

/// Those that are running, by their clusters' names.
#[derive(Default)]
pub struct Servers(pub(super) Mutex<HashMap<String, Arc<Running>>>);

#[derive(Default)]
pub(super) struct Running {
    /// Set once it answers or cannot start. A model has no client.
    pub client: SetOnce<Result<Option<Https>, String>>,
    /// Has the kubelets look at their machines again.
    pub changed: Notify,
    /// Counts a model's writes.
    pub writes: watch::Sender<u64>,
}

impl Servers {
    pub fn wake(&self, cluster: &str) {
        if let Some(running) = self.0.lock().get(cluster) {
            running.changed.notify_one();
        }
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Keys {
    pub ca: String,
    /// As a joining node pins it.
    pub ca_hash: String,
    pub certificate: String,
    pub key: String,
    pub admin_token: String,
}

impl Keys {
    pub fn generate() -> Result<Self> {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "kubernetes");
        let (ca_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
        let ca_hash =
            format!("sha256:{}", hex::encode(digest(&SHA256, &ca_key.subject_public_key_info())));
        let ca = CertifiedIssuer::self_signed(ca, ca_key)?;
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &ca)?.pem();
        let admin_token = format!("sim-admin-{}", uuid::Uuid::new_v4().simple());
        Ok(Self { ca: ca.pem(), ca_hash, certificate, key: key.serialize_pem(), admin_token })
    }
}

impl Cluster {
    /// A real server is reached on loopback, and not at the virtual IP.
    pub(super) fn url(&self) -> String {
        self.port.map_or_else(
            || format!("https://{}", self.endpoint),
            |port| format!("https://127.0.0.1:{port}"),
        )
    }

    pub(super) fn admin_kubeconfig(&self) -> String {
        let cluster = json!({"server": self.url(), "certificate-authority-data": BASE64_STANDARD.encode(&self.keys.ca)});
        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "admin",
            "clusters": [{"name": "kubernetes", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.keys.admin_token}}],
            "contexts": [{"name": "admin", "context": {"cluster": "kubernetes", "user": "admin"}}],
        });
        file.to_string()
    }
}

/// A client that fails while etcd has no quorum.
#[derive(Clone)]
pub(super) struct Client {
    pub site: Arc<Site>,
    pub cluster: String,
    pub running: Arc<Running>,
    pub https: Option<Https>,
}

impl Client {
    /// As the administrator, once the server has started.
    pub async fn of(site: &Arc<Site>, cluster: &str) -> Result<Self> {
        let running = site
            .api_servers
            .0
            .lock()
            .get(cluster)
            .cloned()
            .context("The connection to the server was refused")?;
        let https = running.client.wait().await.clone().map_err(|reason| anyhow!(reason))?;
        Ok(Self { site: site.clone(), cluster: cluster.to_owned(), running, https })
    }

    /// `None` for what does not exist.
    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        let reply = self.send(Method::GET, path, None).await?;
        (reply.status != 404).then(|| reply.json()).transpose()
    }

    /// What does not exist is left so.
    pub async fn change(&self, method: Method, path: &str, body: &Value) -> Result<()> {
        let reply = self.send(method, path, Some(body)).await?;
        if reply.status == 404 { Ok(()) } else { reply.json::<Value>().map(drop) }
    }

    /// One object, or a List.
    pub async fn apply(&self, manifest: &Value) -> Result<()> {
        for object in
            manifest["items"].as_array().map_or(std::slice::from_ref(manifest), Vec::as_slice)
        {
            let (version, metadata) = (text(&object["apiVersion"]), &object["metadata"]);
            let root = if version.contains('/') { "apis" } else { "api" };
            let within = metadata["namespace"]
                .as_str()
                .map(|it| format!("namespaces/{it}/"))
                .unwrap_or_default();
            let path =
                format!("/{root}/{version}/{within}{}s", text(&object["kind"]).to_lowercase());
            let mut reply = self.send(Method::POST, &path, Some(object)).await?;
            if reply.status == 409 {
                reply = self
                    .send(
                        Method::PATCH,
                        &format!("{path}/{}", text(&metadata["name"])),
                        Some(object),
                    )
                    .await?;
            }
            reply.json::<Value>()?;
        }
        Ok(())
    }

    /// One value of a Secret that was read.
    pub fn revealed(secret: &Value, key: &str) -> String {
        String::from_utf8_lossy(
            &BASE64_STANDARD.decode(text(&secret["data"][key])).unwrap_or_default(),
        )
        .into_owned()
    }
}

impl Api for Client {
    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        self.site.read().serving(&self.cluster)?;
        match &self.https {
            Some(https) => https.send(method, path, body).await,
            None => Ok(model::answer(self, &method, path, body.unwrap_or(&Value::Null))),
        }
    }

    async fn changed(&self, path: &str, version: &str) {
        match &self.https {
            Some(https) => https.changed(path, version).await,
            None => drop(
                self.running
                    .writes
                    .subscribe()
                    .wait_for(|count| count.to_string() != version)
                    .await,
            ),
        }
    }
}
