//! Helm. No chart is fetched: a release keeps its values, and one Deployment stands for its pods.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Fault;
use super::programs::{ADMIN_CONFIG, unknown};
use crate::host::SimulatedHost;

/// A chart, and one whose resources or webhooks it needs.
const NEEDS: [(&str, &str); 3] = [
    ("slurm-operator", "cert-manager"),
    ("slurm-operator", "slurm-operator-crds"),
    ("slurm", "slurm-operator"),
];

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Release {
    chart: String,
    version: String,
    namespace: String,
    pub values: Value,
}

impl SimulatedHost {
    pub(super) async fn helm(&self, words: &[&str], input: &str) -> Result<String> {
        let &[
            "upgrade",
            "--install",
            name,
            chart,
            "--version",
            version,
            "--namespace",
            namespace,
            "--kubeconfig",
            ADMIN_CONFIG,
            "--values",
            "-",
        ] = words.strip_suffix(&["--wait"]).unwrap_or(words)
        else {
            return unknown(words);
        };
        let (client, values) = (self.administrator().await?, serde_json::from_str(input)?);
        {
            let world = self.site.read();
            let cluster = world.serving(&client.cluster)?;
            ensure!(
                chart.starts_with("oci://") && cluster.fault != Fault::Helm,
                "Error: failed to download {chart:?} at version {version:?}"
            );
            for (_, needed) in NEEDS.iter().filter(|(chart, _)| *chart == name) {
                ensure!(
                    cluster.releases.contains_key(*needed),
                    "Error: resource mapping not found: ensure {needed} is installed first"
                );
            }
        }
        if !name.ends_with("-crds") {
            client.apply(&stand_in(name, namespace, version)).await?;
        }
        let mut world = self.site.write();
        let cluster = world.cluster_mut(&client.cluster)?;
        cluster.releases.insert(
            name.into(),
            Release {
                chart: chart.into(),
                version: version.into(),
                namespace: namespace.into(),
                values,
            },
        );
        cluster.history.push(format!("helm {name}"));
        client.running.changed.notify_one();
        Ok(String::new())
    }
}

fn stand_in(name: &str, namespace: &str, version: &str) -> Value {
    let labels = json!({"app.kubernetes.io/instance": name});
    let pod = json!({
        "containers": [{"name": "simulated", "image": "simulated"}],
        "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": {"helm.sh/chart": format!("{name}-{version}")},
            "annotations": {"meta.helm.sh/release-name": name},
        },
        "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}
