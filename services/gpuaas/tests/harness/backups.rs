//! Backs a stack up and restores it, as its operator would.

use std::{fs, process::Output};

use serde_json::Value;

use super::{
    Site,
    command::{gpuaas, success},
    eventually, text,
};

pub const WITH_DATABASES: [&str; 8] = [
    "orbiter-auth",
    "orbiter-metering",
    "alert-relay",
    "site-manager",
    "baremetal-manager",
    "compass-orchestrator",
    "network-manager",
    "storage-plugin",
];

impl Site {
    pub fn database_url(&self, service: &str) -> String {
        text(&self.settings(service)["database"]["url"]).to_owned()
    }

    /// `lines` are the settings beside `[databases]`.
    pub fn configure_backups(&self, lines: &str) {
        let urls = WITH_DATABASES.map(|it| format!("{it} = '{}'\n", self.database_url(it)));
        let settings = format!("{lines}\n[databases]\n{}", urls.concat());
        fs::write(self.dir.join("config/backup.toml"), settings).unwrap();
    }

    pub async fn backup(&self, args: &[&str]) -> Output {
        let args = [&["backup", "--config", "config/backup.toml"], args].concat();
        gpuaas(&self.dir, &args, &[]).await
    }

    /// Returns its name.
    pub async fn take_backup(&self) -> String {
        let said = success(&self.backup(&[]).await);
        said.strip_prefix("Took backup ").unwrap().split_once(": ").unwrap().0.to_owned()
    }

    pub async fn restore(&self, args: &[&str]) -> Output {
        gpuaas(&self.dir, &[&["restore", "--config-dir", "config"], args].concat(), &[]).await
    }

    pub async fn comparison(&self) -> Value {
        success(&self.restore(&["compare", "--json"]).await).parse().unwrap()
    }

    /// Returns what it printed, once the edge reaches every service again.
    pub async fn accept(&self, comparison: &Value) -> String {
        let said = success(&self.restore(&["accept", text(&comparison["digest"])]).await);
        for service in WITH_DATABASES {
            eventually(service, || self.admin(service, "/health")).await;
        }
        let operator = self.operator().await;
        for path in [
            "/api/tenants",
            "/api/metering/rate-cards",
            "/api/alerts/subscriptions",
            "/api/pki",
            "/api/baremetal-manager/flavors",
            "/api/orbiter/clusters",
            "/api/network-manager/pools",
            "/api/storage/overdue",
        ] {
            let answers = || async { (operator.get(path).await.status == 200).then_some(()) };
            eventually(path, answers).await;
        }
        said
    }
}
