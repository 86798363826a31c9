//! The simulator's control routes.

use anyhow::{Context, Result};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::api::{Api, Page};

#[derive(Clone)]
pub struct Sim(Api);

impl Sim {
    pub(super) fn new(base: &str) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        Ok(Self(Api::new(http, base)))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.0.read(path).await
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        Ok(self.get::<Page<T>>(path).await?.items)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<T> {
        let answer = self.0.post(path, &body).await?;
        answer.json().with_context(|| format!("the simulator refused {path}"))
    }

    /// A token from the portal's identity provider, valid for an hour.
    pub async fn token(&self, realm: &str, claims: Value) -> Result<String> {
        #[derive(Deserialize)]
        struct Minted {
            access_token: String,
        }
        let minted: Minted = self.post("/token", json!({"realm": realm, "claims": claims})).await?;
        Ok(minted.access_token)
    }

    pub async fn operator_token(&self) -> Result<String> {
        self.token("platform", json!({"roles": ["Platform Super Admin"]})).await
    }

    /// Replaces a device's fault. `none` heals it.
    pub async fn break_device(&self, device: &str, kind: &str) -> Result<()> {
        let path = format!("/devices/{device}/faults");
        self.post::<Value>(&path, json!({"kind": kind})).await.map(drop)
    }

    /// Replaces a machine's fault. `none` heals it.
    pub async fn break_machine(&self, machine_id: &str, kind: &str) -> Result<()> {
        let path = format!("/machines/{machine_id}/faults");
        self.post::<Value>(&path, json!({"kind": kind})).await.map(drop)
    }
}
