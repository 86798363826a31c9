//! DMTF Redfish, for serial numbers and firmware versions. It only reads: MAAS owns power.
//!
//! Each BMC is a computer of its own, so there is no breaker for one to open against the others.

pub mod hardware;
pub mod service;
mod session;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use domain::{Error, Result};
use mesh::production::{self, Screen, Unanswered};
use reqwest::{Client, redirect};
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

use self::{service::Service, session::Session};
use crate::model::Hardware;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RedfishConfig {
    /// An account that every BMC has. The ReadOnly role is enough.
    pub username: String,
    pub password: SecretString,
    /// Trusted in place of the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// For BMCs that still have the self-signed certificate that they came with.
    #[serde(default)]
    pub accept_any_certificate: bool,
    /// Lets the password travel unencrypted.
    #[serde(default)]
    pub allow_http: bool,
    /// For one request.
    #[serde(default = "default_timeout", with = "humantime_serde")]
    pub timeout: Duration,
}

fn default_timeout() -> Duration {
    Duration::from_secs(20)
}

pub struct Redfish {
    client: Client,
    config: RedfishConfig,
}

impl Redfish {
    pub fn new(config: &RedfishConfig) -> anyhow::Result<Self> {
        ensure!(!config.username.is_empty(), "bad setting `redfish.username`: must not be empty");
        ensure!(!config.timeout.is_zero(), "bad setting `redfish.timeout`: must be more than 0s");
        ensure!(
            !(config.accept_any_certificate && config.ca_file.is_some()),
            "bad setting `redfish.accept_any_certificate`: `redfish.ca_file` would have no effect"
        );
        let builder = || {
            // BMCs have few connections to spare, and MAAS needs one too.
            let builder = Client::builder().pool_idle_timeout(Duration::from_secs(2));
            builder.timeout(config.timeout).no_proxy().redirect(redirect::Policy::none())
        };
        let bad_roots = "bad setting `redfish.ca_file`";
        let client = match &config.ca_file {
            Some(path) => {
                let roots = mesh::outside::read_roots(path).context(bad_roots)?;
                builder().tls_certs_only(roots).build()
            }
            None if config.accept_any_certificate => {
                builder().tls_danger_accept_invalid_certs(true).build()
            }
            // Loading the system's roots fails where there are none, and plain HTTP needs none.
            None if config.allow_http => {
                builder().build().or_else(|_| builder().tls_certs_only([]).build())
            }
            None => builder().build(),
        };
        Ok(Self { client: client.context(bad_roots)?, config: config.clone() })
    }

    /// A path in `bmc`, as a proxy gives one, goes before each of the service's own paths.
    pub async fn read(&self, bmc: &Url) -> Result<Hardware> {
        if bmc.scheme() != "https" && !self.config.allow_http {
            return Err(Error::conflict(
                "the BMC's URL is not https, and `redfish.allow_http` is off",
            ));
        }
        Screen::default().admit(&self.client, bmc).await.map_err(|error| match error {
            Unanswered::Simulator => production::refusal("the BMC"),
            silent => Error::unavailable("the BMC is not answering").caused_by(silent),
        })?;
        let service = Service::new(&self.client, bmc);
        let (mut session, root) = Session::open(service, &self.config).await?;
        let hardware = hardware::read(&mut session, &root).await;
        session.close().await;
        hardware
    }
}
