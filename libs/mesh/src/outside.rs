//! HTTP to the systems that drivers talk to.

use std::{path::Path, time::Duration};

use anyhow::{Context, ensure};
use domain::{Error, Result};
use reqwest::{
    Certificate, Client, Method, RequestBuilder, StatusCode, header::RETRY_AFTER, redirect,
};
use serde::de::DeserializeOwned;
use url::Url;

use crate::retry::{Breaker, Policy};

/// How much of a device's complaint is logged.
const EXCERPT: usize = 500;

/// A client that goes to the configured address and nowhere else, since it carries credentials.
/// `section` is where the settings came from.
pub fn client(
    section: &str,
    url: &Url,
    ca_file: Option<&Path>,
    timeout: Duration,
) -> anyhow::Result<Client> {
    let bad = |key| format!("bad setting `{section}.{key}`");
    let plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    ensure!(
        matches!(url.scheme(), "http" | "https") && plain,
        "{}: expected an http(s) URL without credentials or a query",
        bad("url")
    );
    ensure!(!timeout.is_zero(), "{}: must be more than 0s", bad("timeout"));

    let mut client =
        Client::builder().timeout(timeout).no_proxy().redirect(redirect::Policy::none());
    if let Some(path) = ca_file {
        client = client.tls_certs_only(read_roots(path).with_context(|| bad("ca_file"))?);
    } else if url.scheme() == "http" {
        // Loading the system's roots fails where there are none.
        client = client.tls_certs_only([]);
    }
    client.build().with_context(|| bad("ca_file"))
}

/// A device's REST API, behind a circuit breaker. Errors can reach tenants, so they name the device
/// and leave its address and its own words to the log.
pub struct Http {
    device: &'static str,
    base: String,
    client: Client,
    breaker: Breaker,
}

pub struct Reply {
    device: &'static str,
    pub status: StatusCode,
    body: String,
}

impl Http {
    /// The device's settings are in the section of its name.
    pub fn new(
        device: &'static str,
        url: &Url,
        ca_file: Option<&Path>,
        timeout: Duration,
        policy: Policy,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            device,
            base: url.as_str().trim_end_matches('/').to_owned(),
            client: client(&device.to_ascii_lowercase(), url, ca_file, timeout)?,
            breaker: Breaker::new(device, policy),
        })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.base))
    }

    /// Fails if no answer came, in which case the device may have acted all the same.
    pub async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let device = self.device;
        let silent =
            |error| Error::unavailable(format!("{device} is not answering")).caused_by(error);
        let exchange = async {
            let response = request.send().await.map_err(silent)?;
            let status = response.status();
            let pause = response.headers().get(RETRY_AFTER).filter(|_| !status.is_success());
            if let Some(seconds) = pause.and_then(|pause| pause.to_str().ok()?.parse().ok()) {
                let busy =
                    Error::unavailable(format!("{device} is busy")).caused_by(status.to_string());
                return Err(
                    busy.retry_after(Duration::from_secs(seconds).max(Duration::from_secs(1)))
                );
            }
            let reply = Reply { device, status, body: response.text().await.map_err(silent)? };
            match status.as_u16() {
                408 | 429 | 502..=504 => {
                    Err(Error::unavailable(format!("{device} is not answering"))
                        .caused_by(status.to_string()))
                }
                _ => Ok(reply),
            }
        };
        self.breaker.attempt(exchange).await
    }
}

impl Reply {
    /// Turns any status but success into an error. `action` completes "refused to".
    pub fn accepted(self, action: &str) -> Result<Self> {
        let Self { device, status, .. } = self;
        let error = match status.as_u16() {
            200..=299 => return Ok(self),
            // An operator can put this right, and the work should then go on.
            401 => return Err(Error::unavailable(format!("{device} did not accept our login"))),
            500.. => Error::unavailable(format!("{device} failed to {action}")),
            _ => Error::conflict(format!("{device} refused to {action}")),
        };
        let excerpt: String = self.body.chars().take(EXCERPT).collect();
        Err(error.caused_by(format!("{status}: {excerpt}")))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.body).map_err(|error| {
            Error::unavailable(format!("{}'s answer was not understood", self.device))
                .caused_by(error)
        })
    }
}

fn read_roots(path: &Path) -> anyhow::Result<Vec<Certificate>> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let roots = Certificate::from_pem_bundle(&pem)?;
    ensure!(!roots.is_empty(), "{} holds no certificate", path.display());
    Ok(roots)
}
