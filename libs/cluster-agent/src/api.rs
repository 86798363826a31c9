//! The API server.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
pub use reqwest::Method;
use reqwest::{Certificate, RequestBuilder, header::CONTENT_TYPE, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Reply {
    pub status: u16,
    pub body: String,
}

pub trait Api: Send + Sync {
    /// A PATCH is a merge patch. Fails only if no answer came.
    fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> impl Future<Output = Result<Reply>> + Send;

    /// Returns once a list may differ from what it was at `version`.
    fn changed(&self, path: &str, version: &str) -> impl Future<Output = ()> + Send;
}

impl Reply {
    /// The body of a success.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let Self { status, body } = self;
        let message = || serde_json::from_str::<Value>(body).unwrap_or_default()["message"].take();
        ensure!((200..300).contains(status), "the API server answered {status}: {}", message());
        // Not serde's own error, which may quote a Secret.
        serde_json::from_str(body).ok().context("the API server's answer was not understood")
    }
}

/// A bearer token.
#[derive(Clone)]
pub enum Token {
    Fixed(String),
    /// Read for each request, since the kubelet replaces it.
    File(PathBuf),
}

#[derive(Clone)]
pub struct Https {
    http: reqwest::Client,
    server: String,
    token: Token,
}

impl Https {
    /// `ca` is in PEM.
    pub fn new(server: &str, ca: &str, token: Token) -> Result<Self> {
        let http = reqwest::Client::builder()
            .tls_certs_only(Certificate::from_pem_bundle(ca.as_bytes())?)
            .no_proxy()
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT);
        Ok(Self { http: http.build()?, server: server.trim_end_matches('/').to_owned(), token })
    }

    async fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        let token = match &self.token {
            Token::Fixed(token) => token.clone(),
            Token::File(path) => {
                tokio::fs::read_to_string(path).await.context("cannot read the token")?
            }
        };
        Ok(self.http.request(method, format!("{}{path}", self.server)).bearer_auth(token.trim()))
    }
}

impl Api for Https {
    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        let format = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = self.request(method, path).await?.header(CONTENT_TYPE, format);
        let reply = request.body(body.map(Value::to_string).unwrap_or_default()).send().await?;
        Ok(Reply { status: reply.status().as_u16(), body: reply.text().await? })
    }

    async fn changed(&self, path: &str, version: &str) {
        let watch = async {
            let request = self.request(Method::GET, path).await?;
            let query = [("watch", "true"), ("resourceVersion", version)];
            anyhow::Ok(request.query(&query).send().await?.chunk().await?)
        };
        // A watch that broke is as good a reason to look again as an event.
        let _ = watch.await;
    }
}
