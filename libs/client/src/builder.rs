//! Where the API is, and how to connect to it.

use std::time::Duration;

use reqwest::{Certificate, Identity, redirect::Policy};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::{Client, Error, Result, bearer::Bearer};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the edge's own deadline, so that its explanation arrives first.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
#[must_use]
pub struct Builder {
    base: String,
    roots: Option<String>,
    identity: Option<SecretString>,
    for_terminals: bool,
}

impl Builder {
    pub(crate) fn new(base: String) -> Self {
        Self { base, roots: None, identity: None, for_terminals: false }
    }

    /// Trusts only these authorities, in place of the system's.
    pub fn trust(self, ca_pem: &str) -> Self {
        Self { roots: Some(ca_pem.to_owned()), ..self }
    }

    /// The client certificate that the portal's listener asks for.
    pub fn identity(self, chain_pem: &str, key_pem: &str) -> Self {
        Self { identity: Some(format!("{chain_pem}\n{key_pem}").into()), ..self }
    }

    /// Speaks only HTTP/1.1, which is what a WebSocket is upgraded from.
    pub fn for_terminals(self) -> Self {
        Self { for_terminals: true, ..self }
    }

    pub fn build(self) -> Result<Client> {
        let base = Url::parse(&self.base).ok().filter(|url| url.scheme() == "https");
        let base = base.ok_or(Error::Address(self.base))?;

        let mut http = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .redirect(Policy::none());
        // A proxy from the environment would look for this address on its own machine.
        if is_loopback(&base) {
            http = http.no_proxy();
        }
        if self.for_terminals {
            http = http.http1_only();
        }
        if let Some(pem) = self.roots {
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).map_err(Error::Tls)?;
            http = http.tls_certs_only(roots);
        }
        if let Some(pem) = self.identity {
            let identity = Identity::from_pem(pem.expose_secret().as_bytes());
            http = http.identity(identity.map_err(Error::Tls)?);
        }
        Ok(Client {
            http: http.build().map_err(Error::Tls)?,
            base,
            bearer: Bearer::None,
            breakers: None,
            correlation_id: None,
        })
    }
}

/// Whether plain HTTP to it would stay on this machine.
pub fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        url::Host::Domain(name) => name == "localhost",
        url::Host::Ipv4(address) => address.is_loopback(),
        url::Host::Ipv6(address) => address.is_loopback(),
    })
}
