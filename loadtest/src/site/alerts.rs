//! Plays the rule engine, and subscribers.

use std::{net::SocketAddr, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use devstack::replica_names;
use reqwest::Identity;
use serde_json::{Value, json};
use tokio::process::Command;

use super::Site;
use crate::api::Api;

const RELAY: &str = "alert-relay";
const NAME: &str = "alert-relay.gpuaas.internal";

/// alert-relay's intake at each replica.
#[derive(Clone)]
pub struct Intake(pub Vec<Api>);

impl Intake {
    /// As `client/prometheus`, with a new certificate.
    pub async fn open(site: &Site, gpuaas: &Path) -> Result<Self> {
        Self::showing(site, &site.issue_client(gpuaas, "prometheus").await?)
    }

    /// `pem` is a certificate and its key.
    pub fn showing(site: &Site, pem: &str) -> Result<Self> {
        let connect = |replica: String| {
            let address: SocketAddr =
                serde_json::from_value(site.settings(&replica)?["intake"]["listen"].take())?;
            let client =
                site.https()?.identity(Identity::from_pem(pem.as_bytes())?).resolve(NAME, address);
            let client = client.timeout(Duration::from_secs(60)).build()?;
            Ok(Api::new(client, &format!("https://{NAME}:{}", address.port())))
        };
        let replicas =
            replica_names(RELAY).take_while(|name| site.manifest.pids.contains_key(name));
        replicas.map(connect).collect::<Result<_>>().map(Self)
    }

    /// Sends to every replica, as Prometheus does. It succeeds if one takes all the alerts.
    pub async fn send(&self, alerts: &[Value]) -> Result<()> {
        let body = &Value::from(alerts);
        let send = async |replica: &Api| {
            let receipt: Value = replica.post("/api/v2/alerts", body).await?.json()?;
            ensure!(receipt["accepted"] == alerts.len(), "some alerts were rejected: {receipt}");
            Ok(())
        };
        let outcomes = futures::future::join_all(self.0.iter().map(send)).await;
        outcomes.into_iter().reduce(Result::or).context("the site has no alert-relay")?
    }
}

impl Site {
    /// The certificate and the key of `client/NAME`, in PEM.
    pub async fn issue_client(&self, gpuaas: &Path, name: &str) -> Result<String> {
        let out = tempfile::tempdir()?;
        let mut issue = Command::new(gpuaas);
        issue.args([
            "pki",
            "issue",
            "--config",
            "config/site-manager.toml",
            &format!("client/{name}"),
            "--out",
        ]);
        let output = issue.arg(out.path()).current_dir(&self.dir).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let read = |kind| self.read(out.path().join(format!("{name}.{kind}")));
        Ok(read("pem")? + &read("key")?)
    }

    /// The body of a subscription whose calls come to the simulator's inbox, and get `status`. With 0
    /// they hang.
    pub fn subscriber(&self, status: u16, name: &str) -> Result<Value> {
        let settings = self.settings(RELAY)?;
        let portal = settings["portal"]["base_url"].as_str().context("the site has no portal")?;
        Ok(json!({
            "url": format!("{portal}/subscribers/{status}/{name}"),
            "client_certificate": self.read(&self.manifest.cert)?,
            "client_key": self.read(&self.manifest.key)?,
        }))
    }
}
