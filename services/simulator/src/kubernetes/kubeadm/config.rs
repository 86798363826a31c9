//! The part of `kubeadm.k8s.io/v1beta4` that the simulator acts on. Any other field is refused.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

#[derive(Default)]
pub struct Configuration {
    pub init: Option<Init>,
    pub cluster: Option<Cluster>,
    pub join: Option<Join>,
}

#[derive(Deserialize)]
#[serde(tag = "kind")]
enum Document {
    #[serde(rename = "InitConfiguration")]
    Init(Init),
    #[serde(rename = "ClusterConfiguration")]
    Cluster(Cluster),
    #[serde(rename = "JoinConfiguration")]
    Join(Join),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Init {
    bootstrap_tokens: Vec<Value>,
    #[serde(rename = "localAPIEndpoint")]
    pub local_api_endpoint: Option<Endpoint>,
    pub node_registration: Registration,
    pub certificate_key: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Cluster {
    pub cluster_name: String,
    pub kubernetes_version: String,
    pub control_plane_endpoint: String,
    networking: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Join {
    pub discovery: Discovery,
    pub node_registration: Registration,
    pub control_plane: Option<ControlPlane>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Discovery {
    pub bootstrap_token: Token,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Token {
    pub api_server_endpoint: String,
    pub token: String,
    pub ca_cert_hashes: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ControlPlane {
    pub certificate_key: String,
    #[serde(rename = "localAPIEndpoint")]
    pub local_api_endpoint: Endpoint,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Endpoint {
    pub advertise_address: String,
    #[serde(rename = "bindPort")]
    _bind_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Registration {
    pub name: String,
    cri_socket: String,
    kubelet_extra_args: Vec<Argument>,
    pub taints: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Argument {
    name: String,
    value: String,
}

impl Configuration {
    /// Each document is in JSON.
    pub fn read(file: &str) -> Result<Self> {
        let mut read = Self::default();
        for text in file.split("---\n").filter(|it| !it.trim().is_empty()) {
            let mut fields: serde_json::Map<String, Value> = serde_json::from_str(text)?;
            ensure!(
                fields.remove("apiVersion").is_some_and(|it| it == "kubeadm.k8s.io/v1beta4"),
                "your configuration file uses an old API spec"
            );
            match serde_json::from_value(fields.into())
                .context("error unmarshaling configuration")?
            {
                Document::Init(init) => read.init = Some(init),
                Document::Cluster(cluster) => read.cluster = Some(cluster),
                Document::Join(join) => read.join = Some(join),
            }
        }
        read.check().map(|()| read)
    }

    fn check(&self) -> Result<()> {
        let is_key = |key: &String| key.len() == 64 && key.bytes().all(|it| it.is_ascii_hexdigit());
        let joining =
            self.join.iter().flat_map(|it| &it.control_plane).map(|it| &it.certificate_key);
        ensure!(
            self.init.iter().flat_map(|it| &it.certificate_key).chain(joining).all(is_key),
            "certificateKey: Invalid value: must be a hex-encoded AES key of 32 bytes"
        );
        for Token { token, .. } in self.join.iter().map(|it| &it.discovery.bootstrap_token) {
            let is_part = |part: &str, length| {
                part.len() == length
                    && part.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
            };
            ensure!(
                token
                    .split_once('.')
                    .is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16)),
                "the bootstrap token is invalid"
            );
        }
        let registrations = self
            .init
            .iter()
            .map(|it| &it.node_registration)
            .chain(self.join.iter().map(|it| &it.node_registration));
        for name in
            registrations.map(|it| &it.name).chain(self.cluster.iter().map(|it| &it.cluster_name))
        {
            let is_plain =
                name.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-');
            ensure!(
                is_plain && name.len() <= 63,
                "name: Invalid value: {name:?}: must be a lowercase RFC 1123 subdomain"
            );
        }
        Ok(())
    }
}

impl Cluster {
    /// For how many nodes, each of which takes a /24.
    pub fn room(&self) -> Result<usize> {
        let length = self
            .networking
            .get("podSubnet")
            .and_then(|it| it.split_once('/')?.1.parse::<u32>().ok());
        Ok(1 << length.and_then(|it| 24_u32.checked_sub(it)).context(
            "networking.podSubnet: the size of podSubnet is smaller than the size of node subnet",
        )?)
    }
}

impl Registration {
    pub fn labels(&self) -> Result<BTreeMap<&str, &str>> {
        let lists = self.kubelet_extra_args.iter().filter(|it| it.name == "node-labels");
        let labels = BTreeMap::from_iter(
            lists.flat_map(|it| it.value.split(',')).filter_map(|it| it.split_once('=')),
        );
        let own =
            labels.keys().find(|key| key.contains("kubernetes.io/") || key.contains("k8s.io/"));
        ensure!(
            own.is_none(),
            "the kubelet refuses unknown reserved labels in --node-labels: {own:?}"
        );
        Ok(labels)
    }
}
