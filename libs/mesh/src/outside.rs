//! HTTP to the systems that drivers talk to.

mod addresses;

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use domain::{Code, Error, Result};
use reqwest::{
    Certificate, Client, Identity, Method, RequestBuilder, Response, StatusCode,
    header::{HeaderMap, RETRY_AFTER},
    redirect,
};
use serde::de::DeserializeOwned;
use url::Url;

use self::addresses::Addresses;
use crate::{
    production::{self, Screen, Unanswered},
    retry::{Breaker, Policy, jitter},
};

/// How much of a device's complaint is logged.
const EXCERPT: usize = 500;
/// Far above a large fabric's list of ports.
const MAX_REPLY: usize = 256 << 20;
/// A device cannot make us spin, nor make a phase sleep through its deadline.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_mins(5);

/// The pause that a `Retry-After` header asks for, in seconds or as a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(text.parse().unwrap_or(u32::MAX).into()));
    }
    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}

/// A client that goes to the configured address and nowhere else, since it carries credentials.
/// `section` is where the settings came from.
fn client(
    section: &str,
    url: &Url,
    ca_file: Option<&Path>,
    identity: Option<Identity>,
    timeout: Duration,
) -> anyhow::Result<Client> {
    let bad = |key| format!("bad setting `{section}.{key}`");
    addresses::check(url).with_context(|| bad("url"))?;
    ensure!(!timeout.is_zero(), "{}: must be more than 0s", bad("timeout"));

    let mut client =
        Client::builder().timeout(timeout).no_proxy().redirect(redirect::Policy::none());
    if let Some(path) = ca_file {
        client = client.tls_certs_only(read_roots(path).with_context(|| bad("ca_file"))?);
    } else if url.scheme() == "http" {
        // Loading the system's roots fails where there are none.
        client = client.tls_certs_only([]);
    }
    if let Some(identity) = identity {
        client = client.identity(identity);
    }
    client.build().with_context(|| bad("ca_file"))
}

/// A device's REST API, behind a circuit breaker. Errors can reach tenants, so they name the device
/// and leave its address and its own words to the log.
pub struct Http {
    device: &'static str,
    addresses: Addresses,
    client: Client,
    screen: Screen,
    breaker: Breaker,
    pauses_as_one: bool,
    max_reply: usize,
}

pub struct Reply {
    device: &'static str,
    address: usize,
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
        Self::presenting(None, device, url, ca_file, timeout, policy)
    }

    /// Like [`Self::new`], for a device that may ask for a client certificate.
    pub fn presenting(
        identity: Option<Identity>,
        device: &'static str,
        url: &Url,
        ca_file: Option<&Path>,
        timeout: Duration,
        policy: Policy,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            device,
            addresses: Addresses::new(url),
            client: client(&section_of(device), url, ca_file, identity, timeout)?,
            screen: Screen::default(),
            breaker: Breaker::new(device, policy),
            pauses_as_one: false,
            max_reply: MAX_REPLY,
        })
    }

    /// Any `Retry-After` then holds back every call, as one on a 429 always does. That does not
    /// suit a device such as MAAS, which also sends it about a single rack.
    #[must_use]
    pub fn pausing_as_one(self) -> Self {
        Self { pauses_as_one: true, ..self }
    }

    #[must_use]
    pub fn reading_at_most(self, bytes: usize) -> Self {
        Self { max_reply: bytes, ..self }
    }

    /// The device's further management addresses, each used once the one before it has failed.
    pub fn with_standbys(mut self, urls: &[Url]) -> anyhow::Result<Self> {
        let section = section_of(self.device);
        for url in urls {
            let added = self.addresses.add(url);
            added.with_context(|| format!("bad setting `{section}.standby_urls`"))?;
        }
        Ok(self)
    }

    /// For a device that answers, but says that it is the standby.
    pub fn fail_over(&self, reply: &Reply) {
        self.addresses.give_up(reply.address);
    }

    pub fn address_count(&self) -> usize {
        self.addresses.count()
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.addresses.current()))
    }

    /// For an address that the device itself gave. It must not lead anywhere else.
    pub fn get_own(&self, url: &Url) -> Option<RequestBuilder> {
        self.addresses.has_origin_of(url).then(|| self.client.get(url.clone()))
    }

    /// Fails if no answer came, in which case the device may have acted all the same, or if the
    /// answer was to come back later.
    pub async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let exchanged = self.breaker.pass(self.exchange(request)).await?;
        let is_outage = |status: StatusCode| status.is_server_error() || is_busy(status);
        self.breaker.record(exchanged.as_ref().map_or(true, |(it, _)| is_outage(it.status)));

        let (reply, asked) = exchanged?;
        let status = reply.status;
        match asked.filter(|_| !status.is_success()) {
            Some(asked) => {
                let pause = asked.clamp(MIN_PAUSE, MAX_PAUSE);
                if self.pauses_as_one || status == StatusCode::TOO_MANY_REQUESTS {
                    self.breaker.hold(pause);
                }
                let busy = Error::unavailable(format!("{} is busy", self.device));
                Err(busy.caused_by(status.to_string()).retry_after(pause + jitter(pause)))
            }
            None if is_busy(status) => Err(self.silent().caused_by(status.to_string())),
            None => Ok(reply),
        }
    }

    /// The reply, and the pause that it asks for. A request goes on to the next address only if it
    /// is a read, or cannot have been acted on.
    async fn exchange(&self, request: RequestBuilder) -> Result<(Reply, Option<Duration>)> {
        let mut request = request.build().map_err(|error| self.silent().caused_by(error))?;
        let mut standbys = 1..self.addresses.count();
        let (address, response) = loop {
            let address = self.addresses.of(request.url());
            let spare = standbys.next().and_then(|_| request.try_clone());
            let sent = match self.screen.execute(&self.client, request).await {
                Ok(response) => Ok(response),
                Err(Unanswered::Transport(error)) => Err(error),
                Err(Unanswered::Simulator) => return Err(production::refusal(self.device)),
            };
            let (failed, untouched) = match &sent {
                Ok(response) => {
                    let status = response.status().as_u16();
                    (matches!(status, 502..=504), status == 503)
                }
                Err(error) => (true, error.is_connect()),
            };
            if failed {
                self.addresses.give_up(address);
            }
            let spare = spare.filter(|it| failed && (untouched || it.method() == Method::GET));
            match spare.and_then(|spare| self.addresses.redirect(spare, address)) {
                Some(again) => request = again,
                None => break (address, sent.map_err(|error| self.silent().caused_by(error))?),
            }
        };
        let (status, asked) = (response.status(), retry_after(response.headers()));
        Ok((
            Reply { device: self.device, address, status, body: self.read(response).await? },
            asked,
        ))
    }

    async fn read(&self, mut response: Response) -> Result<String> {
        let mut body = Vec::new();
        let broken = |error| self.silent().caused_by(error);
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
            if body.len() > self.max_reply {
                return Err(Error::unavailable(format!("{}'s answer is too large", self.device)));
            }
        }
        Ok(String::from_utf8(body)
            .unwrap_or_else(|invalid| String::from_utf8_lossy(invalid.as_bytes()).into_owned()))
    }

    fn silent(&self) -> Error {
        Error::unavailable(format!("{} is not answering", self.device))
    }
}

fn section_of(device: &str) -> String {
    device.to_ascii_lowercase().replace('-', "")
}

/// Whether a status says nothing about the request itself.
fn is_busy(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 502..=504)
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

    /// For a refused login or token. The body stays out of it, since that may quote the request.
    pub fn login_refusal(&self) -> Error {
        let Self { device, status, .. } = self;
        let code = if status.is_server_error() { Code::Unavailable } else { Code::Unauthenticated };
        Error::new(code, format!("{device} did not accept our login")).caused_by(status.to_string())
    }

    pub fn text(&self) -> &str {
        &self.body
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.body).map_err(|error| {
            Error::unavailable(format!("{}'s answer was not understood", self.device))
                .caused_by(error)
        })
    }
}

/// The certificates of a PEM file, of which there must be one at least.
pub fn read_roots(path: &Path) -> anyhow::Result<Vec<Certificate>> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let roots = Certificate::from_pem_bundle(&pem)?;
    ensure!(!roots.is_empty(), "{} holds no certificate", path.display());
    Ok(roots)
}
