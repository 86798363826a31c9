//! What is put into a cluster: each add-on's chart, and the objects that must be there before it.

mod slurm;

use agent::cluster::Chart;
use cluster_agent::object;
use domain::{Result, time::Time};
use serde_json::{Value, json};

pub use self::slurm::{LOGIN_PORT, make_state_directories};
use crate::{
    config::Software,
    model::{Addon, AddonName, Cluster},
};

pub struct Recipe {
    pub objects: Vec<Value>,
    pub chart: Chart,
}

/// `password` is that of a Slurm cluster's database.
pub fn recipe(
    cluster: &Cluster,
    addon: &Addon,
    software: &Software,
    password: &str,
) -> Result<Recipe> {
    use AddonName::*;
    let anywhere = json!([{ "operator": "Exists" }]);
    // Every worker may be tainted, or away.
    let placed = json!({ "tolerations": control_plane_toleration() });
    let discovery =
        json!({ "worker": { "tolerations": anywhere }, "master": placed, "gc": placed });
    let (namespace, chart, mut values) = match addon.name {
        Cilium => (
            "kube-system",
            "cilium",
            json!({ "ipam": { "mode": "kubernetes" }, "operator": { "replicas": 1 } }),
        ),
        GpuOperator => (
            "gpu-operator",
            "gpu-operator",
            json!({
                // The node image has the driver, and an exporter on the same port.
                "driver": { "enabled": false },
                "dcgmExporter": { "enabled": false },
                "daemonsets": { "tolerations": anywhere },
                "node-feature-discovery": discovery,
            }),
        ),
        KubeStateMetrics => ("kube-system", "kube-state-metrics", placed),
        NetworkOperator => {
            ("network-operator", "network-operator", json!({ "nfd": { "enabled": false } }))
        }
        LustreCsi => ("lustre-csi-system", "lustre-csi-driver", json!({})),
        VastCsi => ("vast-csi", "vastcsi", json!({})),
        CertManager => (
            "cert-manager",
            "cert-manager",
            json!({
                "crds": { "enabled": true },
                "tolerations": control_plane_toleration(),
                "webhook": placed,
                "cainjector": placed,
                "startupapicheck": placed,
            }),
        ),
        SlurmOperatorCrds => ("slinky", "slurm-operator-crds", json!({})),
        SlurmOperator => {
            ("slinky", "slurm-operator", json!({ "operator": placed, "webhook": placed }))
        }
        Slurm => (slurm::NAMESPACE, "slurm", slurm::values(cluster)?),
    };
    if let Some(own) = software.charts.get(&addon.name).and_then(|chart| chart.values()) {
        overlay(&mut values, own);
    }

    // Each of these has pods that reach into their host.
    let privileged =
        json!({ "metadata": { "labels": { "pod-security.kubernetes.io/enforce": "privileged" } } });
    let mut objects = vec![object("v1", "Namespace", (None, namespace), privileged)];
    if addon.name == Slurm {
        objects.extend(slurm::objects(
            cluster,
            &software.image(&software.mariadb_image),
            password,
        )?);
    }
    let chart = Chart {
        release: addon.name.to_string(),
        namespace: namespace.into(),
        chart: format!("oci://{}/charts/{chart}", software.registry),
        version: addon.version.clone(),
        values,
        wait: matches!(addon.name, CertManager | SlurmOperator),
    };
    Ok(Recipe { objects, chart })
}

/// The Secret that makes a bootstrap token valid.
pub fn bootstrap_token(token: &str, node: &str, expires_at: Time) -> Value {
    let (id, secret) = token.split_once('.').unwrap_or_default();
    let data = json!({
        "description": format!("Joins {node}."),
        "token-id": id,
        "token-secret": secret,
        "expiration": expires_at.format("%Y-%m-%dT%H:%M:%SZ").to_string(),
        "usage-bootstrap-authentication": "true",
        "usage-bootstrap-signing": "true",
        "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
    });
    let rest = json!({ "type": "bootstrap.kubernetes.io/token", "stringData": data });
    object("v1", "Secret", (Some("kube-system"), &format!("bootstrap-token-{id}")), rest)
}

fn control_plane_toleration() -> Value {
    json!([{ "key": "node-role.kubernetes.io/control-plane", "operator": "Exists" }])
}

fn overlay(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            top.into_iter()
                .for_each(|(key, value)| overlay(base.entry(key).or_insert(Value::Null), value));
        }
        (base, top) => *base = top,
    }
}
