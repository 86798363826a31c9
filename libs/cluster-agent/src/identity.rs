//! The agent's key and the roots that it trusts. A pod has no disk, so they are kept in a Secret.

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use domain::ClusterId;
use pki::{Credentials, Key, Roots};
use proto::orchestrator::v1::EnrollClusterRequest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{Api, Bootstrap, HEARTBEAT, Method, NAMESPACE, manifest::STATE};

pub struct Identity {
    key: String,
    pub roots: Roots,
}

#[derive(Deserialize, Serialize)]
struct State {
    cluster_id: ClusterId,
    key: String,
    roots: String,
    /// The manifest's roots, as they were when this was saved.
    first_roots: String,
}

impl Identity {
    /// A new key is saved before anyone sees it, since the token binds to the first that uses it.
    pub async fn load(bootstrap: &Bootstrap, api: &impl Api) -> Result<Self> {
        let secret: Value = api.send(Method::GET, &path(), None).await?.json()?;
        let saved = secret["data"]["state"].as_str().and_then(|text| STANDARD.decode(text).ok());
        let saved = saved.and_then(|json| serde_json::from_slice::<State>(&json).ok());
        if let Some(state) = saved.filter(|state| state.cluster_id == bootstrap.cluster_id) {
            // A manifest that was made anew knows better.
            let roots =
                if state.first_roots == bootstrap.ca { &state.roots } else { &bootstrap.ca };
            return Ok(Self { key: state.key, roots: Roots::from_pem(roots)? });
        }
        let new = Self { key: Key::generate()?.to_pem(), roots: Roots::from_pem(&bootstrap.ca)? };
        // With the version that was read, so that of two pods only one has its key kept.
        new.save(bootstrap, api, &secret["metadata"]["resourceVersion"]).await.map(|()| new)
    }

    /// The same key gets the same certificate, until that is due.
    pub async fn enrol(&self, bootstrap: &Bootstrap) -> Result<Credentials> {
        let request = EnrollClusterRequest {
            cluster_id: bootstrap.cluster_id.to_string(),
            token: bootstrap.token.clone(),
            signing_request: Key::from_pem(&self.key)?.signing_request()?,
        };
        let mut client = crate::client(bootstrap, &self.roots, None)?;
        let reply = timeout(3 * HEARTBEAT, client.enroll_cluster(request))
            .await
            .context("no reply came")??;
        Ok(Credentials::from_pem(&reply.get_ref().certificate, &self.key)?)
    }

    pub async fn trust(&self, roots: &str, bootstrap: &Bootstrap, api: &impl Api) -> Result<()> {
        if self.roots.to_pem() == roots {
            return Ok(());
        }
        self.roots.replace(roots)?;
        self.save(bootstrap, api, &Value::Null).await
    }

    async fn save(&self, bootstrap: &Bootstrap, api: &impl Api, version: &Value) -> Result<()> {
        let (cluster_id, first_roots) = (bootstrap.cluster_id.clone(), bootstrap.ca.clone());
        let state =
            State { cluster_id, key: self.key.clone(), roots: self.roots.to_pem(), first_roots };
        let mut patch =
            json!({ "data": { "state": STANDARD.encode(serde_json::to_vec(&state)?) } });
        if !version.is_null() {
            patch["metadata"] = json!({ "resourceVersion": version });
        }
        let saved = api.send(Method::PATCH, &path(), Some(&patch)).await?.json::<Value>();
        saved.map(drop).context("cannot save the agent's key")
    }
}

fn path() -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/secrets/{STATE}")
}
