//! A client of the simulator's control routes.

use std::time::Duration;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Sim {
    http: reqwest::Client,
    base: String,
}

/// For loopback only.
pub fn plain_http() -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.timeout(Duration::from_secs(30)).build()
}

impl Sim {
    pub fn new(base: String) -> anyhow::Result<Self> {
        Ok(Self { http: plain_http()?, base })
    }

    /// A token from the portal's identity provider.
    pub async fn token(&self, realm: &str, claims: Value) -> anyhow::Result<String> {
        #[derive(Deserialize)]
        struct Minted {
            access_token: String,
        }
        let body = json!({ "realm": realm, "claims": claims });
        let reply = self.http.post(format!("{}/token", self.base)).json(&body).send().await?;
        Ok(reply.error_for_status()?.json::<Minted>().await?.access_token)
    }

    pub async fn platform_token(&self) -> anyhow::Result<String> {
        self.token("platform", json!({ "roles": ["Platform Super Admin"] })).await
    }

    pub async fn raise_xid(&self, machine_id: &str, code: u32) -> anyhow::Result<()> {
        let request = self.http.post(format!("{}/machines/{machine_id}/faults", self.base));
        request.json(&json!({ "kind": "xid", "code": code })).send().await?.error_for_status()?;
        Ok(())
    }

    /// Keeps a machine's GPUs so many percent busy.
    pub async fn load(&self, machine_id: &str, percent: usize) -> anyhow::Result<()> {
        let load = json!({ "gpu": percent, "gpu_memory": percent * 4 / 5, "cpu": percent / 2 });
        let request = self.http.post(format!("{}/machines/{machine_id}/load", self.base));
        request.json(&load).send().await?.error_for_status()?;
        Ok(())
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<Vec<T>> {
        #[derive(Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        let reply = self.http.get(format!("{}{path}", self.base)).send().await?;
        Ok(reply.error_for_status()?.json::<List<T>>().await?.items)
    }
}
