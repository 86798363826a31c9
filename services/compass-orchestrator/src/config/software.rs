//! The `[software]` section, and the choice of a version from it.

use std::collections::{BTreeMap, BTreeSet};

use agent::cluster::Version;
use domain::{Error, Result, quoted};
use serde::Deserialize;

use crate::model::AddonName;

/// What clusters are made of, and where it comes from.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Software {
    /// Holds the charts under `charts/`, and mirrors every image.
    pub registry: String,
    /// A mirror of Kubernetes' apt repositories, up to `/v1.34/deb/`.
    pub packages: String,
    pub kubernetes_versions: Vec<Version>,
    pub os_image: String,
    /// These three lie in the registry.
    pub agent_image: String,
    pub kube_vip_image: String,
    pub mariadb_image: String,
    pub charts: BTreeMap<AddonName, ChartConfig>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChartConfig {
    pub version: Option<String>,
    /// In YAML, laid over ours.
    values: String,
}

impl Default for Software {
    fn default() -> Self {
        Self {
            registry: "localhost:5000".into(),
            packages: "http://localhost:3142/kubernetes".into(),
            kubernetes_versions: vec![
                Version { minor: 33, patch: 4 },
                Version { minor: 34, patch: 3 },
            ],
            os_image: "ubuntu-24.04".into(),
            agent_image: concat!("gpuaas/gpuaas:", env!("CARGO_PKG_VERSION")).into(),
            kube_vip_image: "kube-vip/kube-vip:v1.0.2".into(),
            mariadb_image: "library/mariadb:11.4.9".into(),
            charts: BTreeMap::new(),
        }
    }
}

impl Software {
    /// Without a patch, the latest of that minor version. Without anything, the newest of all.
    pub fn version(&self, text: &str) -> Result<Version> {
        let bare = text.trim().trim_start_matches(['v', 'V']);
        let is_meant =
            |it: &Version| ["", &it.to_string(), &format!("1.{}", it.minor)].contains(&bare);
        self.kubernetes_versions.iter().copied().filter(is_meant).max().ok_or_else(|| {
            let (text, known) = (quoted(text), self.version_names().join(", "));
            Error::invalid(
                "kubernetes_version",
                format!("{text} is not supported; the choices are [{known}]"),
            )
        })
    }

    /// Oldest first.
    pub fn version_names(&self) -> Vec<String> {
        let sorted = BTreeSet::from_iter(&self.kubernetes_versions);
        sorted.into_iter().map(Version::to_string).collect()
    }

    pub fn chart_version(&self, name: AddonName) -> String {
        let set = self.charts.get(&name).and_then(|chart| chart.version.clone());
        set.unwrap_or_else(|| name.pinned_version().into())
    }

    pub fn image(&self, path: &str) -> String {
        format!("{}/{path}", self.registry)
    }
}

impl ChartConfig {
    /// `None` unless they are a map.
    pub fn values(&self) -> Option<serde_json::Value> {
        let text = Some(self.values.trim_end()).filter(|it| !it.is_empty()).unwrap_or("{}");
        serde_saphyr::from_str(text).ok().filter(serde_json::Value::is_object)
    }
}
