//! Logs in to the master realm, and again whenever the token has expired.

use std::sync::Arc;

use anyhow::ensure;
use arc_swap::ArcSwap;
use domain::Result;
use mesh::{
    outside::{Http, Reply},
    retry::{Login, Policy},
};
use reqwest::{Method, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;

use super::Config;

const LOGIN: &str = "Keycloak's login";
/// Far above a realm's export.
const MAX_REPLY_BYTES: usize = 16 << 20;

pub struct Session {
    http: Http,
    client_id: String,
    client_secret: SecretString,
    login: ArcSwap<Login<SecretString>>,
}

impl Session {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let Config { url, ca_file, client_id, client_secret, timeout, .. } = config;
        for (key, text) in
            [("client_id", &**client_id), ("client_secret", client_secret.expose_secret())]
        {
            ensure!(!text.is_empty(), "bad setting `keycloak.{key}`: must not be empty");
        }
        let http = Http::new("Keycloak", url, ca_file.as_deref(), *timeout, Policy::UNAVAILABLE)?;
        Ok(Self {
            http: http.pausing_as_one().reading_at_most(MAX_REPLY_BYTES),
            client_id: client_id.clone(),
            client_secret: client_secret.clone(),
            login: ArcSwap::from_pointee(Login::new(LOGIN)),
        })
    }

    /// Later calls use a token issued from now on. The whole login is replaced, so that the old
    /// token does not count as a refusal: many realms made at once would open the breaker.
    pub fn forget_token(&self) {
        self.login.store(Arc::new(Login::new(LOGIN)));
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        let attempt = |token| self.attempt(token, method.clone(), path, body);
        self.login.load_full().call_patiently(|| self.log_in(), attempt).await
    }

    async fn attempt(
        &self,
        token: Arc<SecretString>,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Reply> {
        let mut request = self.http.request(method, path).bearer_auth(token.expose_secret());
        if let Some(body) = body {
            request = request.json(body);
        }
        let reply = self.http.send(request).await?;
        match reply.status {
            StatusCode::UNAUTHORIZED => Err(reply.login_refusal()),
            // It lists our rights in every realm. As a refusal, it is replaced once that is mended.
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => Err(reply.login_refusal().caused_by(
                "the admin token is too large: switch its client to lightweight access tokens",
            )),
            _ => Ok(reply),
        }
    }

    /// Keeps the answer out of its errors, since that may quote the request or hold a token.
    async fn log_in(&self) -> Result<SecretString> {
        #[derive(Deserialize)]
        struct Issued {
            access_token: SecretString,
        }

        let path = "/realms/master/protocol/openid-connect/token";
        let request = self.http.request(Method::POST, path).form(&[
            ("grant_type", "client_credentials"),
            ("client_id", &self.client_id),
            ("client_secret", self.client_secret.expose_secret()),
        ]);
        let reply = self.http.send(request).await?;
        let issued = reply.json::<Issued>().ok().filter(|_| reply.status.is_success());
        issued.map(|issued| issued.access_token).ok_or_else(|| reply.login_refusal())
    }
}
