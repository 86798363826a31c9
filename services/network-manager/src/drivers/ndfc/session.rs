//! Logs in, and again whenever the token has expired.

use std::sync::Arc;

use domain::Result;
use mesh::{
    outside::{Http, Reply},
    retry::{Login, Policy},
};
use reconcile::Claim;
use reqwest::{Method, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::NdfcConfig;

pub struct Session {
    http: Http,
    config: NdfcConfig,
    login: Login<SecretString>,
}

impl Session {
    pub fn new(config: &NdfcConfig) -> anyhow::Result<Self> {
        let http = Http::new(
            "NDFC",
            &config.url,
            config.ca_file.as_deref(),
            config.timeout,
            Policy::UNAVAILABLE,
        )?
        .with_standbys(&config.standby_urls)?;
        let login = Login::new("NDFC's login");
        Ok(Self { http: http.pausing_as_one(), config: config.clone(), login })
    }

    pub async fn get(&self, path: &str) -> Result<Reply> {
        self.call(Method::GET, path, None).await
    }

    pub async fn post(&self, claim: &Claim, path: &str, body: &Value) -> Result<Reply> {
        claim.fence(self.call(Method::POST, path, Some(body))).await
    }

    pub async fn delete(&self, claim: &Claim, path: &str) -> Result<Reply> {
        claim.fence(self.call(Method::DELETE, path, None)).await
    }

    /// A write that changes nothing, and so needs no claim.
    pub async fn probe(&self, path: &str, body: &Value) -> Result<Reply> {
        self.call(Method::POST, path, Some(body)).await
    }

    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        let attempt = |token| self.attempt(token, method.clone(), path, body);
        self.login.call_patiently(|| self.log_in(), attempt).await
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
        match self.http.send(request).await? {
            reply if reply.status == StatusCode::UNAUTHORIZED => Err(reply.login_refusal()),
            reply => Ok(reply),
        }
    }

    /// Keeps the answer out of its errors, since that may quote the request or hold a token.
    async fn log_in(&self) -> Result<SecretString> {
        #[derive(Deserialize)]
        struct Issued {
            token: Option<SecretString>,
            jwttoken: Option<SecretString>,
        }

        let NdfcConfig { username, password, login_domain, .. } = &self.config;
        let request = self.http.request(Method::POST, "/login").json(&json!({
            "userName": username,
            "userPasswd": password.expose_secret(),
            "domain": login_domain,
        }));
        let reply = self.http.send(request).await?;
        let issued = reply.json::<Issued>().ok().filter(|_| reply.status.is_success());
        issued
            .and_then(|issued| issued.token.or(issued.jwttoken))
            .ok_or_else(|| reply.login_refusal())
    }
}
