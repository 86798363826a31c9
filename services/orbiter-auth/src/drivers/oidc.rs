//! An OpenID Connect provider: where it publishes its keys, and what they are.

use std::{collections::HashMap, path::Path, sync::Arc, time::Duration};

use domain::{Error, Result};
use jsonwebtoken::DecodingKey;
use mesh::{
    outside::{Http, Reply},
    retry::Policy,
};
use reqwest::StatusCode;
use serde::Deserialize;
use url::Url;

/// Short, because a caller is waiting.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_KEY_SET_BYTES: usize = 1 << 20;

/// An issuer's RS256 signing keys, by key id.
pub type Keys = HashMap<String, DecodingKey>;

#[derive(Clone)]
pub struct Oidc(Arc<Http>);

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: Url,
}

impl Oidc {
    /// It will talk to the host of `url`, and to no other.
    pub fn new(section: &'static str, url: &str, ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let http = Http::new(section, &url.parse()?, ca_file, TIMEOUT, Policy::UNAVAILABLE)?;
        Ok(Self(Arc::new(http.pausing_as_one().reading_at_most(MAX_KEY_SET_BYTES))))
    }

    /// What the issuer signs with at present. One that the provider lacks has no keys.
    pub async fn signing_keys(&self, issuer: &str) -> Result<Keys> {
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let Some(reply) = self.get(&url.parse().map_err(Error::internal)?).await? else {
            return Ok(Keys::new());
        };
        let discovery: Discovery = reply.json()?;
        if discovery.issuer != issuer {
            let detail = format!("the provider calls itself {}", domain::quoted(&discovery.issuer));
            return Err(Error::unavailable(detail));
        }
        let Some(reply) = self.get(&discovery.jwks_uri).await? else { return Ok(Keys::new()) };
        Ok(reply.json::<KeySet>()?.keys.iter().filter_map(signing_key).collect())
    }

    async fn get(&self, url: &Url) -> Result<Option<Reply>> {
        let elsewhere = || Error::unavailable("the provider keeps its keys on another host");
        let reply = self.0.send(self.0.get_own(url).ok_or_else(elsewhere)?).await?;
        (reply.status != StatusCode::NOT_FOUND).then(|| reply.accepted("list its keys")).transpose()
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
