//! The flags that deployments of NVIDIA's site manager pass.

use std::{env, path::PathBuf, time::Duration};

use anyhow::Context;
use site_manager::{Config, config::Storage};
use url::Url;

/// Not clap's to read, or every other service would refuse to start beside it.
const NAMESPACE_VARIABLE: &str = "SITE_MANAGER_NS";

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Only for site-manager")]
pub struct SiteManagerFlags {
    /// The port of the sites' listener.
    #[arg(long, value_name = "PORT")]
    listen_port: Option<u16>,
    /// A name or address for its certificate. Repeat it for more.
    #[arg(long = "ingress-host", value_name = "HOST")]
    ingress_hosts: Vec<String>,
    /// A certificate for it, in place of one from the issuer.
    #[arg(long, value_name = "FILE", requires = "tls_key_path")]
    tls_cert_path: Option<PathBuf>,
    /// That certificate's key.
    #[arg(long, value_name = "FILE", requires = "tls_cert_path")]
    tls_key_path: Option<PathBuf>,
    /// How long a one-time password lasts, in hours or like 90m.
    #[arg(long, value_name = "HOURS", value_parser = hours)]
    otp_duration: Option<Duration>,
    /// Where sites are kept: database or kubernetes.
    #[arg(long, value_name = "STORE", value_parser = storage)]
    site_store: Option<Storage>,
    /// The Kubernetes namespace of the sites [env: SITE_MANAGER_NS]
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// The credentials manager that issues the sites' certificates.
    #[arg(long, value_name = "URL")]
    creds_manager_url: Option<Url>,
}

fn hours(text: &str) -> anyhow::Result<Duration> {
    let hours = text.parse::<u32>().map(|hours| Duration::from_hours(hours.into()));
    hours.or_else(|_| humantime::parse_duration(text)).context("expected hours, or like 90m")
}

fn storage(text: &str) -> anyhow::Result<Storage> {
    text.parse().ok().context("expected database or kubernetes")
}

impl SiteManagerFlags {
    pub fn any(&self) -> bool {
        *self != Self::default()
    }

    /// Those that can stand in for a setting, by its key.
    pub fn settings(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let inherited = || env::var(NAMESPACE_VARIABLE).ok().filter(|name| !name.is_empty());
        let namespace = self.namespace.clone().or_else(inherited);
        let url = self.creds_manager_url.clone().map(String::from);
        let given = [("kubernetes.namespace", namespace), ("credentials_manager.url", url)];
        given.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }

    /// Lays the others over the settings.
    pub fn apply(self, mut config: Config) -> Config {
        let sites = &mut config.sites;
        sites.listen.set_port(self.listen_port.unwrap_or(sites.listen.port()));
        sites.otp_lifetime = self.otp_duration.unwrap_or(sites.otp_lifetime);
        sites.store = self.site_store.unwrap_or(sites.store);
        if !self.ingress_hosts.is_empty() {
            sites.hosts = self.ingress_hosts;
        }
        if self.tls_cert_path.is_some() {
            (sites.certificate, sites.key) = (self.tls_cert_path, self.tls_key_path);
        }
        config
    }
}
