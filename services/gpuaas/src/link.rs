//! A client of the sites' listener.

mod bundle;
mod failure;

use std::time::Duration;

use anyhow::{Context, ensure};
use pki::{Credentials, Roots};
use reqwest::{Client, RequestBuilder, StatusCode, redirect};
use secrecy::SecretString;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

pub use self::{bundle::Bundle, failure::Failure};

const PATIENCE: Duration = Duration::from_secs(15);
const MAX_REPLY: usize = 1 << 20;

/// Every call makes its own handshake, and so uses the certificate and the roots of that moment.
#[derive(Clone)]
pub struct Link {
    base: String,
    http: Client,
}

/// The reply to a handshake or a renewal.
#[derive(Deserialize)]
pub struct Granted {
    pub certificate: String,
    pub cacertificate: String,
    /// Only if no signing request was sent.
    pub key: Option<SecretString>,
}

/// Reads `--url`.
pub fn url(text: &str) -> anyhow::Result<Url> {
    let expected = "expected a URL like https://sites.example.com:8100";
    let url = Url::parse(text).context(expected)?;
    let extras = [Some(url.username()), url.password(), url.query(), url.fragment()];
    ensure!(url.scheme() == "https" && extras.into_iter().flatten().all(str::is_empty), expected);
    Ok(url)
}

impl Link {
    pub fn new(url: &Url, servers: &Roots, own: Option<&Credentials>) -> anyhow::Result<Self> {
        let mut http = Client::builder()
            .tls_backend_preconfigured(pki::tls::client_config(servers, own)?)
            .pool_max_idle_per_host(0)
            .redirect(redirect::Policy::none())
            .timeout(PATIENCE);
        // A proxy from the environment would look for this address on its own machine.
        if client::is_loopback(url) {
            http = http.no_proxy();
        }
        let base = url[..url::Position::AfterPath].trim_end_matches('/').to_owned();
        Ok(Self { base, http: http.build()? })
    }

    pub async fn get(&self, path: &str) -> Result<String, Failure> {
        let body = send(self.http.get(format!("{}{path}", self.base))).await?;
        String::from_utf8(body).map_err(|_| Failure::Garbled)
    }

    /// No body reads as `null`.
    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, Failure> {
        let reply = send(self.http.post(format!("{}{path}", self.base)).json(body)).await?;
        // The parser's own error could quote a key.
        serde_json::from_slice(if reply.is_empty() { b"null" } else { &reply })
            .map_err(|_| Failure::Garbled)
    }

    /// Adds the signing request to `body`, unless the issuer insists on making the key.
    pub async fn apply(&self, path: &str, body: &Value, csr: &str) -> Result<Granted, Failure> {
        let mut with_request = body.clone();
        with_request["csr"] = csr.into();
        match self.post(path, &with_request).await {
            Err(refusal) if refusal.says(StatusCode::BAD_REQUEST, "makes keys itself") => {
                self.post(path, body).await
            }
            outcome => outcome,
        }
    }
}

async fn send(request: RequestBuilder) -> Result<Vec<u8>, Failure> {
    let mut response = request.send().await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY {
            return Err(Failure::Garbled);
        }
    }
    if response.status().is_success() { Ok(body) } else { Err(Failure::of(&response, &body)) }
}
