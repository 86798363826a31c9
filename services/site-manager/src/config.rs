//! The service's settings.

use std::{net::SocketAddr, num::NonZeroU32, path::PathBuf, time::Duration};

use anyhow::ensure;
use domain::{Identity, Service};
use pki::Lifetimes;
use serde::Deserialize;

use crate::{
    drivers::{CredentialsManagerConfig, VaultConfig},
    model::is_host,
    store::KubernetesConfig,
};

const DAY: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    pub mesh: mesh::Config,
    pub database: store::Config,
    #[serde(default)]
    pub lifetimes: Lifetimes,
    #[serde(default)]
    pub authority: Authority,
    #[serde(default)]
    pub sites: Sites,
    #[serde(default)]
    pub compatibility: Compatibility,
    #[serde(default)]
    pub kubernetes: KubernetesConfig,
    pub vault: Option<VaultConfig>,
    pub credentials_manager: Option<CredentialsManagerConfig>,
}

/// The `[authority]` section.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Authority {
    /// How long after its expiry a certificate can still be renewed.
    #[serde(with = "humantime_serde")]
    pub grace: Duration,
    /// The least time for which a replaced root stays trusted, unless an operator retires it.
    #[serde(with = "humantime_serde")]
    pub root_overlap: Duration,
}

impl Default for Authority {
    fn default() -> Self {
        Self { grace: DAY * 30, root_overlap: DAY * 30 }
    }
}

/// The `[sites]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sites {
    pub listen: SocketAddr,
    /// The names and addresses by which sites reach the listener, for its certificate.
    pub hosts: Vec<String>,
    /// With `key`, in place of a certificate from the issuer.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub store: Storage,
    #[serde(with = "humantime_serde")]
    pub otp_lifetime: Duration,
    /// How many wrong passwords one address may send for one site in a minute.
    pub failed_attempts: NonZeroU32,
    /// A site that misses three heartbeats is unreachable.
    #[serde(with = "humantime_serde")]
    pub heartbeat: Duration,
    /// The web origins whose pages may call, or `*`.
    pub cors_origins: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Storage {
    Database,
    Kubernetes,
}

impl Default for Sites {
    fn default() -> Self {
        Self {
            listen: mesh::config::loopback(8100),
            hosts: vec!["localhost".into(), "127.0.0.1".into()],
            certificate: None,
            key: None,
            store: Storage::Database,
            otp_lifetime: DAY,
            failed_attempts: const { NonZeroU32::new(10).unwrap() },
            heartbeat: Duration::from_secs(30),
            cors_origins: Vec::new(),
        }
    }
}

/// The `[compatibility]` section, for NVIDIA's existing clients.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Compatibility {
    pub enabled: bool,
    /// Ends the DNS name in each certificate.
    pub base_domain: String,
    /// Who may use `/v1/pki/cloud-cert`, by SPIFFE id or DNS name.
    pub callers: Vec<String>,
    /// Further roots for those callers' certificates.
    pub callers_ca_file: Option<PathBuf>,
    /// The names outside `base_domain` that they may ask for.
    pub server_names: Vec<String>,
}

impl Default for Compatibility {
    fn default() -> Self {
        Self {
            enabled: false,
            base_domain: "temporal.local".into(),
            callers: Vec::new(),
            callers_ca_file: None,
            server_names: Vec::new(),
        }
    }
}

impl Config {
    /// Checks what the types alone cannot.
    pub fn validate(&self) -> anyhow::Result<()> {
        let Self { lifetimes, authority, sites, compatibility, .. } = self;
        // Certificates count whole seconds.
        let (least, second) = (Duration::from_secs(5), Duration::from_secs(1));
        for (key, value, range) in [
            ("lifetimes.root", lifetimes.root, least..=DAY * 36500),
            ("lifetimes.issuer", lifetimes.issuer, least..=DAY * 36500),
            ("lifetimes.service", lifetimes.service, least..=DAY * 1825),
            ("lifetimes.node", lifetimes.node, least..=DAY * 1825),
            ("lifetimes.site", lifetimes.site, least..=DAY * 1825),
            ("lifetimes.server", lifetimes.server, least..=DAY * 1825),
            ("lifetimes.client", lifetimes.client, least..=DAY * 1825),
            ("authority.grace", authority.grace, Duration::ZERO..=DAY * 365),
            ("authority.root_overlap", authority.root_overlap, Duration::ZERO..=DAY * 1825),
            ("sites.otp_lifetime", sites.otp_lifetime, second..=DAY * 365),
            ("sites.heartbeat", sites.heartbeat, second..=DAY),
        ] {
            let (from, to) = (range.start().as_secs(), range.end().as_secs() / DAY.as_secs());
            ensure!(range.contains(&value), "bad setting `{key}`: must be from {from}s to {to}d");
        }

        ensure!(!sites.hosts.is_empty(), "bad setting `sites.hosts`: must not be empty");
        for (key, hosts) in [
            ("sites.hosts", &sites.hosts[..]),
            ("compatibility.base_domain", std::slice::from_ref(&compatibility.base_domain)),
            ("compatibility.server_names", &compatibility.server_names),
        ] {
            for host in hosts {
                ensure!(is_host(host), "bad setting `{key}`: {host:?} is no host name or address");
                ensure!(!names_a_service(host), "bad setting `{key}`: {host} is kept for services");
            }
        }
        for caller in &compatibility.callers {
            let allowed = match Identity::from_uri(caller) {
                Some(identity) => matches!(identity, Identity::Client(_)),
                None => is_host(caller) && !names_a_service(caller),
            };
            ensure!(
                allowed,
                "bad setting `compatibility.callers`: {caller:?} is neither \
                 spiffe://gpuaas/client/NAME nor an outside DNS name"
            );
        }
        ensure!(
            sites.certificate.is_some() == sites.key.is_some(),
            "bad setting `sites.certificate`: it and `sites.key` go together"
        );
        ensure!(
            self.vault.is_none() || self.credentials_manager.is_none(),
            "bad setting `vault`: only one of it and `credentials_manager` can be the issuer"
        );
        Ok(())
    }
}

/// Whether a server with this name could pass for one of the mesh.
pub(crate) fn names_a_service(host: &str) -> bool {
    let host = format!(".{}", host.to_ascii_lowercase());
    let ours = format!(".{}", Service::DOMAIN);
    host.ends_with(&ours) || ours.ends_with(&host)
}
