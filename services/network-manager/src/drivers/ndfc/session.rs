//! Logs in, and again whenever the token has expired.

use domain::{Error, Result};
use mesh::{
    outside::{Http, Reply},
    retry::Policy,
};
use reconcile::Claim;
use reqwest::{Method, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::config::NdfcConfig;

pub struct Session {
    http: Http,
    config: NdfcConfig,
    token: Mutex<Option<SecretString>>,
}

impl Session {
    pub fn new(config: &NdfcConfig) -> anyhow::Result<Self> {
        let http = Http::new(
            "NDFC",
            &config.url,
            config.ca_file.as_deref(),
            config.timeout,
            Policy::UNAVAILABLE,
        )?;
        Ok(Self { http, config: config.clone(), token: Mutex::default() })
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

    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        let reply = self.attempt(method.clone(), path, body).await?;
        if reply.status != StatusCode::UNAUTHORIZED {
            return Ok(reply);
        }
        *self.token.lock().await = None;
        self.attempt(method, path, body).await
    }

    async fn attempt(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        let token = self.token().await?;
        let mut request = self.http.request(method, path).bearer_auth(token.expose_secret());
        if let Some(body) = body {
            request = request.json(body);
        }
        self.http.send(request).await
    }

    async fn token(&self) -> Result<SecretString> {
        let mut held = self.token.lock().await;
        match &*held {
            Some(token) => Ok(token.clone()),
            None => Ok(held.insert(self.log_in().await?).clone()),
        }
    }

    /// Keeps the answer out of its errors, since that may quote the request or hold a token.
    async fn log_in(&self) -> Result<SecretString> {
        #[derive(Deserialize)]
        struct Login {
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
        let login = reply.json::<Login>().ok().filter(|_| reply.status.is_success());
        login.and_then(|login| login.token.or(login.jwttoken)).ok_or_else(|| {
            Error::unavailable("NDFC did not accept our login").caused_by(reply.status.to_string())
        })
    }
}
