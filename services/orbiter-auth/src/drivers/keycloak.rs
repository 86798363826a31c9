//! The portal's identity provider: how it names issuers, and where it publishes their keys.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Context;
use domain::{RealmName, Result};
use jsonwebtoken::DecodingKey;
use mesh::{outside::Http, retry::Policy};
use reqwest::{Method, StatusCode};
use serde::Deserialize;

use crate::config::Identity;

/// Short, because a caller is waiting.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_KEY_SET_BYTES: usize = 1 << 20;

/// A realm's RS256 signing keys, by key id.
pub type Keys = HashMap<String, DecodingKey>;

#[derive(Clone)]
pub struct Keycloak {
    http: Arc<Http>,
    /// An issuer is this, followed by its realm.
    issuer_prefix: String,
}

impl Keycloak {
    pub fn new(config: &Identity) -> anyhow::Result<Self> {
        let url = config.base_url.parse().context("bad setting `identity.base_url`")?;
        let ca_file = config.ca_file.as_deref();
        let http = Http::new("identity", &url, ca_file, TIMEOUT, Policy::UNAVAILABLE)?;
        Ok(Self {
            http: Arc::new(http.pausing_as_one().reading_at_most(MAX_KEY_SET_BYTES)),
            issuer_prefix: format!("{}/realms/", config.base_url.trim_end_matches('/')),
        })
    }

    /// The realm whose issuer is exactly this, if it is one of this provider's.
    pub fn realm_of(&self, issuer: &str) -> Option<RealmName> {
        issuer.strip_prefix(&self.issuer_prefix)?.parse().ok()
    }

    /// What the realm signs with at present. A realm that the provider lacks has no keys.
    pub async fn signing_keys(&self, realm: &RealmName) -> Result<Keys> {
        let path = format!("/realms/{realm}/protocol/openid-connect/certs");
        let reply = self.http.send(self.http.request(Method::GET, &path)).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(Keys::new());
        }
        let set: KeySet = reply.accepted("list its keys")?.json()?;
        Ok(set.keys.iter().filter_map(signing_key).collect())
    }
}

/// Entries are read one by one, so that a kind of key we do not know spoils none of the others.
#[derive(Deserialize)]
struct KeySet {
    keys: Vec<serde_json::Value>,
}

#[derive(Deserialize)]
struct RsaKey {
    kid: String,
    kty: String,
    r#use: Option<String>,
    alg: Option<String>,
    n: String,
    e: String,
}

fn signing_key(entry: &serde_json::Value) -> Option<(String, DecodingKey)> {
    let RsaKey { kid, kty, r#use, alg, n, e } = RsaKey::deserialize(entry).ok()?;
    let key = DecodingKey::from_rsa_components(&n, &e).ok()?;
    let signs = r#use.is_none_or(|r#use| r#use == "sig") && alg.is_none_or(|alg| alg == "RS256");
    (kty == "RSA" && signs).then_some((kid, key))
}
